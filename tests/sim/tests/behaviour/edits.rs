use elbow_core::cloud::network::{PROXY_PROTOCOL, Probe, Protocol};
use std::collections::BTreeSet;

use elbow_core::event::report::Outcome::{Failed, Ready, Refused};
use elbow_sim::aws::by_hand;
use elbow_sim::cluster::{CERTIFICATE, Service};
use elbow_sim::{Sim, stories};

use crate::{classic, network, serving};

#[test]
fn replanning_after_any_story_yields_no_action() {
    for story in stories::all() {
        let mut sim = story.before.clone();
        (story.play)(&mut sim);
        assert!(!sim.rest().writes.is_empty(), "{}", story.name);
        assert_eq!(sim.sweep().rest().written(), [""; 0], "{}", story.name);
    }
}

#[test]
fn sixteen_deliveries_at_once_make_one_load_balancer() {
    let mut sim = Sim::with_nodes(2, &[]);
    sim.set_concurrency(16);
    for _ in 0..16 {
        sim.publish_service("ADDED", &classic(), 100);
        sim.run_for(45);
    }
    let usage = sim.rest();
    assert!(usage.invocations >= 16);
    assert_eq!(usage.calls_to("elb:CreateLoadBalancer"), 1);
}

#[test]
fn a_change_of_class_or_scheme_is_refused_with_the_way_forward() {
    for (old, new, reason) in [
        (classic(), network(), "cannot change its class"),
        (network(), classic(), "cannot change its class"),
        (
            classic(),
            classic().with("internal", "true"),
            "cannot change a scheme",
        ),
        (
            network(),
            network().with("scheme", "internal"),
            "cannot change a scheme",
        ),
    ] {
        let mut sim = serving(&old);
        assert!(sim.apply(&new.refused()).rest().writes.is_empty());
        sim.assert_service("web", Refused, &[reason, "elbow/replace"]);
        sim.join(3).rest();
        assert_eq!(sim.members(&old.balancer()), ["i-1", "i-2", "i-3"]);
        sim.apply(&old).converge();
    }
}

#[test]
fn a_refused_edit_still_leaves_the_node_port_that_it_gave_up() {
    for service in [classic(), network()] {
        let service = service.port(443, 30443);
        let mut sim = serving(&service);
        sim.apply(
            &service
                .clone()
                .port(443, 30444)
                .with("healthcheck-interval", "0")
                .refused(),
        )
        .rest();
        let ports =
            |sim: &Sim| BTreeSet::from_iter(sim.aws().paths(&service.balancer()).into_values());
        assert_eq!(ports(&sim), [(30080, true), (30444, true)].into());
        sim.edit("web", |web| web.without_port(443)).rest();
        assert_eq!(ports(&sim), [(30080, true)].into());
    }
}

#[test]
fn tags_reach_every_resource_and_only_elbows_are_removed() {
    let mut sim = Sim::with_nodes(2, &[("NLB_SECURITY_GROUPS", "true")]);
    sim.apply(&network()).rest();
    let tags = |sim: &Sim, key| {
        let found = sim.network(&network());
        let group = sim.aws().groups[&found.groups[0]].tags.clone();
        [
            &found.tags,
            &found.listeners[0].tags,
            &sim.target_group(&network(), 80).tags,
            &group,
        ]
        .map(|tags| tags.get(key).cloned().unwrap_or_default())
    };
    sim.apply(&network().with("additional-resource-tags", "env=dev"))
        .converge();
    assert_eq!(tags(&sim, "env"), ["dev"; 4]);
    let arn = sim.network(&network()).arn;
    sim.tamper(|aws| {
        _ = by_hand(&mut aws.network, arn.as_str())
            .tags
            .insert("cost".into(), "42".into())
    });
    sim.apply(&network()).rest();
    assert_eq!(
        (tags(&sim, "env"), &*tags(&sim, "cost")[0]),
        ([""; 4].map(String::from), "42")
    );
}

#[test]
fn tls_goes_on_and_off_in_place() {
    let mut sim = serving(&network());
    assert_eq!(
        sim.apply(&network().with("ssl-cert", CERTIFICATE))
            .converge()
            .written(),
        ["elbv2:ModifyListener"]
    );
    assert_eq!(
        sim.network(&network()).listeners[0].front.protocol,
        Protocol::Tls
    );
    assert_eq!(
        sim.apply(&network()).converge().written(),
        ["elbv2:ModifyListener"]
    );
}

#[test]
fn a_new_target_group_is_ready_before_the_listener_moves() {
    let writes = serving(&network())
        .apply(&network().port(80, 30081))
        .converge()
        .written();
    let expected = [
        "elbv2:CreateTargetGroup",
        "elbv2:RegisterTargets",
        "ec2:AuthorizeSecurityGroupIngress",
        "elbv2:ModifyListener",
        "ec2:RevokeSecurityGroupIngress",
        "elbv2:DeleteTargetGroup",
    ];
    assert_eq!(writes, expected);
}

#[test]
fn a_classic_listener_that_aws_rejects_is_put_back_and_not_tried_again() {
    let mut sim = serving(&classic());
    let paths = sim.aws().paths(&classic().balancer());
    sim.apply(
        &classic()
            .with("ssl-cert", "arn:aws:acm:us-east-1:1:certificate/missing")
            .refused(),
    )
    .rest();
    sim.assert_service(
        "web",
        Refused,
        &["CertificateNotFound", "The old listener is back"],
    );
    assert_eq!(sim.aws().paths(&classic().balancer()), paths);
    assert!(sim.sweep().rest().writes.is_empty());
    assert!(
        sim.redeploy(&[("QUOTA_TARGETS_PER_GROUP", "900")])
            .sweep()
            .rest()
            .writes
            .is_empty()
    );
    let unrelated = |web: Service| web.with("connection-idle-timeout", "90");
    assert!(sim.edit("web", unrelated).rest().writes.is_empty());
    sim.apply(&classic().with("ssl-cert", CERTIFICATE))
        .converge();
}

#[test]
fn one_service_that_aws_rejects_holds_up_no_other() {
    let mut sim = Sim::with_nodes(2, &[]);
    let bad = Service::network("bad")
        .port(80, 30081)
        .with("eip-allocations", "eipalloc-missing")
        .with("subnets", "subnet-1a");
    sim.apply(&bad).apply(&network()).rest();
    sim.assert_service("bad", Failed, &["AllocationIdNotFound"]);
    sim.assert_service("web", Ready, &[]);
    assert_eq!(sim.dead_letters(), 0);
}

#[test]
fn proxy_follows_the_listed_ports_and_leaves_other_policies() {
    let web = classic()
        .port(22, 30022)
        .port(443, 30443)
        .with("proxy-protocol", "80, 443");
    let mut sim = serving(&web);
    let policies = |sim: &Sim| {
        sim.classic(&web)
            .backend_policies
            .into_iter()
            .map(|(port, all)| (port, all.len()))
            .collect::<Vec<_>>()
    };
    assert_eq!(policies(&sim), [(30080, 1), (30443, 1)]);
    sim.tamper(|aws| {
        let found = std::rc::Rc::make_mut(aws.classic.get_mut(&web.balancer()).unwrap());
        found.policies.insert("auth".into());
        found
            .backend_policies
            .entry(30443)
            .or_default()
            .insert("auth".into());
    });
    sim.apply(&web.clone().port(80, 30081)).rest();
    assert_eq!(policies(&sim), [(30081, 1), (30443, 2)]);
    sim.apply(&web.clone().without("proxy-protocol")).rest();
    assert_eq!(policies(&sim), [(30443, 1)]);
}

#[test]
fn proxy_v2_is_for_the_listed_ports_and_takes_their_checks_from_kube_proxy() {
    let web = network()
        .port(22, 30022)
        .with("proxy-protocol", "80")
        .local(32000);
    let sim = serving(&web);
    assert_eq!(
        [80, 22].map(|port| sim.target_group(&web, port).attributes[PROXY_PROTOCOL].clone()),
        ["true", "false"]
    );
    assert_eq!(
        [80, 22].map(|port| sim.target_group(&web, port).health_check.port),
        [None, Some(32000)]
    );
}

#[test]
fn a_new_health_check_port_opens_before_the_check_moves_in_place() {
    let mut sim = serving(&network());
    let writes = sim.apply(&network().local(32000)).converge().written();
    assert_eq!(
        writes[..2],
        [
            "ec2:AuthorizeSecurityGroupIngress",
            "elbv2:ModifyTargetGroup"
        ]
    );
    assert_eq!(
        sim.target_group(&network(), 80).health_check.probe,
        Probe::Http("/healthz".into())
    );
}

#[test]
fn each_health_check_setting_arrives_alone_and_goes_again() {
    let base = network().with("healthcheck-protocol", "HTTP");
    let mut sim = serving(&base);
    let check = |sim: &Sim| sim.target_group(&base, 80).health_check.to_string();
    let before = check(&sim);
    for (name, value, shown) in [
        ("interval", "7", "every 7 s"),
        ("timeout", "2", "timeout 2 s"),
        ("healthy-threshold", "9", "thresholds 9 and 3"),
        ("unhealthy-threshold", "9", "thresholds 3 and 9"),
        ("path", "/ready", "/ready"),
        ("success-codes", "200, 204", "codes 200,204"),
    ] {
        let usage = sim
            .apply(&base.clone().with(&format!("healthcheck-{name}"), value))
            .converge();
        assert_eq!(usage.written(), ["elbv2:ModifyTargetGroup"], "{name}");
        assert!(check(&sim).contains(shown), "{}", check(&sim));
        sim.apply(&base).converge();
        assert_eq!(check(&sim), before);
    }
}

#[test]
fn a_refused_edit_still_stops_checking_the_port_that_it_gave_up() {
    let mut sim = serving(&classic().local(32000));
    sim.apply(&classic().with("healthcheck-interval", "0").refused())
        .rest();
    assert_eq!(sim.classic(&classic()).health_check.target, "TCP:30080");
}

#[test]
fn an_edit_that_aws_rejects_half_way_leaves_the_live_targets_following_the_nodes() {
    let log = network()
        .with("access-log-enabled", "true")
        .with("access-log-s3-bucket-name", "missing");
    let certificate = network().with("ssl-cert", &format!("{CERTIFICATE},{CERTIFICATE}-missing"));
    for edited in [log, certificate] {
        let mut sim = serving(&network());
        sim.apply(&edited.port(80, 30081)).rest();
        sim.assert_service("web", Failed, &[]);
        sim.spot_notice("i-1").rest();
        assert_eq!(
            (
                sim.target_group(&network(), 80).port,
                sim.members(&network().balancer())
            ),
            (30081, vec!["i-2".into()])
        );
    }
}

#[test]
fn a_selector_that_matches_no_node_gets_a_warning() {
    let sim = serving(&classic().with("target-node-labels", "pool=od"));
    sim.assert_service("web", Ready, &["has no targets", "pool=od"]);
}
