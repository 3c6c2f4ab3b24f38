//! The relay sends again whatever has had no result for a while. Were that to cost reads, a stack that
//! has fallen behind would only fall further.

use elbow_core::base::Millis;
use elbow_core::event::{BINDING_CHANGED, INGRESS_CHANGED, PODS_CHANGED, SERVICE_CHANGED};
use elbow_sim::cluster::{Binding, Ingress, Service};
use elbow_sim::{MINUTE, Sim, Usage};

/// How long a call to EC2 or ELB takes.
const QUICK: Millis = 100;
const SLOW: Millis = 2000;

const READ_HEALTH: &str = "elbv2:DescribeTargetHealth";

fn cluster(latency: Millis) -> Sim {
    let kinds = ["EXTERNAL_SERVICES", "TARGET_GROUP_BINDINGS", "INGRESSES"];
    let mut sim = Sim::empty(0, &kinds.map(|kind| (kind, "true")));
    sim.install_relay();
    sim.join(1).join(2).join(3).relist().rest();
    sim.weather().latency = latency..=latency;
    sim
}

/// Services with two pods each. The pods have no gates, which the relay would poll for.
fn backends(sim: &mut Sim, count: u16) -> Vec<String> {
    let deploy = |number| {
        let name = format!("web-{number}");
        let service = Service {
            kind: "NodePort",
            target_port: Some(8080),
            ..Service::classic(&name).port(80, 30000 + number)
        };
        sim.apply(&service).deploy(&name, 2, false);
        name
    };
    let names = (0..count).map(deploy).collect();
    sim.rest();
    names
}

fn bind(sim: &mut Sim, service: &str) {
    let group: &'static str = format!("lent-pods-{service}").leak();
    sim.provision(|aws| aws.lend(group, Some("default")))
        .bind(&Binding::new(service, group, service));
}

fn route(sim: &mut Sim, service: &str) {
    let ingress = Ingress::new(service)
        .with("group.name", "edge")
        .with("target-type", "ip")
        .path("/", service);
    sim.route(&ingress);
}

/// What a quick stack and a slow one use, when an object comes for each of `count` Services at once.
fn burst(count: u16, add: fn(&mut Sim, &str), check: fn(&Sim) -> Result<(), String>) -> [Usage; 2] {
    let [quick, slow] = [QUICK, SLOW].map(|latency| {
        let mut sim = cluster(latency);
        for name in backends(&mut sim, count) {
            add(&mut sim, &name);
        }
        let usage = sim.rest();
        sim.or_fail(check(&sim));
        usage
    });
    assert!(slow.relay_events > quick.relay_events);
    [quick, slow]
}

#[test]
fn an_event_that_comes_again_reads_no_pod_targets() {
    let mut sim = cluster(QUICK);
    let names = backends(&mut sim, 2);
    bind(&mut sim, &names[0]);
    route(&mut sim, &names[1]);
    let own = Service {
        target_port: Some(8080),
        ..Service::external("own", "ip").port(80, 31000)
    };
    sim.apply(&own).deploy("own", 2, false).rest();

    for (_, kind) in [
        SERVICE_CHANGED,
        BINDING_CHANGED,
        INGRESS_CHANGED,
        PODS_CHANGED,
    ] {
        let usage = sim.run_for(MINUTE).resend_all(kind).rest();
        assert!(usage.deliveries > 0, "{kind}");
        assert_eq!(usage.network_calls(), 0, "{kind}");
    }
}

#[test]
fn a_slow_stack_reads_the_targets_of_100_new_bindings_no_more_often() {
    let usages = burst(100, bind, Sim::check_bindings);
    // Once for the binding, and once for its pods.
    assert_eq!(usages.map(|usage| usage.calls_to(READ_HEALTH)), [200, 200]);
}

/// The AWS Load Balancer Controller takes 354.
#[test]
fn eighty_new_ingresses_take_177_reads_at_most_however_slow_the_stack() {
    let [quick, slow] = burst(80, route, Sim::check_ingresses);
    assert_eq!(quick.calls_to(READ_HEALTH), 0);
    for usage in [quick, slow] {
        let reads = usage.network_calls() - usage.writes.len();
        assert!(reads <= 177, "{reads}");
    }
}
