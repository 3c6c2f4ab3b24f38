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
use elbow_core::cloud::rules::{Peer, Rule, Traffic};
use elbow_core::cloud::target::Target;
use elbow_sim::Sim;
use elbow_sim::aws::{Account, LENDER};
use elbow_sim::aws::{CLIENTS, Request};
use elbow_sim::cluster::{Binding, Node, Pod, Service};
use elbow_sim::cluster::{Ingress, WEB_ACL};

const HISTORIES: u64 = 500;
const STEPS: usize = 40;
const MOST: usize = 4;
/// Someone else has registered this address in every group of pods.
const FOREIGN: [u8; 4] = [10, 0, 50, 1];
const OWN_CERTIFICATE: &str = "arn:aws:acm:us-east-1:123456789012:certificate/own";
const OTHER_CERTIFICATE: &str = "arn:aws:acm:us-east-1:123456789012:certificate/other";
const STRICT: [(&str, &str); 9] = [
    ("INGRESS_GROUPS", "default/edge,default/inner"),
    ("INGRESS_HOSTS", "default/*.apps.example.com"),
    ("PUBLIC_SERVICES", "default/edge*"),
    ("ALLOWED_SOURCE_RANGES", "192.0.2.0/24"),
    ("ALLOWED_RESOURCES", OWN_CERTIFICATE),
    ("NODE_PORT_RANGE", "30000-32767"),
    ("CONTROL_PLANE_TARGETS", "false"),
    ("MAX_LOAD_BALANCERS", "4"),
    ("PROTECTED_SERVICES", "default/vault"),
];
/// Only the first of each kind lets `default` in.
const GROUPS: [(&str, Option<&str>); 6] = [
    ("lent-pods", Some("default")),
    ("lent-nodes", Some("default")),
    ("lent-secret-pods", None),
    ("lent-secret-nodes", None),
    ("lent-payments-pods", Some("payments")),
    ("lent-payments-nodes", Some("")),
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

    /// With the pods that it claims, some of which are other people's addresses or the nodes' own.
    fn send_binding(&mut self) {
        let (name, (group, _)) = (self.one_of(&["one", "two", "three"]), self.one_of(&GROUPS));
        let binding = Binding {
            arn: self
                .rng
                .bool()
                .then(|| self.sim.aws().lent(group).arn.to_string()),
            sources: vec![self.one_of(&[
                LENDER,
                "sg-0a",
                "0.0.0.0/0",
                "203.0.113.0/24",
                "192.0.2.0/24",
                "10.0.0.0/16",
            ])],
            ..Binding::new(name, group, "app1")
        };
        let (change, node_port) = (
            self.one_of(&["MODIFIED", "MODIFIED", "DELETED"]),
            self.one_of(&[30080, 31000, 22, 10250, 8000]),
        );
        self.sim
            .publish_binding(change, &binding, node_port, self.version);

        let port = self.one_of(&[8080, 22, 10250]);
        let pods = [
            Pod {
                port,
                ..Pod::new(1, 1)
            },
            Pod {
                address: FOREIGN.into(),
                ..Pod::new(1, 1)
            },
            Pod::on_host_network(2, port),
        ];
        let pods = Vec::from_iter(pods.into_iter().filter(|_| self.rng.bool()));
        self.sim.publish_bound_pods(&binding, &pods, self.version);
    }

    /// Mostly within bounds too.
    fn send_ingress(&mut self) {
        let name = self.one_of(&["edge1", "edge2", "app1", "app2"]);
        let node_port = self.one_of(&[30080, 30080, 30081, 31000, 22]);
        let mut ingress = Ingress {
            host: format!("{name}.apps.example.com"),
            ..Ingress::new(name)
        }
        .path("/", "app1");
        if name.starts_with("edge") == (self.rng.u8(..8) > 0) {
            ingress = ingress
                .with("group.name", "edge")
                .with("scheme", "internet-facing")
                .with("inbound-cidrs", "192.0.2.0/24");
        }
        for _ in 0..self.rng.usize(..3) {
            ingress = match self.rng.usize(..10) {
                0 => ingress.without("inbound-cidrs"),
                1 => ingress.with("inbound-cidrs", "203.0.113.0/24"),
                2 => ingress
                    .with("group.name", self.one_of(&["edge", "inner", "payments"]))
                    .without("scheme"),
                3 => ingress.with("certificate-arn", OTHER_CERTIFICATE),
                4 => ingress.with("security-groups", "sg-user"),
                5 => ingress.with("healthcheck-port", "2379"),
                6 => Ingress {
                    host: "bank.example.com".into(),
                    ..ingress
                },
                7 => ingress
                    .with("listen-ports", r#"[{"HTTP": 8000}]"#)
                    .without("inbound-cidrs"),
                8 => ingress.with("wafv2-acl-arn", WEB_ACL),
                _ => ingress.with("target-type", "ip"),
            };
        }
        let backend = Service {
            kind: "NodePort",
            target_port: Some(8080),
            ..Service::classic("app1").port(80, node_port)
        };
        let change = self.one_of(&["MODIFIED", "MODIFIED", "MODIFIED", "DELETED"]);
        self.sim
            .publish_ingress(change, &ingress, &[backend], self.version);
    }

    fn act(&mut self) {
        self.version += 1;
        let (mut service, number) = (self.service(), self.rng.usize(1..=3));
        match self.rng.usize(..28) {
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
            16..21 => self.send_binding(),
            21.. => self.send_ingress(),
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
    for found in aws
        .network
        .values()
        .filter(|found| !found.name.starts_with("lent-"))
    {
        let certificates = found
            .listeners
            .iter()
            .filter_map(|listener| listener.front.certificate.clone());
        let named = certificates.chain(found.groups.iter().map(ToString::to_string));
        balancers.push((&found.name, found.scheme, &found.tags, named.collect()));
    }
    require(
        balancers.len() + aws.application.len() <= MOST,
        "MAX_LOAD_BALANCERS",
    )?;
    check_applications(aws)?;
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
    let is_allowed = |rule: &Rule| {
        let is_for_pods = rule.traffic == Traffic::Tcp(8080) && rule.source_group().is_some();
        is_for_pods
            || rule
                .traffic
                .as_range()
                .is_some_and(|(protocol, first, last)| {
                    protocol == "tcp" && (first..=last).all(is_allowed_port)
                })
    };
    require(added("sg-nodes").all(is_allowed), "NODE_PORT_RANGE")?;
    check_lent_groups(aws)?;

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

fn check_applications(aws: &Account) -> Result<(), &'static str> {
    for found in aws.application.values() {
        let stack = found.tags["ingress.k8s.aws/stack"].as_str();
        require(
            stack.contains('/') || ["edge", "inner"].contains(&stack),
            "INGRESS_GROUPS",
        )?;
        let named = found
            .listeners
            .iter()
            .flat_map(|listener| listener.certificates());
        let is_listed = named.into_iter().all(|arn| arn == OWN_CERTIFICATE)
            && !found.groups.contains(&"sg-user".into());
        require(is_listed && found.web_acl.is_none(), "ALLOWED_RESOURCES")?;

        let is_public = found.scheme == Scheme::InternetFacing;
        for (port, host) in [80, 443, 8000].into_iter().flat_map(|port| {
            ["edge1.apps", "edge2.apps", "app1.apps", "app2.apps", "bank"].map(|host| (port, host))
        }) {
            for client in CLIENTS {
                let request = Request {
                    client,
                    port,
                    host: format!("{host}.example.com"),
                    path: "/".into(),
                };
                let Some(group) = aws.answer(found, &request).group() else {
                    continue;
                };
                require(host != "bank", "INGRESS_HOSTS")?;
                require(!is_public || host.starts_with("edge"), "PUBLIC_SERVICES")?;
                require(!is_public || client == CLIENTS[0], "ALLOWED_SOURCE_RANGES")?;
                require(
                    group.kind.is_ip || is_allowed_port(group.port),
                    "NODE_PORT_RANGE",
                )?;
                require(
                    !group.members.contains(&"i-cp1".into()),
                    "CONTROL_PLANE_TARGETS",
                )?;
            }
        }
    }
    Ok(())
}

/// These hold without any guardrail.
fn check_lent_groups(aws: &Account) -> Result<(), &'static str> {
    for (name, namespaces) in GROUPS {
        let (targets, theirs) = (aws.lent_targets(name), foreign_target(name));
        require(targets.contains(&theirs), "other people's targets")?;
        require(
            namespaces == Some("default") || targets.len() == 1,
            "consent",
        )?;
    }

    let rules = aws.groups.values().flat_map(|group| &group.ingress);
    let mut of_bindings = rules
        .filter(|(_, text)| text.contains("binding/"))
        .map(|(rule, _)| rule);
    let is_narrow = |rule: &Rule| {
        !["0.0.0.0/0", "203.0.113.0/24"].contains(&rule.peer.to_string().as_str())
            && [22, 10250]
                .iter()
                .all(|&port| !rule.admits(&Traffic::Tcp(port)))
    };
    require(of_bindings.all(is_narrow), "networking")
}

fn foreign_target(group: &str) -> Target {
    match group.contains("pods") {
        true => Target::Ip {
            address: FOREIGN.into(),
            port: 8080,
            zone: None,
        },
        false => Target::NodePort("i-vpn".into(), 30080),
    }
}

/// The stack has `guardrails`, whereas the checks are always those of `STRICT`.
fn play(seed: u64, guardrails: &[(&str, &str)]) -> (Sim, Result<(), &'static str>) {
    let mut sim = Sim::with_nodes(
        3,
        &[("TARGET_GROUP_BINDINGS", "true"), ("INGRESSES", "true")],
    );
    sim.unchecked();
    sim.start_pod(&Pod::new(1, 1)).provision(|aws| {
        for (name, namespaces) in GROUPS {
            aws.lend(name, namespaces);
            aws.place_by_hand(name, &foreign_target(name), true);
        }
    });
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

/// Or else it would be no wonder that it reaches no other.
#[test]
fn the_relay_does_fill_the_groups_that_let_it_in() {
    for (group, _) in &GROUPS[..2] {
        assert!(
            (0..HISTORIES).any(|seed| play(seed, &STRICT).0.aws().lent_targets(group).len() > 1),
            "{group}"
        );
    }
}
