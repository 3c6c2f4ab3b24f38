//! Digests, the index of instances and reused readings save work, and miss nothing.

use elbow_core::base::settings::Mode;
use elbow_core::cloud::ec2::InstanceState;
use elbow_core::event::report::{Kind, Outcome};
use elbow_engine::world::Item;
use elbow_sim::aws::instance;
use elbow_sim::cluster::{Api, Node, Service};
use elbow_sim::{MINUTE, Sim};

use crate::{classic, network, serving};

fn listed() -> Sim {
    let mut sim = serving(&classic());
    sim.relist().rest();
    sim.run_for(10 * MINUTE);
    sim
}

#[test]
fn a_digest_matches_for_as_long_as_every_change_has_arrived() {
    let mut sim = listed();
    sim.join(3)
        .delete_node(1)
        .edit("web", |web| web.port(443, 30443))
        .rest();
    assert!(sim.digest().rest().writes.is_empty() && sim.is_digest_enough());
}

#[test]
fn a_digest_notices_whatever_only_a_full_listing_heals() {
    let mishaps: [fn(&mut Sim) -> &mut Sim; 6] = [
        |sim| sim.unheard(|sim| sim.edit("web", |web| web.port(443, 30443))),
        |sim| sim.unheard(|sim| sim.delete("web")),
        |sim| sim.unheard(|sim| sim.join(3)),
        |sim| sim.damage("node", "node-1"),
        |sim| sim.replace_items([]),
        |sim| sim.set_mode(Mode::Observe),
    ];
    for (number, mishap) in mishaps.into_iter().enumerate() {
        let mut sim = listed();
        mishap(&mut sim).digest().rest();
        assert!(!sim.is_digest_enough(), "mishap {number}");
        sim.relist().rest();
        sim.digest().rest();
        assert!(sim.is_digest_enough(), "mishap {number}");
        sim.set_mode(Mode::Enforce).relist().converge();
    }
}

#[test]
fn a_digest_that_differs_sets_no_work_going() {
    let mut sim = listed();
    let kept = sim
        .items()
        .into_iter()
        .filter(|item| item.partition != "node");
    assert!(sim.replace_items(kept).digest().rest().writes.is_empty());
    assert!(!sim.is_digest_enough());
}

#[test]
fn a_full_listing_reads_ec2_for_unrouted_nodes_once_and_answers_them_all() {
    let mut sim = Sim::with_nodes(60, &[]);
    for number in (1..=60).step_by(10) {
        sim.set_state(&format!("i-{number}"), InstanceState::Halted);
    }
    sim.rest();
    sim.run_for(10 * MINUTE).sweep().rest();
    let usage = sim.relist().rest();
    assert!(usage.calls_to("ec2:DescribeRouteTables") <= 3);
    let (unrouted, routed) = (
        sim.result(Kind::Route, "node-1"),
        sim.result(Kind::Route, "node-2"),
    );
    assert_eq!(
        (unrouted.outcome, routed.outcome),
        (Outcome::Refused, Outcome::Ready)
    );
    assert_eq!(unrouted.epoch, routed.epoch);
}

#[test]
fn a_node_hears_that_its_route_is_back_while_aws_rejects_anothers() {
    let mut sim = listed();
    sim.weather().refusals = [("ec2:CreateRoute", "RouteLimitExceeded")].into();
    sim.join(3).set_state("i-1", InstanceState::Halted).rest();
    assert_eq!(sim.result(Kind::Route, "node-1").outcome, Outcome::Refused);
    sim.set_state("i-1", InstanceState::Running).rest();
    assert_eq!(sim.result(Kind::Route, "node-1").outcome, Outcome::Ready);
}

#[test]
fn a_digest_has_a_service_that_waits_on_aws_looked_at_again() {
    let mut sim = Sim::with_nodes(2, &[]);
    let subnets = sim.aws().subnets.clone();
    sim.provision(|aws| aws.subnets.clear())
        .apply(&classic())
        .rest();
    assert_eq!(sim.result(Kind::Service, "web").outcome, Outcome::Refused);
    sim.provision(|aws| aws.subnets = subnets.clone())
        .digest()
        .converge();
}

#[test]
fn a_sweep_that_finds_nothing_still_answers_and_says_when_it_looked() {
    let mut sim = listed();
    sim.sweep().rest();
    let (before, stored) = (sim.result(Kind::Service, "web"), sim.items());
    sim.run_for(10 * MINUTE).sweep().rest();

    let after = sim.result(Kind::Service, "web");
    assert!(after.health.unwrap().checked_at >= before.health.unwrap().checked_at + 10 * MINUTE);
    let mut own = stored.iter().filter(|item| item.partition == "balancer");
    assert!(own.all(|item| sim.items().contains(item)));
}

#[test]
fn a_node_that_joins_rewrites_no_load_balancers_state() {
    let mut sim = listed();
    let key = format!("service/{}", classic().uid);
    let before = sim.item("balancer", &key);
    sim.join(3).rest();
    assert_eq!(sim.members(&classic().balancer()), ["i-1", "i-2", "i-3"]);
    assert!(before.is_some() && sim.item("balancer", &key) == before);
}

#[test]
fn a_lost_lease_item_costs_only_a_read() {
    let mut sim = listed();
    sim.join(3).rest();
    let kept = sim
        .items()
        .into_iter()
        .filter(|item| item.partition != "turn");
    sim.replace_items(kept).delete_node(3).converge();
}

#[test]
fn a_new_service_gets_a_node_that_joined_after_the_last_reading() {
    let mut sim = listed();
    sim.edit("web", |web| web.port(443, 30443)).rest();
    let other = Service::network("other").port(80, 30999);
    sim.join(3).rest();
    sim.apply(&other).rest();
    assert_eq!(sim.members(&other.balancer()), ["i-1", "i-2", "i-3"]);
}

#[test]
fn a_notice_that_comes_before_its_node_keeps_it_out() {
    let mut sim = serving(&network());
    sim.launch(instance("i-3", 'c', "sg-nodes")).rest();
    sim.spot_notice("i-3").rest();
    sim.register(&Node::new(3)).converge();
    assert_eq!(sim.members(&network().balancer()), ["i-1", "i-2"]);
}

#[test]
fn a_control_plane_instance_without_a_node_is_no_stranger() {
    let mut sim = listed();
    sim.apply_api(&Api::new("Network")).rest();
    sim.launch_control_plane("i-cp2").rest();
    sim.spot_notice("i-cp1").converge();
    assert_eq!(sim.members(&Api::balancer()), ["i-cp2"]);
}

#[test]
fn in_a_large_cluster_classic_load_balancers_are_found_by_name() {
    let mut sim = Sim::with_nodes(2, &[]);
    let cluster = sim.item("shared", "cluster").unwrap();
    let body = cluster
        .body
        .replace(r#""nodeCount":2"#, r#""nodeCount":5000"#);
    assert_ne!(body, cluster.body);
    sim.put_item(Item { body, ..cluster });
    let other = Service::classic("other").port(80, 30999);
    sim.apply(&classic()).apply(&other).converge();

    sim.tamper(|aws| _ = aws.classic.remove(&other.balancer()))
        .sweep()
        .converge();
    let adopted = sim
        .items()
        .into_iter()
        .filter(|item| item.partition != "balancer");
    assert!(sim.replace_items(adopted).sweep().rest().writes.is_empty());
    sim.delete("web").converge();
}

#[test]
fn a_damaged_set_of_pods_that_nothing_needs_calls_for_no_listing() {
    let mut sim = Sim::with_nodes(2, &[("EXTERNAL_SERVICES", "true")]);
    let web = Service::external("web", "instance").port(80, 30080);
    sim.apply(&web).run_pods("web", &[]).relist().rest();
    sim.damage("endpoints", &web.uid).digest().rest();
    assert!(sim.is_digest_enough());
}
