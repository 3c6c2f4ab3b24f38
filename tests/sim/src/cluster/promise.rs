//! What each object should give its clients, worked out without elbow's parser.

use std::collections::BTreeMap;
use std::net::IpAddr;

use elbow_core::base::Port;
use elbow_core::cloud::rules::Traffic;
use ipnet::IpNet;

use super::{Api, Service};
use crate::aws::Identity;

/// The pool of the control plane's instances.
pub(crate) const CONTROL_PLANE: &str = "control-plane";
/// A value of `healthcheck-interval` that no load balancer can be built from.
pub(crate) const TYPO: &str = "often";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Promise {
    pub identity: Identity,
    /// What clients send, and the port on the targets that it goes to.
    pub ports: BTreeMap<Traffic, Port>,
    pub clients: Vec<IpNet>,
    pub targets: Targets,
    /// Of the Nodes that a listener has until it has moved to the pods.
    pub pool: Option<String>,
    /// The annotations that decide a listener's protocols.
    pub protocols: Vec<Option<String>>,
    /// What decides which targets pass their checks: the zones, the traffic policy and the PROXY header.
    pub checks: (Option<String>, Option<Port>, Option<String>),
    pub has_typo: bool,
    pub refused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Targets {
    /// Those with this `pool` label, or all.
    Nodes(Option<String>),
    /// Those with this label.
    Pods(usize),
}

fn ranges(texts: &[String]) -> Vec<IpNet> {
    texts.iter().filter_map(|text| text.parse().ok()).collect()
}

impl Promise {
    pub fn admits(&self, client: IpAddr) -> bool {
        self.clients.iter().any(|range| range.contains(&client))
    }

    /// Whether instances of this pool are its targets.
    pub fn selects(&self, pool: &str) -> bool {
        match &self.targets {
            Targets::Nodes(None) => pool != CONTROL_PLANE,
            Targets::Nodes(Some(wanted)) => wanted == pool,
            Targets::Pods(_) => false,
        }
    }

    /// Whether a load balancer could be built from it, or edited to match it.
    pub fn fits(&self, live: Identity) -> bool {
        let is_internal = self.identity.is_internal.or(live.is_internal);
        !self.has_typo
            && live
                == Identity {
                    is_internal,
                    ..self.identity
                }
    }
}

impl Service {
    pub(crate) fn identity(&self) -> Identity {
        let is_external = self.says("type", "external");
        let is_internal = self.says("internal", "true") || self.says("scheme", "internal");
        let is_said = !is_external || is_internal || self.annotations.contains_key("scheme");
        Identity {
            is_classic: !is_external && !self.says("type", "nlb"),
            is_external,
            is_internal: is_said.then_some(is_internal),
        }
    }

    pub(crate) fn promise(&self) -> Option<Promise> {
        let annotation = |key: &str| self.annotations.get(key).cloned();
        let has_pods = self.identity().is_external && self.says("nlb-target-type", "ip");
        let traffic = |&(protocol, port, node_port): &(&str, Port, Port)| {
            let front = if protocol == "TCP" {
                Traffic::Tcp(port)
            } else {
                Traffic::Udp(port)
            };
            (
                front,
                self.target_port.filter(|_| has_pods).unwrap_or(node_port),
            )
        };
        let pool = annotation("target-node-labels").map(|labels| labels.replace("pool=", ""));
        (self.kind == "LoadBalancer").then(|| Promise {
            identity: self.identity(),
            ports: self.ports.iter().map(traffic).collect(),
            clients: if self.ranges.is_empty() {
                vec![IpNet::default()]
            } else {
                ranges(&self.ranges)
            },
            targets: if has_pods {
                Targets::Pods(self.selector)
            } else {
                Targets::Nodes(pool.clone())
            },
            pool,
            protocols: ["ssl-cert", "ssl-ports", "backend-protocol"]
                .map(annotation)
                .into(),
            checks: (
                annotation("subnets"),
                self.local,
                annotation("proxy-protocol"),
            ),
            has_typo: self.says("healthcheck-interval", TYPO),
            refused: self.refused,
        })
    }
}

impl Api {
    pub(crate) fn promise(&self) -> Promise {
        let ports = [443].into_iter().chain(self.certificate.then_some(8443));
        Promise {
            identity: Identity {
                is_classic: self.class == "Classic",
                is_external: false,
                is_internal: Some(self.kind == "Internal"),
            },
            ports: ports.map(|port| (Traffic::Tcp(port), 443)).collect(),
            clients: ranges(&self.access),
            targets: Targets::Nodes(Some(CONTROL_PLANE.into())),
            pool: None,
            protocols: vec![self.certificate.then(String::new)],
            checks: (Some(self.zones.into()), None, None),
            has_typo: false,
            refused: self.refused,
        }
    }
}
