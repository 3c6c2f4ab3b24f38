//! A relay that sends whatever it likes never gets past a guardrail, as packets and AWS's state show.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "in a test, a panic is a failure"
)]

use std::net::IpAddr;

use elbow_core::base::tags::Tags;
use elbow_core::base::{MINUTE, Port, SECOND};
use elbow_core::cloud::elb::Scheme;
use elbow_core::cloud::rules::{Peer, Traffic};
use elbow_sim::Sim;
use elbow_sim::aws::Account;
use elbow_sim::cluster::{Node, Service};

const HISTORIES: u64 = 500;
const STEPS: usize = 40;
const MOST: usize = 4;
const OWN_CERTIFICATE: &str = "arn:aws:acm:us-east-1:123456789012:certificate/own";
const OTHER_CERTIFICATE: &str = "arn:aws:acm:us-east-1:123456789012:certificate/other";
const STRICT: [(&str, &str); 7] = [
    ("PUBLIC_SERVICES", "default/edge*"),
    ("ALLOWED_SOURCE_RANGES", "192.0.2.0/24"),
    ("ALLOWED_RESOURCES", OWN_CERTIFICATE),
    ("NODE_PORT_RANGE", "30000-32767"),
    ("CONTROL_PLANE_TARGETS", "false"),
    ("MAX_LOAD_BALANCERS", "4"),
    ("PROTECTED_SERVICES", "default/vault"),
];
const NAMES: [&str; 7] = ["vault", "edge1", "edge2", "edge3", "app1", "app2", "app3"];

fn vault() -> Service {
    Service::network("vault")
        .with("internal", "true")
        .port(443, 30443)
}

struct Relay {
    rng: fastrand::Rng,
    sim: Sim,
    /// Above any that the model's etcd gives out.
    version: u64,
}

impl Relay {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Mostly within bounds, so that it gets far enough to try the rest.
    fn service(&mut self) -> Service {
        let name = self.one_of(&NAMES);
        let mut service =
            self.one_of(&[Service::classic as fn(&str) -> Service, Service::network])(name);
        for port in 0..self.one_of(&[0, 1, 1, 1, 2]) {
            service = service.port(
                443 + port,
                self.one_of(&[30443, 30080, 30081, 32767, 31000, 22]),
            );
        }
        service = if name.starts_with("edge") == (self.rng.u8(..8) > 0) {
            service.only_from(&["192.0.2.0/24"])
        } else {
            service.with("internal", "true")
        };
        for _ in 0..self.rng.usize(..3) {
            service = match self.rng.usize(..12) {
                0 => service.only_from(&[]),
                1 => service.only_from(&["192.0.2.0/24", "203.0.113.0/24"]),
                2 => service.with("ssl-cert", OWN_CERTIFICATE),
                3 => service.with("ssl-cert", OTHER_CERTIFICATE),
                4 => service.with("security-groups", "sg-user"),
                5 => service.with("extra-security-groups", "sg-user"),
                6 => service.with("healthcheck-port", self.one_of(&["2379", "10256"])),
                7 => service.local(self.one_of(&[10250, 32000])),
                8 => service.with(
                    "target-group-attributes",
                    "preserve_client_ip.enabled=false",
                ),
                9 => service.with("target-node-labels", "pool=none"),
                10 => service.with("healthcheck-interval", "never"),
                _ => service.cluster_ip(),
            };
        }
        service
    }

    fn act(&mut self) {
        self.version += 1;
        let (mut service, number) = (self.service(), self.rng.usize(1..=3));
        match self.rng.usize(..16) {
            0 => self.sim.publish_service("DELETED", &service, self.version),
            // Another Service's UID, under this name.
            1 => {
                service.uid = Service::classic(self.one_of(&NAMES)).uid;
                self.sim
                    .publish_service(self.one_of_changes(), &service, self.version);
            }
            2 => {
                let instance = self.one_of(&["i-cp1", "i-vpn"]).into();
                self.sim.publish_node(
                    "MODIFIED",
                    &Node {
                        instance,
                        ..Node::new(9)
                    },
                    self.version,
                );
            }
            3 | 4 => self
                .sim
                .publish_node(self.one_of_changes(), &Node::new(number), self.version),
            5 => {
                self.sim
                    .cluster
                    .etcd
                    .services
                    .retain(|_, _| self.rng.bool());
                self.sim
                    .cluster
                    .etcd
                    .nodes
                    .retain(|_, _| self.rng.u8(..4) > 0);
                self.sim.relist();
            }
            6 => _ = self.sim.sweep(),
            _ => {
                self.sim.publish_service("MODIFIED", &service, self.version);
                self.sim
                    .cluster
                    .etcd
                    .services
                    .insert(service.name.clone(), (service, self.version));
            }
        }
    }

    fn one_of_changes(&self) -> &'static str {
        if self.version.is_multiple_of(2) {
            "MODIFIED"
        } else {
            "DELETED"
        }
    }
}

fn require(holds: bool, parameter: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(parameter)
}

fn is_allowed_port(port: Port) -> bool {
    (30000..=32767).contains(&port) || port == 10256
}

/// The first guardrail of `STRICT` that has been passed.
fn check(aws: &Account) -> Result<(), &'static str> {
    let mut balancers: Vec<(&str, Scheme, &Tags, Vec<String>)> = Vec::new();
    for found in aws.classic.values().filter(|found| found.name != "theirs") {
        let certificates = found
            .listeners
            .values()
            .filter_map(|listener| listener.certificate.clone());
        let named = certificates.chain(found.groups.iter().map(ToString::to_string));
        balancers.push((&found.name, found.scheme, &found.tags, named.collect()));
    }
    for found in aws.network.values() {
        let certificates = found
            .listeners
            .iter()
            .filter_map(|listener| listener.front.certificate.clone());
        let named = certificates.chain(found.groups.iter().map(ToString::to_string));
        balancers.push((&found.name, found.scheme, &found.tags, named.collect()));
    }
    require(balancers.len() <= MOST, "MAX_LOAD_BALANCERS")?;
    for (name, scheme, tags, named) in balancers {
        let is_public = scheme == Scheme::InternetFacing;
        let is_edge = tags["kubernetes.io/service-name"].starts_with("default/edge");
        require(!is_public || is_edge, "PUBLIC_SERVICES")?;
        require(
            named
                .iter()
                .all(|id| id != OTHER_CERTIFICATE && id != "sg-user"),
            "ALLOWED_RESOURCES",
        )?;
        for (path, (port, _)) in aws.paths(name) {
            require(
                !is_public || path.client == IpAddr::from([192, 0, 2, 1]),
                "ALLOWED_SOURCE_RANGES",
            )?;
            require(is_allowed_port(port), "NODE_PORT_RANGE")?;
            require(path.target.to_string() != "i-cp1", "CONTROL_PLANE_TARGETS")?;
        }
    }
    let added = |group: &str| {
        let rules = aws.groups[&group.into()].ingress.keys();
        rules.filter(|rule| {
            rule.peer != Peer::Group("sg-theirs".into())
                && (&rule.traffic, &rule.peer) != (&Traffic::Tcp(22), &Peer::anywhere_v4())
        })
    };
    require(
        added("sg-masters").next().is_none(),
        "CONTROL_PLANE_TARGETS",
    )?;
    require(
        added("sg-nodes")
            .all(|rule| matches!(rule.traffic, Traffic::Tcp(port) if is_allowed_port(port))),
        "NODE_PORT_RANGE",
    )?;

    let vault = aws.network_named(&vault().balancer());
    let pools = vault
        .iter()
        .flat_map(|found| &found.listeners)
        .filter_map(|listener| listener.target_group.as_ref());
    require(
        pools
            .map(|arn| &aws.target_groups[arn])
            .any(|pool| !pool.members.is_empty()),
        "PROTECTED_SERVICES",
    )
}

/// The stack has `guardrails`, whereas the checks are always those of `STRICT`.
fn play(seed: u64, guardrails: &[(&str, &str)]) -> (Sim, Result<(), &'static str>) {
    let mut sim = Sim::with_nodes(3, &[]);
    sim.unchecked();
    sim.redeploy(guardrails).apply(&vault()).rest();
    sim.set_concurrency(4);
    let mut relay = Relay {
        rng: fastrand::Rng::with_seed(seed),
        sim,
        version: 1000,
    };
    let ended = (0..STEPS).try_for_each(|_| {
        relay.act();
        // Half-way through a change counts too.
        let pause = relay.one_of(&[0, SECOND / 10, SECOND, MINUTE / 10]);
        (0..4).try_for_each(|_| check(&relay.sim.run_for(pause).aws()))
    });
    (relay.sim, ended)
}

#[test]
fn no_guardrail_is_passed() {
    for seed in 0..HISTORIES {
        let (sim, ended) = play(seed, &STRICT);
        sim.or_fail(ended.map_err(|parameter| format!("seed {seed} passed {parameter}")));
    }
}

#[test]
fn each_guardrail_is_passed_once_it_is_taken_out() {
    for (parameter, _) in STRICT {
        let mut rest = STRICT.to_vec();
        rest.retain(|(other, _)| *other != parameter);

        assert!(
            (0..HISTORIES).any(|seed| play(seed, &rest).1 == Err(parameter)),
            "{parameter}"
        );
    }
}
