//! Results say whether traffic flows, and why not.

use elbow_core::event::report::Kind;
use elbow_core::event::report::Outcome::Ready;
use elbow_core::model::health::{Flow, HealthSummary};
use elbow_sim::aws::by_hand;
use elbow_sim::{MINUTE, Sim};

use crate::{classic, network, serving};

fn after_a_sweep(sim: &mut Sim) -> HealthSummary {
    sim.run_for(10 * MINUTE).sweep().rest();
    sim.result(Kind::Service, "web").health.unwrap()
}

fn silence(sim: &mut Sim, instances: &[&str], port: u16) {
    sim.provision(|aws| aws.silent = instances.iter().map(|&id| (id.into(), port)).collect());
}

#[test]
fn a_listener_without_a_healthy_target_is_reported_and_so_is_its_recovery() {
    for service in [classic(), network()] {
        let mut sim = serving(&service);
        silence(&mut sim, &["i-1"], 30080);
        let health = after_a_sweep(&mut sim);
        assert_eq!(
            (health.state, health.healthy, health.registered),
            (Flow::Healthy, 1, 2)
        );

        silence(&mut sim, &["i-1", "i-2"], 30080);
        assert_eq!(after_a_sweep(&mut sim).state, Flow::Unknown);
        let health = after_a_sweep(&mut sim);
        assert_eq!(health.state, Flow::Unhealthy);
        assert!(
            health
                .message
                .contains("nothing answers the TCP check on port 30080"),
            "{health:?}"
        );
        sim.assert_service("web", Ready, &[]);
        let swept = sim.sweep().rest();
        assert!(swept.metrics["UnhealthyBalancers"] == 1 && swept.writes.is_empty());

        // Health is in no fingerprint.
        assert_eq!(sim.relist().rest().network_calls(), 0);
        silence(&mut sim, &[], 30080);
        assert_eq!(after_a_sweep(&mut sim).state, Flow::Healthy);
    }
}

#[test]
fn under_the_local_policy_only_the_loss_of_every_pod_is_ill_health() {
    let mut sim = serving(&network().local(32000));
    silence(&mut sim, &["i-1"], 32000);
    assert_eq!(after_a_sweep(&mut sim).state, Flow::Healthy);
    silence(&mut sim, &["i-1", "i-2"], 32000);
    after_a_sweep(&mut sim);
    assert!(
        after_a_sweep(&mut sim)
            .message
            .contains("no node has a ready pod")
    );
}

#[test]
fn a_rule_that_elbow_may_not_write_is_named_as_the_cause() {
    let mut sim = Sim::with_nodes(2, &[("DISABLE_SECURITY_GROUP_INGRESS", "true")]);
    sim.provision(|aws| by_hand(&mut aws.groups, "sg-nodes").ingress.clear())
        .apply(&classic())
        .rest();
    let health = after_a_sweep(&mut sim);
    assert!(
        health.state == Flow::Unhealthy && health.message.contains("no security group"),
        "{health:?}"
    );
}

#[test]
fn a_sweep_repairs_though_it_may_not_read_health() {
    let mut sim = serving(&classic());
    sim.weather().refusals = [("elb:DescribeInstanceHealth", "AccessDenied")].into();
    sim.tamper(|aws| {
        by_hand(&mut aws.classic, &classic().balancer())
            .members
            .clear()
    });
    assert_eq!(
        sim.sweep().rest().written(),
        ["elb:RegisterInstancesWithLoadBalancer"]
    );
}
