//! What one release stores, every later one must read, and an upgrade alone changes nothing.

use elbow_core::base::ids::{Arn, GroupId};
use elbow_core::cloud::network::PROXY_PROTOCOL;
use elbow_core::event::report::Kind;
use elbow_core::event::report::Outcome::{Deleted, Ready, Refused, Waiting};
use elbow_core::model::replacement::Progress;
use elbow_engine::world::Item;
use elbow_sim::aws::Account;
use elbow_sim::cluster::{Api, CERTIFICATE, Pod, Service};
use elbow_sim::{MINUTE, SECOND, Sim};
use serde_json::Value;

use crate::{network, serving};

/// Replaces the table with the one in a fixture, which a release wrote at the end of the same story,
/// and makes AWS look as that release left it.
///
/// A released fixture is never written again. A new format gets a new file.
fn open_fixture(sim: &mut Sim, fixture: &str) {
    let fixture = renumbered(fixture, &sim.aws());
    let item = |line: &str| {
        let item: Value = serde_json::from_str(line).unwrap();
        let text = |name: &str| item[name].as_str().unwrap().to_owned();
        Item {
            partition: text("pk"),
            key: text("sk"),
            format: 1,
            revision: text("revision"),
            expires: item["expires"].as_u64(),
            body: item["body"].to_string(),
        }
    };
    sim.with_old_defaults()
        .replace_items(fixture.lines().map(item));
    // Their epochs are this run's, and may be later than those in the fixture.
    sim.forget_results_of_deleted_services();
}

/// The model ends each id in a serial number, which depends on the order of earlier calls.
fn renumbered(fixture: &str, aws: &Account) -> String {
    let arns = aws.network.keys().chain(aws.target_groups.keys());
    let ids = arns
        .map(Arn::as_str)
        .chain(aws.groups.keys().map(GroupId::as_str));
    let serials: Vec<_> = ids.filter_map(|id| id.split_once('~')).collect();
    let join = |before: String, after: String| match serials
        .iter()
        .find(|(stem, _)| before.ends_with(stem))
    {
        Some((_, serial)) => format!(
            "{before}~{serial}{}",
            after.trim_start_matches(char::is_numeric)
        ),
        None => format!("{before}~{after}"),
    };
    fixture.split('~').map(String::from).reduce(join).unwrap()
}

/// A cluster that has an item of every kind, with most of their fields.
fn lived_in() -> Sim {
    let mut sim = Sim::with_nodes(3, &[("NLB_SECURITY_GROUPS", "true")]);
    let web = network()
        .with("ssl-cert", &format!("{CERTIFICATE},{CERTIFICATE}2"))
        .with("healthcheck-timeout", "3");
    sim.apply(&web.with("additional-resource-tags", "team=a"))
        .apply_api(&Api::new("Classic"));
    sim.apply(
        &Service::classic("shared")
            .port(80, 30081)
            .with("security-groups", "sg-user"),
    );
    sim.apply(&Service::classic("gone").port(80, 30082)).rest();
    sim.delete("gone")
        .delete_node(3)
        .spot_notice("i-2")
        .relist()
        .sweep()
        .rest();
    sim
}

#[test]
fn a_table_of_format_1_is_read_whole() {
    let mut sim = lived_in();
    open_fixture(&mut sim, include_str!("../../format-1.jsonl"));
    // The facts, the notice and the snapshot hold, or the sweep would change something.
    let swept = sim.run_for(60 * SECOND).sweep().try_converge_beside(None);
    assert_eq!(sim.or_fail(swept).written(), [""; 0]);
    // So does the memory of what elbow wrote, or these would stay.
    let web = network().with("elbow/replace", "true");
    sim.apply(&web).delete("shared").delete_api().converge();
}

#[test]
fn what_format_1_holds_back_stays_held_back() {
    let mut sim = serving(&network());
    let proxied = network().with("proxy-protocol", "*");
    sim.cluster.etcd.services.get_mut("web").unwrap().0 = proxied.clone();
    sim.replace_items([]).relist().rest();

    let plain = Service::classic("plain").port(80, 30081);
    let missing = "arn:aws:acm:us-east-1:1:certificate/missing";
    sim.apply(&plain).rest();
    sim.apply(&plain.with("ssl-cert", missing).refused()).rest();

    let backup = sim.cluster.etcd.clone();
    for number in 0..4 {
        sim.apply(&Service::classic(&format!("lost-{number}")).port(80, 30090 + number))
            .rest();
    }
    sim.restore(&backup).rest();

    open_fixture(&mut sim, include_str!("../../format-1-held.jsonl"));
    let swept = sim.run_for(600 * SECOND).sweep().rest();
    assert_eq!(
        (swept.written(), swept.metrics["HeldRemovals"]),
        (vec![], 1)
    );
    assert_eq!(
        sim.target_group(&proxied, 80).attributes[PROXY_PROTOCOL],
        "false"
    );
    sim.assert_service(
        "web",
        Ready,
        &["PROXY protocol", "until this setting is edited"],
    );
    sim.assert_service("plain", Refused, &["The old listener is back"]);

    let approved = sim.approve().rest().written();
    assert_eq!(
        approved
            .iter()
            .filter(|&&call| call == "elb:DeleteLoadBalancer")
            .count(),
        4
    );
}

/// One Service with each feature that is stored.
fn with_every_feature() -> Sim {
    let mut sim = Sim::with_nodes(
        2,
        &[
            ("NLB_SECURITY_GROUPS", "false"),
            ("EXTERNAL_SERVICES", "true"),
            ("MAX_LOAD_BALANCERS", "20"),
            ("PROTECTED_SERVICES", "default/vault"),
        ],
    );
    sim.unchecked();
    for service in [
        Service::external("pods", "ip").port(80, 8080),
        Service::network("held").port(80, 30081).port(443, 30082),
        Service::classic("vault").port(80, 30083),
        Service::classic("building").port(80, 30084),
        Service::classic("published").port(80, 30085),
        Service::network("retiring").port(80, 30086),
        Service::classic("removing").port(80, 30087),
        Service::classic("leased").port(80, 30088),
    ] {
        sim.apply(&service).rest();
    }
    sim.run_pods("pods", &[Pod::new(1, 1), Pod::new(2, 2)])
        .rest();

    let (held, _) = sim.cluster.etcd.services.get_mut("held").unwrap();
    *held = (held.clone())
        .with("proxy-protocol", "*")
        .with("ssl-cert", CERTIFICATE);
    let uid = held.uid.clone();
    let others = sim.items().into_iter();
    let others: Vec<_> = others.filter(|item| !item.key.ends_with(&uid)).collect();
    sim.replace_items(others).relist().rest();
    sim.delete("vault").rest();

    let replace = |service: Service| service.with("elbow/replace", "true");
    sim.tamper(|aws| _ = aws.silent.insert(("i-2".into(), 9999)));
    sim.edit("building", |old| {
        replace(old.with("type", "nlb").with("healthcheck-port", "9999"))
    })
    .rest();
    let shown = sim.result(Kind::Service, "published").hostname;
    sim.edit("published", |old| Service {
        shown,
        ..replace(old.with("type", "nlb"))
    })
    .rest();
    sim.edit("retiring", |old| {
        replace(old.with("internal", "true")).with("elbow/replace-keep-seconds", "86400")
    })
    .rest();
    sim.edit("retiring", |old| old.without("elbow/replace-keep-seconds"))
        .rest();
    sim.weather().refusals = [("elb:DeleteLoadBalancer", "OperationNotPermitted")].into();
    sim.edit("removing", |old| {
        replace(old.with("type", "nlb")).with("elbow/replace-keep-seconds", "0")
    })
    .rest();
    sim.weather().refusals.clear();
    sim.run_for(MINUTE);
    sim
}

/// The fixture was taken just after `leased` had gained a port, while its lease was held.
#[test]
fn every_feature_of_format_1_goes_on_where_it_was() {
    let mut sim = with_every_feature();
    sim.unheard(|sim| sim.edit("leased", |old| old.port(443, 30089)));
    open_fixture(&mut sim, include_str!("../../format-1-features.jsonl"));
    sim.redeploy(&[("NLB_SECURITY_GROUPS", "true")]);
    let step = |sim: &Sim, name| {
        sim.result(Kind::Service, name)
            .replacement
            .map(|step| step.progress)
    };

    let upgrade = sim.run_for(MINUTE).relist().sweep().rest();
    let mut written = upgrade.written();
    written.sort_unstable();
    assert_eq!(
        written,
        [
            // The port that `leased` was about to get.
            "ec2:AuthorizeSecurityGroupIngress",
            // The old load balancer of `removing`, with its group and its node rule.
            "ec2:DeleteSecurityGroup",
            "ec2:RevokeSecurityGroupIngress",
            "elb:CreateLoadBalancerListeners",
            "elb:DeleteLoadBalancer",
        ]
    );
    assert!(matches!(
        step(&sim, "building"),
        Some(Progress::Building { .. })
    ));
    assert!(matches!(
        step(&sim, "published"),
        Some(Progress::Published { .. })
    ));
    assert!(matches!(
        step(&sim, "retiring"),
        Some(Progress::Retiring {
            since: 1_767_226_504_678,
            keep_seconds: Some(86_400)
        })
    ));
    assert_eq!(step(&sim, "removing"), None);
    sim.assert_service("held", Ready, &["PROXY protocol", "this asks for TLS"]);
    sim.assert_service("vault", Waiting, &["elbow approve"]);

    // What was held, counted and bound still is.
    let renewed = |held: Service| held.with("ssl-cert", &format!("{CERTIFICATE}2"));
    assert_eq!(sim.edit("held", renewed).rest().written(), [""; 0]);
    sim.redeploy(&[("MAX_LOAD_BALANCERS", "11")]);
    sim.apply(&network()).rest();
    sim.assert_service("web", Refused, &["MaxLoadBalancers"]);
    sim.run_pods("pods", &[Pod::new(3, 1)]).rest();
    assert_eq!(sim.pod_health("pods").len(), 1);
    sim.approve().rest();
    sim.assert_service("vault", Deleted, &[]);
}
