//! What `make bench` measures on the model, and the tests hold to their budgets. Times are simulated.

use std::collections::BTreeMap;
use std::fmt;

use elbow_core::base::ids::GroupId;
use elbow_core::base::{Millis, Port};
use elbow_core::cloud::action::Action;
use elbow_core::cloud::classic;
use elbow_core::cloud::ec2::InstanceState;
use elbow_core::cloud::network::Change;
use elbow_core::cloud::rules::{Direction, Rule};
use elbow_core::cloud::target::BackendPool;
use elbow_core::event::{INSTANCE_STATE, SPOT_WARNING};
use serde_json::json;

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
    const RAISED: usize = 6000;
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

/// How long each kind of change by hand takes from its event to the write that repairs it.
pub fn repairs() -> Vec<(&'static str, Millis)> {
    let mut sim = busy_cluster(3, 20);
    let aws = sim.aws().clone();
    let (classic, network) = (sim.classic(&service(0)), sim.network(&service(1)));
    let revocation = |group: &GroupId, is_chosen: &dyn Fn(&Rule) -> bool| {
        let mut rules = aws.groups[group].ingress.clone();
        rules.retain(|rule, _| is_chosen(rule));
        Action::Revoke {
            group: group.clone(),
            direction: Direction::Ingress,
            rules,
        }
    };
    let (listener, table) = (&network.listeners[0], aws.tables.keys().next().unwrap());

    let damages = [
        (
            "a load balancer's rule",
            revocation(&classic.groups[0], &|_| true),
        ),
        (
            "a node rule",
            revocation(&"sg-nodes".into(), &|rule| {
                rule.source_group() == network.groups.first()
            }),
        ),
        (
            "a listener",
            Action::Network(Change::DeleteListener {
                listener: listener.arn.clone(),
                port: 80,
            }),
        ),
        (
            "a target",
            Action::Deregister {
                pool: BackendPool::Classic(classic.name.clone()),
                instances: ["i-1".into()].into(),
            },
        ),
        (
            "a route",
            Action::DeleteRoute {
                table: table.clone(),
                destination: Node::new(1).pod_cidrs[0].parse().unwrap(),
            },
        ),
    ];
    let took = |(what, action)| {
        let called_at = sim.run_for(MINUTE).call_as("console", &action).now();
        (what, sim.rest().writes[0].0 - called_at)
    };
    damages.into_iter().map(took).collect()
}

/// With this many target groups, all the targets of one begin to fail. Gives the worst time from then to the
/// figure that raises the alarm, and what the last quiet watch before that has used.
pub fn outage(target_groups: usize) -> (Millis, Usage) {
    let mut sim = busy_cluster(3, target_groups);
    sim.run_for(MINUTE).sweep().rest();
    sim.weather().rate_limits = true;
    let quiet = sim.run_for(MINUTE).watch().rest();

    // The first in line has had its turn, and only just.
    let began = sim.now() - MINUTE / 4;
    let first = (0..target_groups)
        .min_by_key(|&number| service(number).uid)
        .unwrap();
    let port = service(first).ports[0].2;
    sim.provision(|aws| aws.silent = ["i-1", "i-2", "i-3"].map(|id| (id.into(), port)).into());
    for minute in 1..60 {
        let wait = began + minute * MINUTE - sim.now();
        let usage = sim.run_for(wait).watch().rest();
        if usage.metrics["UnhealthyBalancers"] > 0 {
            return (minute * MINUTE + usage.longest, quiet);
        }
    }
    panic!("the outage is never reported")
}

pub struct Drain {
    /// From the notice to the last deregistration.
    pub took: Millis,
    /// The least that the rate limits allow for the 200.
    pub floor: Millis,

    pub usage: Usage,
}

/// A Spot notice for a node in 200 load balancers, under AWS's rate limits, a second after `creations`
/// new Services.
pub fn spot_notice(creations: usize) -> Drain {
    drain_beside(creations, |sim| sim)
}

pub fn spot_notice_during_a_sweep() -> Drain {
    drain_beside(0, Sim::sweep)
}

fn drain_beside(creations: usize, other_work: fn(&mut Sim) -> &mut Sim) -> Drain {
    let mut sim = busy_cluster(3, 200);
    sim.weather().rate_limits = true;
    let noticed = create(other_work(&mut sim), 200..200 + creations)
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
    // Each class has its own bucket, of 20 calls and then 4 a second.
    Drain {
        took,
        floor: (100 - 20) * SECOND / 4,
        usage,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub nodes: usize,
    pub services: usize,
    /// Of those Nodes, the ones whose instances are stopped.
    pub unrouted: usize,
    /// More Services, each with a wrong annotation.
    pub refused: usize,
}

impl Size {
    pub const fn sound(nodes: usize, services: usize) -> Self {
        Self {
            nodes,
            services,
            unrouted: 0,
            refused: 0,
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} Nodes, {} Services", self.nodes, self.services)?;
        if self.unrouted + self.refused > 0 {
            write!(f, ", {} unrouted, {} refused", self.unrouted, self.refused)?;
        }
        Ok(())
    }
}

/// What a cluster of this size does, one thing after another, ten minutes apart.
pub fn life(size: Size, mut measure: impl FnMut(&'static str, Usage)) {
    let mut sim = cluster(size.nodes);
    for number in (1..=size.unrouted).map(|nth| nth * size.nodes / size.unrouted) {
        sim.set_state(&format!("i-{number}"), InstanceState::Halted);
    }
    for number in size.services..size.services + size.refused {
        sim.apply(&service(number).with("interal", "true").refused());
    }
    sim.rest();
    let mut step = |name, play: &dyn Fn(&mut Sim) -> &mut Sim| {
        // Clusters of all sizes meet the same delays, and so have their events batched alike.
        sim.reseed(0);
        let usage = play(sim.run_for(10 * MINUTE)).rest();
        measure(name, usage);
    };
    step("create every Service", &|sim| create(sim, 0..size.services));
    step("the first sweep after that", &|sim| sim.digest().sweep());
    step("a full listing", &Sim::relist);
    step("a listing", &|sim| {
        let mut trial = sim.clone();
        trial.digest().rest();
        assert!(trial.is_digest_enough());
        sim.digest()
    });
    step("a sweep", &Sim::sweep);
    step("a watch", &Sim::watch);
    step("a heartbeat", &Sim::heartbeat);
    step("a stranger changes its load balancer", &|sim| {
        let change = classic::Change::DeleteListeners(vec![1]);
        let action = Action::Classic {
            name: "theirs".into(),
            change,
        };
        sim.state().log_call("stranger", &action);
        sim
    });
    step("one Service is edited", &|sim| {
        sim.edit("web-1", |web| web.port(443, 31000))
    });
    step("one node joins", &|sim| sim.join(size.nodes + 1));
    step("one node goes", &|sim| sim.terminate("i-1").delete_node(1));
    step("a stranger's instance lives and dies", &|sim| {
        let about = |state| json!({"instance-id": "i-vpn", "state": state});
        for (topic, state) in [
            (INSTANCE_STATE, "pending"),
            (INSTANCE_STATE, "running"),
            (SPOT_WARNING, ""),
            (INSTANCE_STATE, "shutting-down"),
            (INSTANCE_STATE, "terminated"),
        ] {
            sim.run_for(MINUTE).publish(topic, &about(state));
        }
        sim
    });
}

/// The same for 20 Services that have 50 pods each as targets.
pub fn life_of_pods(mut measure: impl FnMut(&'static str, Usage)) {
    let pods = |numbers: std::ops::Range<u16>| {
        Vec::from_iter(numbers.map(|number| Pod::new(number, 1 + usize::from(number % 3))))
    };
    let mut sim = Sim::with_nodes(3, &[("EXTERNAL_SERVICES", "true")]);
    sim.unchecked();
    sim.weather().latency = 100..=100;
    for number in 0..20 {
        let name = format!("web-{number}");
        sim.apply(&Service::external(&name, "ip").port(80, 8080))
            .run_pods(&name, &pods(number * 50..number * 50 + 50));
    }
    sim.rest();
    sim.run_for(10 * MINUTE).relist().sweep().rest();
    measure("a listing", sim.run_for(10 * MINUTE).digest().rest());
    measure("a sweep", sim.sweep().rest());
    let replaced = [pods(1..50), pods(1000..1001)].concat();
    measure(
        "one pod is replaced",
        sim.run_pods("web-0", &replaced).rest(),
    );
}
