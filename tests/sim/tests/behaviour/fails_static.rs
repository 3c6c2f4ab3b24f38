use elbow_core::cloud::ec2::Route;
use elbow_core::event;
use elbow_core::event::report::Outcome::Ready;
use elbow_sim::cluster::{Node, Service};
use elbow_sim::{MINUTE, SECOND, Sim};
use serde_json::json;

use crate::{classic, network, serving};

/// Those of the first six Nodes that some table has a route to.
fn routed(sim: &Sim) -> Vec<usize> {
    let aws = sim.aws();
    let routes: Vec<_> = aws
        .tables
        .values()
        .flat_map(|table| table.routes.values())
        .collect();
    (1..=6)
        .filter(|&number| routes.contains(&&Route::Instance(Node::new(number).instance)))
        .collect()
}

#[test]
fn nothing_is_removed_for_want_of_a_node_before_the_first_snapshot() {
    let mut sim = serving(&classic());
    sim.replace_items([])
        .register(&Node::new(1))
        .apply(&classic())
        .sweep();
    assert!(sim.rest().writes.is_empty());
}

#[test]
fn a_mass_removal_waits_for_a_person() {
    for by_snapshot in [true, false] {
        let mut sim = Sim::with_nodes(6, &[]);
        sim.apply(&classic()).rest();
        if by_snapshot {
            let mut backup = sim.cluster.etcd.clone();
            backup.nodes.clear();
            sim.restore(&backup);
        } else {
            sim.set_concurrency(0); // So that they come in one batch.
            (1..=6).for_each(|number| _ = sim.delete_node(number));
            sim.run_for(SECOND).set_concurrency(2);
        }
        assert!(sim.rest().writes.is_empty());
        assert!(sim.run_for(10 * MINUTE).sweep().rest().metrics["HeldRemovals"] > 0);
        sim.assert_service(
            "web",
            Ready,
            if by_snapshot { &[] } else { &["elbow approve"] },
        );
        sim.approve().converge();
        assert!(sim.members(&classic().balancer()).is_empty());
    }
}

#[test]
fn nodes_that_are_deleted_one_after_another_cannot_empty_a_load_balancer() {
    for service in [classic(), network()] {
        let mut sim = Sim::with_nodes(6, &[]);
        sim.apply(&service).rest();
        (1..=6).for_each(|number| _ = sim.delete_node(number).rest());
        let swept = sim.run_for(10 * MINUTE).relist().sweep().rest();
        assert!(swept.writes.is_empty() && swept.metrics["HeldRemovals"] > 0);
        assert_eq!(sim.members(&service.balancer()), ["i-4", "i-5", "i-6"]);
        assert_eq!(routed(&sim), [4, 5, 6]);
        sim.assert_service("web", Ready, &["elbow approve"]);

        sim.approve().converge();
        assert!(sim.members(&service.balancer()).is_empty() && routed(&sim).is_empty());
    }
}

#[test]
fn a_hold_ends_when_the_nodes_come_back() {
    let mut sim = Sim::with_nodes(6, &[]);
    sim.apply(&classic()).rest();
    (1..=6).for_each(|number| _ = sim.delete_node(number).rest());
    (1..=6).for_each(|number| _ = sim.register(&Node::new(number)));
    sim.converge();
    assert_eq!(sim.sweep().rest().metrics["HeldRemovals"], 0);
}

#[test]
fn a_scale_in_that_ends_each_instance_is_never_held() {
    let mut sim = Sim::with_nodes(6, &[]);
    sim.apply(&classic()).rest();
    for number in 1..=5 {
        sim.delete_node(number).converge();
        sim.terminate(&format!("i-{number}")).rest();
    }
    assert_eq!(sim.members(&classic().balancer()), ["i-6"]);
}

#[test]
fn approved_deletions_do_not_count_towards_the_next_hold() {
    let mut sim = Sim::with_nodes(6, &[]);
    sim.apply(&classic()).rest();
    (1..=4).for_each(|number| _ = sim.delete_node(number).rest());
    sim.approve().run_for(10 * MINUTE).delete_node(5).converge();
    assert_eq!(sim.members(&classic().balancer()), ["i-6"]);
}

#[test]
fn a_relay_that_was_never_heard_counts_as_silent_after_half_an_hour() {
    let mut sim = Sim::empty(0, &[]);
    sim.sweep().rest();
    let mut silence_after = |time| sim.run_for(time).sweep().rest().metrics["RelaySilenceSeconds"];
    assert_eq!(silence_after(25 * MINUTE), 0);
    assert!(silence_after(10 * MINUTE) >= 300);
}

#[test]
fn a_snapshot_that_never_completes_counts_as_stuck() {
    let mut sim = Sim::with_nodes(1, &[]);
    let nodes = [json!({"uid": "never-sent", "resourceVersion": "1"})];
    sim.publish(
        event::CLUSTER_SNAPSHOT,
        &json!({"epoch": sim.now(), "services": [], "nodes": nodes}),
    );
    sim.rest();
    assert_eq!(
        sim.run_for(15 * MINUTE).sweep().rest().metrics["StuckKeys"],
        1
    );
    sim.relist().rest();
    assert_eq!(sim.sweep().rest().metrics["StuckKeys"], 0);
}

#[test]
fn a_rebuilt_cluster_deletes_nothing_however_many_newcomers_it_has() {
    let mut sim = serving(&classic());
    sim.rebuild(|old| Service {
        uid: "b".repeat(32),
        ..old.clone()
    })
    .rest();
    for number in 0..6 {
        sim.apply(&Service::classic(&format!("new-{number}")).port(80, 31000 + number));
    }
    assert_eq!(
        sim.relist().run_for(MINUTE).sweep().rest().metrics["HeldRemovals"],
        2
    );
    assert_eq!(sim.members(&classic().balancer()), ["i-1", "i-2"]);
    sim.give_up([&classic()]).approve().converge();
}

#[test]
fn new_nodes_do_not_lift_a_hold_on_targets_or_routes() {
    let mut sim = Sim::with_nodes(6, &[]);
    sim.apply(&classic()).rest();
    (1..=6).for_each(|number| _ = sim.delete_node(number).rest());
    (7..=20).for_each(|number| _ = sim.join(number).rest());
    sim.sweep().rest();
    assert_eq!(
        (routed(&sim), sim.members(&classic().balancer()).len()),
        (vec![4, 5, 6], 17)
    );
    sim.approve().converge();
}

#[test]
fn an_approval_releases_no_hold_that_began_after_it() {
    let mut sim = Sim::with_nodes(6, &[]);
    sim.apply(&classic()).approve().rest();
    (1..=6).for_each(|number| _ = sim.delete_node(number).rest());
    sim.resend_all("Removal Approved").rest();
    assert_eq!(
        (routed(&sim), sim.members(&classic().balancer()).len()),
        (vec![4, 5, 6], 3)
    );
}
