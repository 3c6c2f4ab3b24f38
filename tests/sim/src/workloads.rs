//! What `make bench` measures on the model, and the tests hold to their budgets. Times are simulated.

use std::collections::BTreeMap;

use elbow_core::base::{Millis, Port};
use elbow_core::cloud::action::Action;

use crate::aws::Limits;
use crate::cluster::{Node, Pod, Service};
use crate::{MINUTE, SECOND, Sim, Usage};

/// Every other one is an NLB.
fn service(number: usize) -> Service {
    let class = if number.is_multiple_of(2) {
        Service::classic
    } else {
        Service::network
    };
    class(&format!("web-{number}")).port(80, 30000 + Port::try_from(number).unwrap())
}

/// Nodes at rest, with quotas raised and 100 ms for each call to EC2 or ELB.
fn cluster(nodes: usize) -> Sim {
    const RAISED: usize = 2000;
    let raised = RAISED.to_string();
    let quotas = [
        "RULES_PER_GROUP",
        "ROUTES_PER_TABLE",
        "CLASSIC_INSTANCES",
        "NETWORK_TARGETS_PER_ZONE",
        "TARGETS_PER_GROUP",
    ]
    .map(|name| format!("QUOTA_{name}"));
    let mut sim = Sim::empty(
        0,
        &quotas
            .iter()
            .map(|name| (name.as_str(), raised.as_str()))
            .collect::<Vec<_>>(),
    );
    sim.unchecked();
    sim.weather().latency = 100..=100;
    sim.provision(|aws| {
        aws.limits = Limits {
            classic_balancers: RAISED,
            group_targets: RAISED,
            network_balancers: RAISED,
            classic_instances: RAISED,
            zone_targets: RAISED,
            rules: RAISED,
            routes: RAISED,
            ..aws.limits
        }
    });
    for number in 1..=nodes {
        sim.join(number);
    }
    sim.relist().rest();
    sim
}

fn create(sim: &mut Sim, services: impl Iterator<Item = usize>) -> &mut Sim {
    services.fold(sim, |sim, number| sim.apply(&service(number)))
}

fn busy_cluster(nodes: usize, services: usize) -> Sim {
    let mut sim = cluster(nodes);
    create(&mut sim, 0..services).relist().rest();
    sim
}

/// A Service's latest event comes again, and so does an older one, and a Node's.
pub fn duplicates() -> Usage {
    let mut sim = busy_cluster(3, 20);
    let backup = sim.cluster.etcd.clone();
    sim.edit("web-0", |web| web.port(443, 31000)).rest();
    for etcd in [sim.cluster.etcd.clone(), backup] {
        let ((service, version), (node, node_version)) =
            (&etcd.services["web-0"], &etcd.nodes["node-1"]);
        sim.publish_service("MODIFIED", service, *version);
        sim.publish_node("MODIFIED", node, *node_version);
    }
    sim.rest()
}

pub fn sweep_of_20() -> Usage {
    busy_cluster(3, 20).sweep().rest()
}

/// 100 Nodes join within a second, with 20 Services. Gives the most registration calls for one pool.
pub fn burst_of_100() -> (Usage, usize) {
    let mut sim = busy_cluster(3, 20);
    let nodes: Vec<_> = (4..104).map(Node::new).collect();
    for node in &nodes {
        sim.launch(crate::aws::instance(
            node.instance.as_str(),
            'a',
            "sg-nodes",
        ));
    }
    sim.rest();
    for node in &nodes {
        sim.register(node).run_for(SECOND / 100);
    }
    let (usage, mut calls) = (sim.rest(), BTreeMap::<_, usize>::new());
    assert!((0..20).all(|number| sim.members(&service(number).balancer()).len() == 103));
    for (_, action) in &usage.writes {
        if let Action::Register { pool, .. } = action {
            *calls.entry(pool.clone()).or_default() += 1;
        }
    }
    (usage, calls.into_values().max().unwrap())
}

/// 100 gated pods are replaced in waves of 25. Gives the writes to their target group.
pub fn rollout_of_100() -> usize {
    let pods =
        |numbers: std::ops::Range<u16>| Vec::from_iter(numbers.map(|number| Pod::new(number, 1)));
    let mut sim = Sim::with_nodes(1, &[("EXTERNAL_SERVICES", "true")]);
    sim.apply(&Service::external("web", "ip").port(80, 8080))
        .run_pods("web", &pods(0..100))
        .rest();
    sim.run_for(MINUTE)
        .roll_out("web", &pods(100..200), 25, true)
        .unwrap();
    sim.rest().writes.len()
}

pub struct Drain {
    /// From the notice to the last deregistration.
    pub took: Millis,
    /// The least that the rate limits allow.
    pub floor: Millis,
    pub dead_letters: usize,
    pub usage: Usage,
}

/// A Spot notice for a node in 200 load balancers, under AWS's rate limits, a second after `creations`
/// new Services.
pub fn spot_notice(creations: usize) -> Drain {
    let mut sim = busy_cluster(3, 200);
    sim.weather().rate_limits = true;
    let noticed = create(&mut sim, 200..200 + creations)
        .run_for(SECOND)
        .spot_notice("i-2")
        .now();
    let usage = sim.rest();
    for number in 0..200 + creations {
        assert_eq!(sim.members(&service(number).balancer()), ["i-1", "i-3"]);
    }
    let removals = usage
        .writes
        .iter()
        .filter(|(_, action)| matches!(action, Action::Deregister { .. }));
    let took = removals.map(|(time, _)| time - noticed).max().unwrap();
    // Each class has its own bucket, of 20 calls and then 4 a second. New targets draw on it too.
    let calls = Millis::try_from(100 + creations / 2).unwrap();
    Drain {
        took,
        floor: (calls - 20) * SECOND / 4,
        dead_letters: sim.dead_letters(),
        usage,
    }
}

/// What a cluster of this size does, one thing after another. `measure` runs each and may time it.
pub fn life(
    nodes: usize,
    services: usize,
    mut measure: impl FnMut(&'static str, &mut dyn FnMut() -> Usage),
) {
    let mut sim = cluster(nodes);
    measure("create every Service", &mut || {
        create(&mut sim, 0..services).rest()
    });
    // The first listing after a change reads more than the rest.
    sim.run_for(10 * MINUTE).relist().sweep().rest();
    sim.run_for(10 * MINUTE);
    measure("listing", &mut || sim.relist().rest());
    measure("sweep", &mut || sim.sweep().rest());
    measure("one Service is edited", &mut || {
        sim.edit("web-1", |web| web.port(443, 31000)).rest()
    });
    measure("one node joins", &mut || sim.join(nodes + 1).rest());
    measure("one node goes", &mut || {
        sim.terminate("i-1").delete_node(1).rest()
    });
}
