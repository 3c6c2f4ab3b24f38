//! A table belongs to one cluster in one VPC.

use elbow_core::event::report::Kind;
use elbow_core::event::report::Outcome::{Failed, Ready};
use elbow_sim::{CLUSTER, Sim};

use crate::{classic, network, serving};

fn rename<'a>(sim: &'a mut Sim, name: &str) -> &'a mut Sim {
    sim.redeploy(&[("CLUSTER_NAME", name)])
}

#[test]
fn another_clusters_name_stops_the_stack_until_it_is_put_right() {
    // Its Nodes are enough to make a table a cluster's.
    for mut sim in [serving(&classic()), Sim::with_nodes(2, &[])] {
        let before = sim.items();
        let usage = rename(&mut sim, "staging")
            .apply(&classic().port(443, 30443))
            .relist()
            .sweep()
            .rest();
        assert_eq!((usage.written(), usage.metrics["StuckKeys"]), (vec![], 1));
        assert_eq!(sim.items(), before);
        sim.assert_result(
            Kind::Route,
            "node-1",
            Failed,
            &["ClusterName=prod.example.com"],
        );
        sim.assert_service("web", Failed, &["a stack of its own"]);

        rename(&mut sim, CLUSTER).digest().rest();
        assert!(!sim.is_digest_enough());
        sim.relist().converge();
    }
}

#[test]
fn a_slip_in_the_first_deployment_can_be_put_right() {
    let mut sim = Sim::empty(0, &[("CLUSTER_NAME", "prdo")]);
    sim.join(1).join(2).relist().rest();
    rename(&mut sim, CLUSTER)
        .relist()
        .apply(&network())
        .converge();
    sim.assert_result(Kind::Route, "node-1", Ready, &[]);
}
