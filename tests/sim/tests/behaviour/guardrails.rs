//! Each guardrail on both sides of its boundary, for new load balancers and for live ones.

use elbow_core::base::MINUTE;
use elbow_core::event::report::Outcome::{Deleted, Ready, Refused, Waiting};
use elbow_sim::Sim;
use elbow_sim::cluster::{Node, Service};

use crate::{classic, network, serving};

const OFFICE: &str = "192.0.2.0/24";
const CERTIFICATE: &str = "arn:aws:acm:us-east-1:123456789012:certificate/shop";
const PROTECTED: (&str, &str) = ("PROTECTED_SERVICES", "default/w*");
const NO_CONTROL_PLANE: (&str, &str) = ("CONTROL_PLANE_TARGETS", "false");

/// `outside` is refused with these words and no write, and `inside` is then served.
#[track_caller]
fn boundary(settings: &[(&str, &str)], outside: Service, words: &[&str], inside: Service) {
    let mut sim = Sim::with_nodes(2, settings);
    assert_eq!(sim.apply(&outside.refused()).rest().written(), [""; 0]);
    sim.assert_service("web", Refused, words);
    sim.apply(&inside).rest();
    sim.assert_service("web", Ready, &[]);
    let paths = sim.aws().paths(&inside.balancer());
    assert!(!paths.is_empty() && paths.values().all(|&(_, is_checked)| is_checked));
    let swept = sim.sweep().rest();
    assert!(swept.writes.is_empty() && swept.metrics["OutOfBounds"] == 0);
}

fn control_plane_node() -> Node {
    Node {
        instance: "i-cp1".into(),
        ..Node::new(9)
    }
}

#[test]
fn only_the_named_services_may_be_public() {
    for web in [classic(), network()] {
        let words = ["PublicServices", "default/web"];
        for names in ["none", "other/*,default/we"] {
            boundary(
                &[("PUBLIC_SERVICES", names)],
                web.clone(),
                &words,
                web.clone().with("internal", "true"),
            );
        }
        let mut sim = Sim::with_nodes(2, &[("PUBLIC_SERVICES", "*/w*")]);
        sim.apply(&web).rest();
        sim.assert_service("web", Ready, &[]);
    }
}

#[test]
fn public_clients_lie_inside_the_allowed_ranges() {
    let ranges = ("ALLOWED_SOURCE_RANGES", "192.0.2.0/25, 192.0.2.128/25");
    for web in [classic(), network()] {
        let office = web.clone().only_from(&[OFFICE]);
        boundary(
            &[ranges],
            web.clone().only_from(&["192.0.2.0/23"]),
            &["AllowedSourceRanges", "192.0.2.0/23"],
            office.clone(),
        );
        boundary(
            &[ranges],
            web.clone(),
            &["0.0.0.0/0"],
            web.clone().with("internal", "true"),
        );
        let extra = office.clone().with("extra-security-groups", "sg-user");
        boundary(&[ranges], extra, &["sg-user", "AllowedResources"], office);
        let given = |group| web.clone().with("security-groups", group);
        boundary(
            &[ranges, ("ALLOWED_RESOURCES", "sg-user")],
            given("sg-theirs"),
            &["sg-theirs"],
            given("sg-user"),
        );
    }
}

#[test]
fn an_edit_to_a_forbidden_range_cuts_nobody_off() {
    let mut sim = Sim::with_nodes(2, &[("ALLOWED_SOURCE_RANGES", OFFICE)]);
    sim.unchecked();
    sim.apply(&classic().only_from(&[OFFICE])).rest();
    assert!(
        sim.apply(&classic().only_from(&["203.0.113.0/24"]))
            .rest()
            .writes
            .is_empty()
    );
    sim.assert_service("web", Refused, &["AllowedSourceRanges"]);
    assert!(sim.replace_items([]).relist().rest().writes.is_empty());
}

#[test]
fn a_service_names_only_allowed_resources() {
    let allowed = [(
        "ALLOWED_RESOURCES",
        "subnet-1a,arn:aws:acm:*:certificate/shop,logs,eipalloc-1",
    )];
    let other = CERTIFICATE.replace("shop", "bank");
    let named = |web: Service, key, outside: &str, inside| {
        boundary(
            &allowed,
            web.clone().with(key, outside),
            &["AllowedResources", outside],
            web.with(key, inside),
        );
    };
    for web in [classic(), network()] {
        named(web.clone(), "ssl-cert", &other, CERTIFICATE);
        named(web.clone(), "subnets", "subnet-1b", "subnet-1a");
        named(
            web.with("access-log-enabled", "true"),
            "access-log-s3-bucket-name",
            "theirs",
            "logs",
        );
    }
    named(
        network().with("subnets", "subnet-1a"),
        "eip-allocations",
        "eipalloc-2",
        "eipalloc-1",
    );
    let by_attribute = network().with(
        "attributes",
        "access_logs.s3.enabled=true,access_logs.s3.bucket=theirs",
    );
    boundary(&allowed, by_attribute, &["theirs"], network());
    let second = network().with("ssl-cert", &format!("{CERTIFICATE},{other}"));
    boundary(&allowed, second, &[&other], network());
}

#[test]
fn nothing_reaches_a_node_outside_the_port_range() {
    let range = [("NODE_PORT_RANGE", "30000-30080")];
    for web in [classic(), network()] {
        for (outside, inside) in [(29999, 30000), (30081, 30080)] {
            let port = |node_port| web.clone().without_port(80).port(80, node_port);
            boundary(
                &range,
                port(outside),
                &["NodePortRange", &outside.to_string()],
                port(inside),
            );
        }
        let check = |port| web.clone().with("healthcheck-port", port);
        boundary(&range, check("22"), &["port 22 "], check("10256"));
        boundary(
            &range,
            web.clone().local(10250),
            &["10250"],
            web.clone().local(30001),
        );
    }
}

#[test]
fn a_port_range_narrows_a_classic_node_rule_without_a_gap() {
    let mut sim = serving(&classic());
    sim.redeploy(&[("NODE_PORT_RANGE", "30000-32767")]);
    assert_eq!(sim.sweep().rest().writes.len(), 2);
    let rules = sim.added_rules("sg-nodes");
    assert!(
        matches!(rules.as_slice(), [rule] if rule.starts_with("tcp 30080 sg-")),
        "{rules:?}"
    );
    sim.redeploy(&[("NODE_PORT_RANGE", "")]).sweep().converge();
    sim.redeploy(&[("NODE_PORT_RANGE", "30000-32767")])
        .sweep()
        .rest();
    sim.delete("web").converge();
}

#[test]
fn the_control_plane_is_no_target_and_its_groups_get_no_rule() {
    for web in [classic(), network()] {
        for (settings, is_target) in [(&[][..], true), (&[NO_CONTROL_PLANE], false)] {
            let mut sim = Sim::with_nodes(1, settings);
            sim.unchecked();
            sim.apply(&web).rest();
            sim.register(&control_plane_node())
                .join_in(2, "sg-masters")
                .rest();
            sim.sweep().rest();
            assert_eq!(
                sim.members(&web.balancer()).contains(&"i-cp1".into()),
                is_target
            );
            assert_eq!(!sim.added_rules("sg-masters").is_empty(), is_target);
        }
    }
}

#[test]
fn a_control_plane_target_that_is_live_stays_and_gets_no_new_port() {
    let mut sim = serving(&network());
    sim.unchecked();
    sim.register(&control_plane_node()).rest();
    assert!(
        sim.redeploy(&[NO_CONTROL_PLANE])
            .sweep()
            .rest()
            .writes
            .is_empty()
    );
    sim.assert_service("web", Ready, &["out of bounds", "i-cp1"]);
    assert!(sim.apply(&network().port(22, 22)).rest().writes.is_empty());
    sim.assert_service("web", Refused, &["ControlPlaneTargets"]);
}

#[test]
fn a_group_that_is_shared_with_the_control_plane_stays_open_between_two_nodes() {
    let mut sim = Sim::with_nodes(0, &[]);
    sim.unchecked();
    sim.join_in(1, "sg-masters").apply(&classic()).rest();
    sim.redeploy(&[NO_CONTROL_PLANE]).sweep().rest();
    sim.delete_node(1).rest();
    sim.join_in(2, "sg-masters").rest();
    assert!(!sim.aws().paths(&classic().balancer()).is_empty());
}

#[test]
fn the_brake_and_protection_take_one_approval_each_however_far_apart() {
    let mut sim = Sim::with_nodes(5, &[PROTECTED]);
    sim.unchecked();
    sim.apply(&classic()).rest();
    for number in 1..=5 {
        sim.delete_node(number);
    }
    sim.rest();
    for is_emptied in [false, true] {
        sim.approve().rest();
        sim.run_for(30 * MINUTE).sweep().rest();
        assert_eq!(sim.members(&classic().balancer()).is_empty(), is_emptied);
    }
}

#[test]
fn concurrent_invocations_make_no_more_than_the_most() {
    let mut sim = Sim::with_nodes(2, &[("MAX_LOAD_BALANCERS", "3")]);
    let count = |sim: &Sim| sim.aws().classic.len() - 1;
    sim.unchecked();
    sim.set_concurrency(10);
    for number in 0..40 {
        sim.apply(&Service::classic(&format!("web{number}")).port(80, 30000 + number));
    }
    sim.rest();
    assert_eq!(count(&sim), 3);
    let is_made = |name: &String| {
        sim.aws()
            .classic
            .contains_key(&Service::classic(name).balancer())
    };
    let (made, refused): (Vec<_>, Vec<_>) = (0..40)
        .map(|number| format!("web{number}"))
        .partition(is_made);
    sim.assert_service(&refused[0], Refused, &["MaxLoadBalancers is 3"]);

    sim.delete(&made[0]).rest();
    assert_eq!(count(&sim), 2);
    for _ in 0..2 {
        sim.sweep().rest();
    }
    assert_eq!(count(&sim), 3);
    assert!(
        sim.damage("shared", "slots")
            .sweep()
            .rest()
            .writes
            .is_empty()
    );

    let swept = sim.redeploy(&[("MAX_LOAD_BALANCERS", "1")]).sweep().rest();
    assert!(swept.writes.is_empty() && swept.metrics["OutOfBounds"] == 1);
}

#[test]
fn a_live_violation_keeps_serving_and_takes_no_edit_that_widens_it() {
    for setting in [
        ("PUBLIC_SERVICES", "none"),
        ("ALLOWED_SOURCE_RANGES", "10.0.0.0/8"),
    ] {
        for web in [classic(), network()] {
            let web = web.only_from(&["192.0.2.0/23"]);
            let mut sim = serving(&web);
            assert!(sim.redeploy(&[setting]).sweep().rest().writes.is_empty());
            sim.assert_service("web", Ready, &["out of bounds"]);
            assert_eq!(sim.sweep().rest().metrics["OutOfBounds"], 1);
            sim.join(3).rest();
            assert_eq!(sim.members(&web.balancer()).len(), 3);
            assert!(sim.replace_items([]).relist().rest().writes.is_empty());

            for wider in [web.clone().only_from(&[]), web.clone().port(81, 30081)] {
                assert!(sim.apply(&wider.refused()).rest().writes.is_empty());
                sim.assert_service("web", Refused, &["the stack's", "out of bounds"]);
            }
            assert!(
                !sim.apply(&web.only_from(&[OFFICE]))
                    .rest()
                    .writes
                    .is_empty()
            );
            sim.assert_service("web", Ready, &["out of bounds"]);
            sim.delete("web").converge();
        }
    }
}

#[test]
fn a_protected_deletion_waits_for_an_approval_that_comes_after_it() {
    for web in [classic(), network()] {
        let mut sim = Sim::with_nodes(2, &[PROTECTED]);
        sim.apply(&web).approve().rest();
        assert!(sim.delete("web").rest().writes.is_empty());
        sim.assert_service("web", Waiting, &["ProtectedServices", "elbow approve"]);
        assert_eq!(sim.sweep().rest().metrics["HeldRemovals"], 1);
        sim.join(3).relist().rest();
        assert_eq!(sim.members(&web.balancer()).len(), 3);
        sim.run_for(60 * MINUTE).approve().converge();
        sim.assert_service("web", Deleted, &[]);

        let other = Service {
            name: "other".into(),
            uid: "1".repeat(32),
            ..web
        };
        sim.apply(&other).rest();
        sim.delete("other").converge();
    }
}

#[test]
fn another_name_for_the_same_uid_lifts_no_protection() {
    let mut sim = Sim::with_nodes(2, &[PROTECTED]);
    sim.unchecked();
    sim.apply(&classic()).rest();
    let forged = Service {
        name: "other".into(),
        ..classic()
    };
    sim.publish_service("DELETED", &forged, 1000);
    sim.join(3).rest();
    assert_eq!(sim.members(&classic().balancer()).len(), 3);
}

#[test]
fn a_protected_load_balancer_keeps_its_last_listener_until_an_approval() {
    for web in [classic(), network()] {
        let mut sim = Sim::with_nodes(2, &[PROTECTED]);
        sim.unchecked();
        sim.apply(&web.clone().port(81, 30081)).rest();
        assert!(!sim.apply(&web).rest().writes.is_empty());
        assert!(
            sim.apply(&web.clone().without_port(80))
                .rest()
                .writes
                .is_empty()
        );
        sim.assert_service("web", Waiting, &["last listener"]);
        sim.apply(&web).rest();
        assert_eq!(sim.sweep().rest().metrics["HeldRemovals"], 0);

        assert!(
            sim.apply(&web.without_port(80).port(82, 30082))
                .rest()
                .writes
                .is_empty()
        );
        assert!(!sim.approve().rest().writes.is_empty());
        sim.assert_service("web", Ready, &[]);
    }
}

#[test]
fn a_protected_load_balancer_keeps_its_last_targets_until_an_approval() {
    for web in [classic(), network()] {
        let mut sim = Sim::with_nodes(3, &[PROTECTED]);
        sim.unchecked();
        sim.apply(&web).rest();
        sim.delete_node(1).rest();
        assert!(
            sim.apply(&web.clone().with("target-node-labels", "pool=none"))
                .rest()
                .writes
                .is_empty()
        );
        sim.assert_service("web", Ready, &["last running target"]);
        // AWS's own notices are not the cluster's word.
        sim.spot_notice(Node::new(2).instance.as_str()).rest();
        assert_eq!(sim.members(&web.balancer()).len(), 1);
        sim.apply(&web).rest();
        sim.delete_node(3).rest();
        assert_eq!(sim.members(&web.balancer()).len(), 1);
        sim.approve().rest();
        assert!(sim.members(&web.balancer()).is_empty());
    }
}
