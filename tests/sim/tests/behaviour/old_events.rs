//! An event counts from when it was sent, and what has happened since comes first.

use elbow_core::base::DAY;
use elbow_core::cloud::ec2::InstanceState::{Halted, Running};
use elbow_sim::cluster::Api;
use elbow_sim::{MINUTE, SECOND, Sim};

use crate::{classic, network, serving};

#[test]
fn a_week_old_notice_drains_nothing() {
    let mut sim = serving(&classic());
    sim.unheard(|sim| sim.spot_notice("i-1").lifecycle_action("i-2", "pool"));
    assert!(
        sim.run_for(7 * DAY)
            .resend_all("Spot")
            .resend_all("Lifecycle")
            .rest()
            .writes
            .is_empty()
    );
}

#[test]
fn a_late_notice_still_drains_an_instance_that_has_not_been_started_since() {
    let mut sim = serving(&classic());
    sim.unheard(|sim| sim.spot_notice("i-1"))
        .run_for(MINUTE)
        .resend_all("Spot")
        .rest();
    assert_eq!(sim.members(&classic().balancer()), ["i-2"]);
}

#[test]
fn a_notice_from_before_the_last_start_drains_nothing() {
    let mut sim = serving(&classic());
    sim.unheard(|sim| sim.lifecycle_action("i-1", "pool"))
        .set_state("i-1", Halted)
        .rest();
    sim.set_state("i-1", Running).rest();
    assert!(sim.resend_all("Lifecycle").rest().writes.is_empty());
    // It has been withdrawn, so that later events cost no look at EC2 for its sake.
    sim.relist().rest();
    assert_eq!(sim.relist().rest().network_calls(), 0);
}

#[test]
fn a_hooks_deadline_counts_from_the_lifecycle_action() {
    let mut sim = Sim::with_nodes(
        2,
        &[
            ("LIFECYCLE_HOOK", "drain"),
            ("DRAIN_DEADLINE_SECONDS", "200"),
        ],
    );
    sim.apply(&network()).rest();
    sim.unheard(|sim| sim.lifecycle_action("i-1", "drain"))
        .run_for(190 * SECOND)
        .resend_all("Lifecycle");
    assert_eq!(sim.run_for(5 * SECOND).aws().completed_hooks.len(), 0);
    assert_eq!(sim.run_for(10 * SECOND).aws().completed_hooks.len(), 1);
}

#[test]
fn an_old_deletion_deletes_nothing_after_the_table_is_lost() {
    let mut sim = serving(&classic());
    sim.apply(&classic().cluster_ip())
        .apply_api(&Api::new("Classic"))
        .rest();
    sim.delete_api().rest();
    sim.apply(&classic()).apply_api(&Api::new("Classic")).rest();
    sim.replace_items([])
        .run_for(DAY)
        .resend_all("ClusterIP")
        .resend_all("DELETED");
    assert!(sim.rest().writes.is_empty());
}
