use elbow_core::cloud::ec2::{InstanceState, Route};
use elbow_core::event::report::Kind;
use elbow_core::event::{INSTANCE_STATE, SPOT_WARNING};
use elbow_sim::cluster::{Api, Node, Service};
use elbow_sim::{SECOND, Sim};
use serde_json::json;

use crate::{classic, network, serving};

fn hooked() -> Sim {
    let mut sim = Sim::with_nodes(
        2,
        &[
            ("LIFECYCLE_HOOK", "drain"),
            ("DRAIN_DEADLINE_SECONDS", "200"),
        ],
    );
    sim.apply(&network().with(
        "target-group-attributes",
        "deregistration_delay.timeout_seconds=60",
    ))
    .rest();
    sim
}

#[test]
fn a_notice_takes_the_instance_out_at_once_and_nothing_puts_it_back() {
    let (mut sim, other) = (
        serving(&classic()),
        Service::network("other").port(80, 30081),
    );
    sim.spot_notice("i-1").run_for(SECOND);
    assert_eq!(sim.members(&classic().balancer()), ["i-2"]);
    sim.relist().sweep().join(3).apply(&other).converge();
    for service in [classic(), other] {
        assert_eq!(sim.members(&service.balancer()), ["i-2", "i-3"]);
    }
    let route =
        sim.aws().tables[&"rtb-public".into()].routes[&"100.96.1.0/24".parse().unwrap()].clone();
    assert_eq!(route, Route::Instance("i-1".into()));
}

#[test]
fn a_draining_instance_keeps_its_node_rules_until_it_is_gone() {
    let mut sim = serving(&classic());
    sim.join_in(3, "sg-spare-nodes").rest();
    sim.spot_notice("i-3").rest();
    assert_eq!(sim.added_rules("sg-spare-nodes").len(), 1);
    sim.terminate("i-3").converge();
    assert!(sim.added_rules("sg-spare-nodes").is_empty());
}

#[test]
fn an_instance_that_starts_again_after_its_notice_is_a_target_again() {
    let mut sim = serving(&classic());
    sim.lifecycle_action("i-1", "warm-pool")
        .set_state("i-1", InstanceState::Halted)
        .rest();
    sim.set_state("i-1", InstanceState::Running).converge();
    assert_eq!(sim.members(&classic().balancer()), ["i-1", "i-2"]);
}

#[test]
fn a_termination_handlers_taint_takes_a_node_out() {
    let mut sim = serving(&network());
    sim.register(&Node {
        leaving: true,
        ..Node::new(1)
    })
    .converge();
    assert_eq!(sim.members(&network().balancer()), ["i-2"]);
}

#[test]
fn its_own_hook_is_completed_once_connections_have_had_their_time() {
    let mut sim = hooked();
    // The delay is 60 seconds, but a network load balancer sends new connections for longer.
    sim.lifecycle_action("i-1", "drain").run_for(179 * SECOND);
    assert_eq!(
        (
            sim.members(&network().balancer()),
            sim.aws().completed_hooks.len()
        ),
        (vec!["i-2".into()], 0)
    );
    assert_eq!(
        sim.run_for(5 * SECOND).aws().completed_hooks,
        [("drain".into(), "i-1".into())]
    );
}

#[test]
fn the_hook_is_completed_at_the_deadline_even_if_deregistering_fails() {
    let mut sim = hooked();
    sim.weather()
        .refusals
        .insert("elbv2:DeregisterTargets", "AccessDenied");
    assert!(
        sim.lifecycle_action("i-1", "drain")
            .run_for(199 * SECOND)
            .aws()
            .completed_hooks
            .is_empty()
    );
    assert_eq!(sim.run_for(10 * SECOND).aws().completed_hooks.len(), 1);
}

#[test]
fn no_other_hook_and_no_strangers_is_completed() {
    let mut sim = hooked();
    sim.lifecycle_action("i-1", "backup")
        .lifecycle_action("i-vpn", "drain")
        .rest();
    assert_eq!(
        (
            sim.members(&network().balancer()),
            sim.aws().completed_hooks.len()
        ),
        (vec!["i-2".into()], 0)
    );
}

#[test]
fn an_event_about_another_instance_costs_at_most_one_describe() {
    let mut sim = serving(&classic());
    sim.apply_api(&Api::new("Network")).rest();
    for (topic, state) in [
        (INSTANCE_STATE, "running"),
        (INSTANCE_STATE, "terminated"),
        (SPOT_WARNING, ""),
    ] {
        sim.publish(topic, &json!({"instance-id": "i-vpn", "state": state}));
        assert!(sim.rest().network_calls() <= 1, "{topic:?} {state}");
    }
}

#[test]
fn the_sweep_makes_up_for_an_ec2_event_that_never_came() {
    let mut sim = serving(&classic());
    sim.weather().dropped = 1.0;
    sim.terminate("i-1").weather().dropped = 0.0;
    sim.sweep().converge();
    assert_eq!(sim.members(&classic().balancer()), ["i-2"]);
}

#[test]
fn a_sweep_gives_way_to_a_drain_and_spoils_no_result() {
    let mut sim = serving(&classic());
    sim.weather().refusals = [("elb:DeregisterInstancesFromLoadBalancer", "Throttling")].into();
    sim.spot_notice("i-1").run_for(SECOND);
    let checked = sim.result(Kind::Service, "web");
    sim.sweep().run_for(4 * SECOND);
    assert_eq!(sim.result(Kind::Service, "web"), checked);
    sim.weather().refusals.clear();
    sim.converge();
    assert_eq!(sim.members(&classic().balancer()), ["i-2"]);
}
