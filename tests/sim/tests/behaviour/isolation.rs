//! One object's trouble stays its own, and every deletion finishes.

use elbow_core::base::settings::Mode;
use elbow_core::event::CLUSTER_SNAPSHOT;
use elbow_core::event::report::Outcome::{Deleted, Failed, Ready, Refused};
use elbow_sim::cluster::{Node, Service};
use elbow_sim::{MINUTE, Sim};
use serde_json::json;

use crate::{classic, network, serving};

fn wide(count: usize) -> Service {
    let ranges = (0..count).map(|n| format!("10.9.{n}.0/24")).collect();
    Service {
        ranges,
        ..Service::network("wide").port(80, 30090)
    }
}

#[test]
fn rules_that_aws_rejects_fail_only_their_own_service_which_can_be_deleted() {
    let mut sim = Sim::with_nodes(2, &[("QUOTA_RULES_PER_GROUP", "200")]);
    sim.apply(&wide(40)).apply(&network()).rest();
    sim.assert_service("wide", Failed, &["RulesPerSecurityGroupLimitExceeded"]);
    sim.assert_service("web", Ready, &[]);

    sim.edit("web", |web| {
        web.port(80, 30081).only_from(&["192.0.2.0/24"])
    })
    .join_in(3, "sg-spare-nodes");
    let converged = sim.try_converge_beside(Some("wide"));
    sim.or_fail(converged);
    let deleted = sim.delete("wide").converge().written();
    assert!(
        !deleted.contains(&"ec2:AuthorizeSecurityGroupIngress"),
        "{deleted:?}"
    );
}

#[test]
fn a_deletion_does_not_put_back_a_rule_that_has_gone() {
    for service in [classic(), network()] {
        let mut sim = serving(&service);
        let untouched = Sim::with_nodes(2, &[]).aws().clone();
        sim.tamper(|aws| *aws = untouched).delete("web");
        assert_eq!(sim.converge().written(), [""; 0]);
        sim.assert_service("web", Deleted, &[]);
    }
}

#[test]
fn a_damaged_state_stops_only_its_own_service_and_not_its_deletion() {
    let (mut sim, other) = (
        serving(&classic()),
        Service::network("other").port(80, 30081),
    );
    sim.apply(&other).rest();
    sim.damage("balancer", &format!("service/{}", other.uid))
        .spot_notice("i-1");
    assert_eq!(sim.sweep().rest().metrics["StuckKeys"], 1);
    assert_eq!(
        (sim.members(&classic().balancer()), sim.dead_letters()),
        (vec!["i-2".into()], 0)
    );
    sim.assert_service("other", Failed, &["is damaged", "elbow forget"]);
    sim.delete("other").converge();
}

#[test]
fn a_node_whose_record_is_damaged_stays_while_a_deleted_one_goes() {
    let mut sim = Sim::with_nodes(3, &[]);
    sim.apply(&classic()).rest();
    sim.damage("node", "node-1").delete_node(2).rest();
    assert_eq!(sim.members(&classic().balancer()), ["i-1", "i-3"]);
    assert_eq!(sim.sweep().rest().metrics["StuckKeys"], 1);
    assert!(sim.wants_listing());
    sim.relist().converge();
}

#[test]
fn an_instance_whose_second_node_is_damaged_stays_a_target() {
    let mut sim = serving(&classic());
    let again = Node {
        uid: "again".into(),
        ..Node::new(1)
    };
    sim.delete_node(1).rest();
    sim.register(&again).rest();
    assert!(sim.damage("node", "again").sweep().rest().writes.is_empty());
}

#[test]
fn what_is_only_a_cache_is_built_again() {
    let mut sim = serving(&classic());
    for item in sim
        .items()
        .iter()
        .filter(|item| item.partition != "balancer")
    {
        sim.damage(&item.partition, &item.key);
    }
    assert!(sim.relist().sweep().rest().writes.is_empty());
    sim.join(3).delete_node(1).converge();
    assert_eq!(sim.sweep().rest().metrics["StuckKeys"], 0);
}

#[test]
fn an_object_that_never_arrives_does_not_hide_the_deletion_of_another() {
    let mut sim = serving(&classic());
    sim.unheard(|sim| sim.delete("web").relist());
    let epoch = sim.now();
    sim.resend_all(&format!(r#""epoch":{epoch},"object""#));
    let nodes = [("node-1", "1"), ("node-2", "2")]
        .map(|(uid, version)| json!({"uid": uid, "resourceVersion": version}));
    let services = [json!({"uid": "never-sent", "resourceVersion": "1"})];
    sim.publish(
        CLUSTER_SNAPSHOT,
        &json!({"epoch": epoch, "services": services, "nodes": nodes}),
    );
    sim.rest();
    sim.assert_service("web", Deleted, &[]);
    assert_eq!(sim.sweep().rest().metrics["StuckKeys"], 1);
}

#[test]
fn a_spec_whose_item_would_not_fit_is_refused() {
    for (quota, reason) in [
        ("60", "the quota is 60"),
        ("100000", "bytes, and the limit is"),
    ] {
        let mut sim = Sim::with_nodes(
            0,
            &[
                ("QUOTA_RULES_PER_GROUP", quota),
                ("NLB_SECURITY_GROUPS", "false"),
            ],
        );
        let huge = (0..40).fold(wide(200), |service, n| service.port(1000 + n, 31000 + n));
        assert!(sim.apply(&huge).rest().writes.is_empty());
        sim.assert_service("wide", Refused, &[reason]);
    }
}

#[test]
fn a_sweep_that_cannot_count_orphans_asks_for_no_second_look() {
    let mut sim = serving(&classic());
    sim.weather()
        .refusals
        .insert("elbv2:DescribeTargetGroups", "Throttling");
    sim.sweep().run_for(10 * MINUTE).weather().refusals.clear();
    let published = |call: &&elbow_sim::Call| {
        (call.function.to_string().as_str(), call.name) == ("sweep", "events:PutEvents")
    };
    assert_eq!(sim.rest().calls.iter().filter(published).count(), 1);
}

#[test]
fn the_items_of_a_deleted_service_expire_in_either_mode_and_after_a_late_event() {
    for mode in [Mode::Enforce, Mode::Observe] {
        let mut sim = serving(&classic());
        let untouched = Sim::with_nodes(2, &[]).aws().clone();
        sim.set_mode(mode)
            .tamper(|aws| *aws = untouched)
            .delete("web")
            .rest();
        sim.sweep().rest();
        sim.sweep().rest();
        sim.resend_all("Service Changed").rest();
        let mut items = sim.items();
        items.retain(|item| item.key.contains(&classic().uid));
        assert!(
            items.len() == 2 && items.iter().all(|item| item.expires.is_some()),
            "{items:?}"
        );
    }
}
