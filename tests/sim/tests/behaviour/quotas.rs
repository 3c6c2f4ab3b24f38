use elbow_core::cloud::ec2::InstanceState;
use elbow_core::event::report::Outcome::{Ready, Refused};
use elbow_sim::cluster::{Node, Service};
use elbow_sim::{Sim, aws};

use crate::{classic, network, serving};

fn from_ranges(service: Service, count: usize) -> Service {
    Service {
        ranges: (0..count).map(|n| format!("10.9.{n}.0/24")).collect(),
        ..service
    }
}

#[test]
fn too_many_source_ranges_are_refused_with_the_numbers_before_any_write() {
    for (service, groups, numbers) in [
        (classic(), "true", "make 200 rules"),
        (network(), "true", "make 200 rules"),
        (network(), "false", "would hold 205 rules"),
    ] {
        let mut sim = Sim::with_nodes(2, &[("NLB_SECURITY_GROUPS", groups)]);
        assert!(
            sim.apply(&from_ranges(service, 100))
                .rest()
                .writes
                .is_empty()
        );
        sim.assert_service("web", Refused, &[numbers, "quota is 60"]);
    }
}

#[test]
fn an_edit_over_the_quota_keeps_the_working_rules_and_blocks_no_other_service() {
    let mut sim = serving(&network());
    assert!(
        sim.apply(&from_ranges(network(), 100).refused())
            .rest()
            .writes
            .is_empty()
    );
    sim.apply(&Service::network("other").port(80, 30081)).rest();
    sim.assert_service("other", Ready, &[]);
}

#[test]
fn an_nlb_with_a_group_refers_to_it_when_ranges_do_not_fit_the_nodes() {
    let mut sim = Sim::with_nodes(2, &[("NLB_SECURITY_GROUPS", "true")]);
    sim.apply(&from_ranges(network(), 29)).converge();
    assert_eq!(
        sim.added_rules("sg-nodes"),
        [format!("tcp 30080 {}", sim.network(&network()).groups[0])]
    );
}

#[test]
fn a_full_group_loses_its_dead_rules_first() {
    let mut sim = serving(&from_ranges(classic(), 30));
    let ranges = (0..30).map(|n| format!("10.8.{n}.0/24")).collect();
    let writes = sim
        .apply(&Service {
            ranges,
            ..classic()
        })
        .converge()
        .written();
    assert_eq!(
        writes,
        [
            "ec2:RevokeSecurityGroupIngress",
            "ec2:AuthorizeSecurityGroupIngress"
        ]
    );
}

#[test]
fn a_replacement_registers_first_unless_the_nlb_is_full() {
    let (register, deregister) = ("elbv2:RegisterTargets", "elbv2:DeregisterTargets");
    for (real, told, expected) in [
        (3, "3", [register, deregister]),
        (2, "2", [deregister, register]),
        (2, "3", [deregister, register]),
    ] {
        let mut sim = Sim::with_nodes(2, &[("QUOTA_NETWORK_TARGETS", told), ("POD_CIDRS", "")]);
        sim.tamper(|aws| aws.limits.network_targets = real)
            .apply(&network())
            .rest();
        sim.launch(aws::instance("i-3", 'c', "sg-nodes")).rest();
        // The old instance goes unannounced, so one look finds both changes.
        sim.tamper(|aws| aws.set_state(&"i-1".into(), InstanceState::Terminated));
        let writes = sim.register(&Node::new(3)).rest().written();
        assert_eq!(
            (writes, sim.members(&network().balancer())),
            (expected.to_vec(), vec!["i-2".into(), "i-3".into()])
        );
    }
}

#[test]
fn targets_over_the_quota_are_left_out_with_the_numbers() {
    let mut sim = Sim::with_nodes(3, &[("QUOTA_NETWORK_TARGETS", "4")]);
    sim.tamper(|aws| aws.limits.network_targets = 4)
        .apply(&network().port(443, 30443))
        .rest();
    sim.assert_service("web", Ready, &["left out 1 instances", "room for 2"]);
}

#[test]
fn an_instance_that_dies_after_the_read_fails_no_other_registration() {
    for service in [classic(), network()] {
        let mut sim = Sim::with_nodes(5, &[]);
        let before = sim.apply(&service).aws().shape();
        while sim.run_for(10).aws().shape() == before {} // Until the plan's first write.
        sim.tamper(|aws| aws.set_state(&"i-3".into(), InstanceState::Halted))
            .run_for(2500);
        sim.assert_service("web", Ready, &["would not register i-3"]);
        let usage = sim.rest();
        assert!(
            usage
                .calls
                .iter()
                .filter(|call| call.name.contains(":Register"))
                .count()
                > 1
        );
        assert_eq!(
            sim.members(&service.balancer()),
            ["i-1", "i-2", "i-4", "i-5"]
        );
        sim.assert_service("web", Ready, &["not running", "node-3"]);
    }
}
