//! Answers one question of a load balancer: can a client, and a health check, get through it?
//!
//! Each listener is reduced to a [`Path`], whatever its class. The planner asks this of the load
//! balancer as it will really be, with all that adoption holds back.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::{Class, ClassicSpec, LoadBalancer, SpecField, V2Spec};
use crate::base::Port;
use crate::base::guardrails::USUAL_NODE_PORTS;
use crate::base::message::Message;
use crate::cloud::elb::Scheme;
use crate::cloud::rules::Peer;
use crate::cloud::{classic, network};

/// What is known to listen on the nodes. It never enters a fingerprint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backends {
    /// The node port of each of the Service's ports.
    pub node_ports: BTreeMap<Port, Port>,
    /// The node ports of ports that are called `http`, or have the number 80.
    pub named_http: BTreeSet<Port>,
    /// Where kube-proxy answers in plain HTTP.
    pub kube_proxy: BTreeSet<Port>,
    /// The one of those on which it says whether a node has any of the Service's pods.
    pub local_check: Option<Port>,
    /// The pods are said to speak `https`, which cloud-provider-aws takes for plain text on a network
    /// load balancer.
    pub is_https: bool,
    /// The spec with the other controller's health checks. A load balancer that has one keeps it.
    pub as_upstream: Option<Box<Class>>,
}

/// What a port on the nodes expects first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Speaks {
    Plain,
    /// Going by its name or its number.
    LikelyPlain,
    Tls,
    Udp,
    /// The load balancer passes bytes through.
    Unknown,
}

/// Whose health check: a network listener's, by its port, or a whole Classic load balancer's.
pub type CheckOf = Option<Port>;

/// Why a check says nothing true about a node.
enum Flaw {
    /// No node can pass it.
    Certain(String),
    Likely(String),
}

/// One listener, to the nodes.
struct Path<'a> {
    check_of: CheckOf,
    node_port: Port,
    speaks: Speaks,
    /// `TCP`, `SSL`, `HTTP` or `HTTPS`.
    check: &'a str,
    check_port: Port,
    /// Whether the check starts with the PROXY header.
    check_is_proxied: bool,
}

impl LoadBalancer {
    /// What may keep traffic from getting through, if it is built as `class`. The checks that are
    /// sure to are in [`Backends::failing_checks`].
    pub fn obstacles(&self, class: &Class) -> Vec<Message> {
        let mut all = Vec::new();
        let mut warn = |field, text: &str| all.push(Message::warning(self.field(field), text));
        let paths = self.backends.paths(class);
        for path in &paths {
            if let Some(Flaw::Likely(text)) = self.backends.flaw(path, &paths) {
                warn(SpecField::HealthCheck, &text);
            }
        }
        if let Class::Classic(spec) = class
            && let Some(text) = classic_proxy_obstacle(spec)
        {
            warn(SpecField::ProxyProtocol, &text);
        }
        if let Some(text) = self.client_obstacle(class) {
            warn(SpecField::Clients, text);
        }
        all.sort();
        all.dedup();
        all
    }

    fn client_obstacle(&self, class: &Class) -> Option<&'static str> {
        let firewall = &self.firewall;
        let clients = &firewall.clients;
        let is_dual_stack = matches!(class, Class::Network(spec) if spec.dual_stack);
        let is_private = |peer: &Peer| match peer {
            Peer::Cidr(IpNet::V4(net)) => {
                net.network().is_private() && net.broadcast().is_private()
            }
            _ => false,
        };
        if clients.is_empty() || !firewall.given.is_empty() || firewall.control_plane.is_some() {
            None
        } else if !is_dual_stack && clients.iter().all(Peer::is_v6) {
            Some(
                "no client can connect, because every range is IPv6 and the load balancer has \
                 only IPv4; add an IPv4 range",
            )
        } else if self.scheme == Scheme::InternetFacing && clients.iter().all(is_private) {
            Some(
                "every range is private, but clients reach an internet-facing load balancer from \
                 public addresses; list those, or use an internal load balancer",
            )
        } else {
            None
        }
    }
}

fn classic_proxy_obstacle(spec: &ClassicSpec) -> Option<String> {
    let is_unsupported = |listener: &&classic::Listener| {
        spec.proxy_ports.contains(&listener.instance_port)
            && listener.instance_protocol != classic::Protocol::Tcp
    };
    let listener = spec.listeners.iter().find(is_unsupported)?;
    Some(format!(
        "a Classic load balancer supports the PROXY header only towards TCP, and port {} goes to \
         the nodes as {}; set backend-protocol to tcp, or take the port out of proxy-protocol",
        listener.port,
        listener.instance_protocol.as_str(),
    ))
}

impl Backends {
    /// Why the check of this port cannot pass, if that is known.
    pub fn obstacle_to_check(&self, class: &Class, port: Port) -> Option<String> {
        let paths = self.paths(class);
        let mut checked = paths
            .iter()
            .filter(|path| path.check_port == port && !self.is_blind(path));
        let (Flaw::Certain(text) | Flaw::Likely(text)) =
            checked.find_map(|path| self.flaw(path, &paths))?;
        Some(text)
    }

    /// The checks that no node can pass, each with the reason and the fix.
    pub fn failing_checks(&self, class: &Class) -> BTreeMap<CheckOf, String> {
        let paths = self.paths(class);
        let failing = |path: &Path<'_>| match self.flaw(path, &paths)? {
            Flaw::Certain(text) => Some((path.check_of, text)),
            Flaw::Likely(_) => None,
        };
        paths.iter().filter_map(failing).collect()
    }

    /// Whether some listener of `class` depends on this check.
    pub fn has_check(&self, class: &Class, check_of: CheckOf) -> bool {
        let paths = self.paths(class);
        paths.iter().any(|path| path.check_of == check_of)
    }

    /// Whether this looks like a node port that the Service has given up, so that nothing answers.
    pub fn is_given_up(&self, port: Port) -> bool {
        USUAL_NODE_PORTS.contains(port)
            && !self.kube_proxy.contains(&port)
            && self.node_ports.values().all(|&own| own != port)
    }

    /// Whether only nodes with a ready pod pass the check of this port.
    pub fn is_for_pods(&self, class: &Class, port: Port) -> bool {
        let is_node_port = || self.paths(class).iter().any(|path| path.node_port == port);
        self.local_check
            .is_some_and(|local| local == port || is_node_port())
    }

    fn paths<'a>(&self, class: &'a Class) -> Vec<Path<'a>> {
        match class {
            Class::Classic(spec) => self.classic_paths(spec),
            Class::Network(spec) => self.network_paths(spec),
        }
    }

    /// Whether a check passes whether or not the node has pods.
    fn is_blind(&self, path: &Path<'_>) -> bool {
        path.check == "TCP" && Some(path.check_port) == self.local_check
    }

    /// For a port whose bytes are passed through.
    fn guess(&self, node_port: Port) -> Speaks {
        if self.named_http.contains(&node_port) {
            Speaks::LikelyPlain
        } else {
            Speaks::Unknown
        }
    }

    fn classic_paths<'a>(&self, spec: &'a ClassicSpec) -> Vec<Path<'a>> {
        let Some((check, check_port)) = spec.health_check.protocol_and_port() else {
            return Vec::new();
        };
        let path = |listener: &classic::Listener| Path {
            check_of: None,
            node_port: listener.instance_port,
            speaks: match (listener.protocol, listener.instance_protocol) {
                (_, backend) if backend.is_encrypted() => Speaks::Tls,
                (classic::Protocol::Tcp, _) => self.guess(listener.instance_port),
                _ => Speaks::Plain,
            },
            check,
            check_port,
            check_is_proxied: false,
        };
        spec.listeners.iter().map(path).collect()
    }

    fn network_paths<'a>(&self, spec: &'a V2Spec) -> Vec<Path<'a>> {
        let to_nodes = spec.paths().filter(|(_, backend)| !backend.kind.is_ip);
        let paths = to_nodes.map(|(listener, backend)| Path {
            check_of: Some(listener.port),
            node_port: backend.port,
            speaks: match (listener.front.protocol, backend.protocol) {
                (_, network::Protocol::Udp) => Speaks::Udp,
                (_, network::Protocol::Tls) => Speaks::Tls,
                (network::Protocol::Tls, _) => Speaks::Plain,
                _ => self.guess(backend.port),
            },
            check: backend.health_check.probe.protocol(),
            check_port: backend.health_check.port.unwrap_or(backend.port),
            check_is_proxied: backend.proxy_protocol,
        });
        paths.collect()
    }

    fn flaw(&self, path: &Path<'_>, all: &[Path<'_>]) -> Option<Flaw> {
        let (check, port) = (path.check, path.check_port);
        let is_kube_proxy = self.kube_proxy.contains(&port);
        // TCP and UDP can have the same node port, and a check only ever meets TCP.
        let listening = all
            .iter()
            .filter(|other| other.node_port == port)
            .map(|other| other.speaks)
            .min_by_key(|&speaks| speaks == Speaks::Udp);
        let never = |reason: &str| {
            Some(Flaw::Certain(format!(
                "the {check} check of port {port} on the nodes can never pass, because {reason}"
            )))
        };
        match (check, listening.or(is_kube_proxy.then_some(Speaks::Plain))) {
            (_, None) => self.node_ports.get(&port).map(|node_port| {
                Flaw::Likely(format!(
                    "the health check goes to port {port} on the nodes, which only a pod on the \
                     host's network answers; set healthcheck-port to the node port, {node_port}"
                ))
            }),
            (_, Some(Speaks::Udp)) => never(
                "that port has only UDP; set healthcheck-port to a TCP node port, or to \
                 kube-proxy's 10256",
            ),
            ("SSL" | "HTTPS", Some(Speaks::Plain)) => {
                never("that port serves plain text; set healthcheck-protocol to TCP or HTTP")
            }
            ("SSL" | "HTTPS", Some(Speaks::LikelyPlain)) => Some(Flaw::Likely(format!(
                "the {check} check of port {port} on the nodes needs TLS, but that port seems to \
                 serve plain text; set healthcheck-protocol to TCP or HTTP"
            ))),
            ("HTTP", Some(Speaks::Tls)) => {
                never("that port speaks TLS; set healthcheck-protocol to TCP or HTTPS")
            }
            ("HTTP", _) if is_kube_proxy && path.check_is_proxied => {
                let port = if path.speaks == Speaks::Udp {
                    "a TCP node port, or 10256"
                } else {
                    "traffic-port"
                };
                never(&format!(
                    "it starts with the PROXY header, which kube-proxy cannot read; set \
                     healthcheck-protocol to TCP and healthcheck-port to {port}"
                ))
            }
            _ if self.is_blind(path) => Some(Flaw::Likely(format!(
                "a TCP check of healthCheckNodePort ({port}) passes on nodes without pods too, \
                 and those drop the traffic; set healthcheck-protocol to HTTP, or \
                 healthcheck-port to traffic-port"
            ))),
            _ => None,
        }
    }
}
