//! Works out a first stack's parameters from what a cluster and its VPC show.

mod choices;
mod deployed;
mod programs;
mod questions;
#[cfg(test)]
mod tests;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::Serialize;

pub use self::deployed::yield_to_stack;
use self::programs::Kind;
pub use self::programs::{Program, api_servers};
pub use self::questions::{Answers, Ask, Question};
use crate::base::guardrails::PortRange;
use crate::base::ids::SubnetId;
use crate::base::tags::LEGACY_CLUSTER;
use crate::cloud::ec2::{Instance, Vpc};
use crate::input::node::{CONTROL_PLANE_LABELS, Node};
use crate::input::service::Service;

const NONE: &str = "none";

/// A Node's instance.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub instance: Instance,
    pub vpc: String,
    pub subnet: SubnetId,
    /// The name of its instance profile, which is often its role's too.
    pub profile: Option<String>,
}

#[derive(Debug, Default)]
pub struct Survey {
    /// The one that was read.
    pub region: String,
    pub nodes: Vec<Node>,
    pub services: Vec<Service>,
    pub has_bindings: bool,
    pub has_ingresses: bool,
    pub programs: Vec<Program>,
    pub machines: Vec<Machine>,
    pub vpc: Vpc,
}

/// One parameter of the stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Choice {
    pub parameter: &'static str,
    /// Empty leaves the default.
    pub value: String,
    pub reason: &'static str,
}

impl Choice {
    fn new(parameter: &'static str, value: impl ToString, reason: &'static str) -> Self {
        Self {
            parameter,
            value: value.to_string(),
            reason,
        }
    }

    pub fn of_guardrail((parameter, value): (&'static str, String)) -> Self {
        let reason = match parameter {
            "PublicServices" => {
                "Guardrail: the Services and Ingresses that may be internet-facing, as namespace/name."
            }
            "AllowedSourceRanges" => {
                "Guardrail: the ranges that must hold the clients of an internet-facing load balancer."
            }
            "AllowedResources" => {
                "Guardrail: the certificates, subnets, groups and buckets that manifests may name."
            }
            "NodePortRange" => "Guardrail: the ports of a node that a load balancer may reach.",
            "ControlPlaneTargets" => {
                "Guardrail: whether the control plane's instances may be targets."
            }
            "MaxLoadBalancers" => {
                "Guardrail: those in use, and room for new ones and for replacements."
            }
            "ProtectedServices" => {
                "Guardrail: these are deleted or emptied only after `elbow approve`."
            }
            "IngressGroups" => "Guardrail: the groups that Ingresses may join, as namespace/group.",
            _ => "Guardrail: the hosts that Ingresses may serve, as namespace/host.",
        };
        Self::new(parameter, value, reason)
    }
}

/// The region that the Nodes are in, if they say.
pub fn region(nodes: &[Node]) -> Option<String> {
    let of_zone = |zone: &str| {
        let number = zone.find(|c: char| c.is_ascii_digit())?;
        zone.get(..=number).map(Into::into)
    };
    nodes.iter().find_map(|node| {
        node.metadata
            .labels
            .get("topology.kubernetes.io/region")
            .cloned()
            .or_else(|| of_zone(node.zone()?))
    })
}

/// The relay's node selector, and how many replicas have a node each. One that `uses_node_role` stays on the
/// control plane, whose role is the one that `elbow init` asks for.
pub fn relay_placement(
    nodes: &[Node],
    uses_node_role: bool,
) -> (BTreeMap<&'static str, String>, usize) {
    let label_of = |node: &Node| {
        CONTROL_PLANE_LABELS
            .into_iter()
            .find_map(|key| Some((key, node.metadata.labels.get(key)?.clone())))
    };
    let label = nodes.iter().find_map(label_of).filter(|_| uses_node_role);
    let room = nodes
        .iter()
        .filter(|node| label.is_none() || label_of(node) == label)
        .count();
    (label.into_iter().collect(), if room == 1 { 1 } else { 2 })
}

fn only<T: Ord>(all: impl IntoIterator<Item = T>) -> Option<T> {
    let mut all = BTreeSet::from_iter(all);
    all.pop_first().filter(|_| all.is_empty())
}

impl Survey {
    fn flag(&self, kind: Kind, name: &str) -> Option<&str> {
        self.programs
            .iter()
            .filter(|program| program.kind == kind)
            .find_map(|program| program.flag(name))
    }

    /// The `range`, widened to hold every port that the API server may give a Service.
    pub fn with_node_ports(&self, range: PortRange) -> PortRange {
        let given = self
            .flag(Kind::ApiServer, "service-node-port-range")
            .and_then(|text| text.parse().ok());
        let given: PortRange = given.unwrap_or(range);
        PortRange {
            lowest: range.lowest.min(given.lowest),
            highest: range.highest.max(given.highest),
        }
    }

    fn is_kops(&self) -> bool {
        self.machines
            .iter()
            .any(|machine| machine.instance.tags.contains_key(LEGACY_CLUSTER))
    }

    fn pod_ranges(&self) -> Vec<IpNet> {
        self.nodes
            .iter()
            .flat_map(Node::pod_cidrs)
            .filter_map(|range| range.parse().ok())
            .collect()
    }
}
