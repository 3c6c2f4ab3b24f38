//! Work grows with what changes, and not with the cluster.

use elbow_sim::costs::{self, Life, Target};

fn life(size: elbow_sim::workloads::Size) -> Life {
    Life::of(size, |_, _| {})
}

#[track_caller]
fn assert_met(mut targets: Vec<Target>) {
    assert!(!targets.is_empty());
    targets.retain(|target| !target.is_met());
    assert!(targets.is_empty(), "{targets:#?}");
}

#[test]
fn a_large_cluster_costs_little_at_rest_and_ten_times_a_small_one_when_it_changes() {
    let large = life(costs::LARGE);
    assert_met(costs::at_rest(&large));
    assert_met(costs::in_proportion(&life(costs::SMALL), &large));
}

#[test]
fn unrouted_nodes_and_refused_services_cost_no_more_at_rest() {
    assert_met(costs::at_rest(&life(costs::TROUBLED)));
}

#[test]
fn damage_is_known_soon_and_at_little_cost() {
    assert_met(costs::promptness());
}
