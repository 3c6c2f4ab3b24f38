//! Decides what the stack's guardrails allow.
//!
//! [`violations`] is the one check. A load balancer that is live with a violation keeps it, and is
//! reported; [`widening`] says which edits it may not take.

pub mod slots;
mod suggestion;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::suggestion::{InUse, ROOM, fit, parameters, suggest};
use crate::base::guardrails::Patterns;
use crate::base::guardrails::PortRange;
use crate::base::message::{Message, quoted};
use crate::base::settings::Settings;
use crate::base::{KUBE_PROXY_PORT, Port};
use crate::cloud::rules::Peer;
use crate::model::exposure::Exposure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// With the Service's name.
    Public(String),
    Client(Peer),
    Resource(String),
    NodePort(Port, PortRange),
    EveryNodePort(PortRange),
    /// With the id of an instance or a group.
    ControlPlane(String),
    /// Each of these two as `namespace/name`.
    Group(String),
    Host(String),
}

/// Where a load balancer of the Service called `name` is out of bounds.
pub fn violations(settings: &Settings, name: &str, exposure: &Exposure) -> Vec<Violation> {
    let (guardrails, mut found) = (&settings.guardrails, Vec::new());
    let resources = guardrails.resources.as_ref();
    let is_listed = |id: &str| resources.is_some_and(|allowed| allowed.cover(id));

    if let Some(allowed) = &guardrails.public_services
        && exposure.is_public
        && !allowed.cover(name)
    {
        found.push(Violation::Public(name.into()));
    }
    if guardrails.source_ranges.is_some() && exposure.is_public {
        let is_outside = |client: &&Peer| match client {
            Peer::Cidr(range) => !guardrails.allow_range(range),
            Peer::Group(_) | Peer::PrefixList(_) => !is_listed(&client.to_string()),
        };
        let outside = exposure.clients.iter().filter(is_outside);
        found.extend(outside.cloned().map(Violation::Client));
    }
    if guardrails.resources.is_some() {
        let unlisted = exposure.resources.iter().filter(|id| !is_listed(id));
        found.extend(unlisted.cloned().map(Violation::Resource));
    }
    if let Some(range) = guardrails.node_ports {
        let outside = limited_ports(settings, exposure).filter(|&port| !range.contains(port));
        found.extend(outside.map(|port| Violation::NodePort(port, range)));
        if exposure.has_every_node_port {
            found.push(Violation::EveryNodePort(range));
        }
    }
    if guardrails.bars_control_plane {
        let reached = exposure.control_plane.iter().cloned();
        found.extend(reached.map(Violation::ControlPlane));
    }
    let namespace = name.split('/').next().unwrap_or_default();
    let barred = |allowed: &Option<Patterns>, name: &String| {
        Some(format!("{namespace}/{name}"))
            .filter(|name| allowed.as_ref().is_some_and(|allowed| !allowed.cover(name)))
    };
    found.extend(
        exposure
            .group
            .iter()
            .filter_map(|group| barred(&guardrails.ingress_groups, group))
            .map(Violation::Group),
    );
    found.extend(
        exposure
            .hosts
            .iter()
            .filter_map(|host| barred(&guardrails.ingress_hosts, host))
            .map(Violation::Host),
    );
    found
}

/// The ports of a node that it reaches, but for those that any health check may have.
fn limited_ports<'a>(settings: &'a Settings, exposure: &'a Exposure) -> impl Iterator<Item = Port> {
    let probe = settings.shared_probe.as_ref().map(|(port, _)| *port);
    let checked = exposure.check_ports.difference(&exposure.node_ports);
    let checked = checked.filter(move |&&port| port != KUBE_PROXY_PORT && Some(port) != probe);
    let all = exposure.node_ports.iter().chain(checked).copied();
    all.filter(|port| !exposure.unassigned_ports.contains(port))
}

/// Those of the violations of `wanted` that are new, or wider than in what is `live`.
pub fn widening(
    settings: &Settings,
    name: &str,
    wanted: &Exposure,
    live: &Exposure,
) -> Vec<Violation> {
    let same_listeners = wanted.listeners.is_subset(&live.listeners);
    let same_clients = wanted.clients.iter().all(|client| live.admits(client));
    let same_node_ports = wanted.node_ports.is_subset(&live.node_ports);
    let is_as_it_was = |violation: &Violation| match violation {
        Violation::Public(_) => live.is_public && same_listeners && same_clients,
        Violation::Client(client) => live.is_public && live.admits(client) && same_listeners,
        Violation::Resource(id) => live.resources.contains(id),
        Violation::NodePort(port, _) if wanted.node_ports.contains(port) => {
            live.node_ports.contains(port) && same_clients
        }
        Violation::NodePort(port, _) => live.check_ports.contains(port),
        Violation::EveryNodePort(_) => live.has_every_node_port,
        Violation::ControlPlane(_) => same_node_ports,
        Violation::Group(_) => {
            live.group == wanted.group && wanted.hosts.is_subset(&live.hosts) && same_listeners
        }
        Violation::Host(host) => host
            .split_once('/')
            .is_some_and(|(_, host)| live.hosts.contains(host)),
    };
    let mut found = violations(settings, name, wanted);
    found.retain(|violation| !is_as_it_was(violation));
    found
}

impl Violation {
    pub fn refusal(&self) -> Message {
        Message::error("", format!("{self}; {}", self.fix()))
    }

    /// The same for an Ingress, which has other fields.
    pub(crate) fn in_an_ingress(&self, is_live: bool) -> Message {
        let mut message = if is_live {
            self.warning()
        } else {
            self.refusal()
        };
        message.text = message
            .text
            .replace("spec.loadBalancerSourceRanges", "inbound-cidrs")
            .replace("the Service", "the Ingress");
        message
    }

    pub fn warning(&self) -> Message {
        let text = format!(
            "out of bounds: {self}. The load balancer keeps serving, and takes no edit that widens this; {}",
            self.fix()
        );
        Message::warning("", text)
    }

    fn fix(&self) -> &'static str {
        match self {
            Self::Public(_) => {
                "use an internal load balancer, or have the Service added to that parameter"
            }
            Self::Client(Peer::Cidr(_)) => {
                "set spec.loadBalancerSourceRanges to ranges inside that parameter, or have it widened"
            }
            Self::Client(_) | Self::Resource(_) | Self::Group(_) | Self::Host(_) => {
                "name one that is listed, or have this one added"
            }
            Self::NodePort(..) => "use a port in that range",
            Self::EveryNodePort(_) => {
                "make room in the nodes' security groups for one rule for each port"
            }
            Self::ControlPlane(_) => {
                "give the control plane's Nodes the label node.kubernetes.io/exclude-from-external-load-balancers, and the other nodes a security group of their own"
            }
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Public(name) => write!(
                f,
                "the stack's PublicServices does not let {name} be internet-facing"
            ),
            Self::Client(Peer::Cidr(range)) => write!(
                f,
                "the clients {range} are outside the stack's AllowedSourceRanges"
            ),
            Self::Client(other) => write!(
                f,
                "{other} could admit clients outside the stack's AllowedSourceRanges, and is not listed in AllowedResources"
            ),
            Self::Resource(id) => {
                write!(f, "{} is not in the stack's AllowedResources", quoted(id))
            }
            Self::Group(group) => {
                write!(f, "{} is not in the stack's IngressGroups", quoted(group))
            }
            Self::Host(host) => write!(f, "{} is not in the stack's IngressHosts", quoted(host)),
            Self::NodePort(port, range) => write!(
                f,
                "port {port} of the nodes is outside the stack's NodePortRange, {range}"
            ),
            Self::EveryNodePort(range) => write!(
                f,
                "a rule admits the load balancer to every port of the nodes, though the stack's NodePortRange is {range}"
            ),
            Self::ControlPlane(id) => write!(
                f,
                "the load balancer reaches the control plane's {id}, though the stack's ControlPlaneTargets is false"
            ),
        }
    }
}
