//! The cluster's Nodes matched to their instances, and how far that list can be believed.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Members, Selector};
use crate::digest::Digest;
use crate::ids::InstanceId;
use crate::node::{Machine, Node};
use crate::vpc::{Instance, InstanceState, Instances};

/// Whether something may be removed because no Node asks for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Removals {
    /// No complete snapshot has been recorded, so the list of Nodes may be partial.
    #[default]
    Locked,
    /// Yes, unless it is a mass removal.
    Braked,
    /// A person has approved a mass removal.
    Approved,
}

impl Removals {
    /// Whether removing `count` of `total` things has to wait for a person.
    pub fn brakes(self, count: usize, total: usize) -> bool {
        self != Self::Approved && count > 3 && count * 2 > total
    }
}

/// What the cluster and AWS's notices say about machines.
#[derive(Clone, Debug, Default)]
pub struct Roster {
    pub nodes: Vec<Node>,
    /// Nodes that were deleted lately, and that no approval covers.
    pub departed: Vec<Node>,
    /// Instances under a Spot or scale-in notice.
    pub draining: Members,
    pub removals: Removals,
}

impl Roster {
    /// Changes whenever the targets for `selector` might, as far as can be told without EC2.
    pub fn digest(&self, selector: &Selector) -> Digest {
        let Selector::Nodes(labels) = selector else { return Digest::of(&()) };
        let entry = |node| {
            let machine = Node::machine(node);
            let draining = matches!(&machine, Machine::Id(id) if self.draining.contains(id));
            (machine, node.eligibility(labels), draining)
        };
        Digest::of(&(self.nodes.iter().map(entry).collect::<BTreeSet<_>>(), self.removals))
    }

    /// Whether this instance could be a Node's, as far as can be told without EC2.
    pub fn may_include(&self, instance: &InstanceId) -> bool {
        self.nodes.iter().any(|node| match node.machine() {
            Machine::Id(id) => id == *instance,
            Machine::PrivateDnsName(_) => true,
            Machine::NotEc2 => false,
        })
    }

    pub(super) fn can_serve(&self, instance: &Instance) -> bool {
        instance.is_running() && !self.draining.contains(&instance.id)
    }
}

/// A roster, matched to the cluster's instances.
#[derive(Debug)]
pub struct Fleet<'a> {
    pub roster: &'a Roster,
    pub instances: &'a Instances,
    /// Each Node that is on EC2, with the id of its instance if that could be worked out.
    pub(crate) nodes: Vec<(&'a Node, Option<InstanceId>)>,
    /// Most instances in service have lost their Nodes, whether at once or one after another.
    deserted: bool,
}

impl<'a> Fleet<'a> {
    pub fn new(roster: &'a Roster, instances: &'a Instances) -> Self {
        let live = instances.values().filter(|instance| instance.state != InstanceState::Terminated);
        // Nodes are named by the whole DNS name, by its first label, or under a custom domain.
        let host = |name: &'a str| name.split('.').next().unwrap_or(name);
        let by_host: BTreeMap<_, _> =
            live.map(|instance| (host(&instance.private_dns_name), &instance.id)).collect();
        let matched = |node: &'a Node| match node.machine() {
            Machine::Id(id) => Some((node, Some(id))),
            Machine::PrivateDnsName(name) => Some((node, by_host.get(host(name)).map(|&id| id.clone()))),
            Machine::NotEc2 => None,
        };
        let nodes: Vec<_> = roster.nodes.iter().filter_map(matched).collect();
        let serving = |id: Option<&InstanceId>| {
            instances.get(id?).filter(|instance| roster.can_serve(instance)).map(|instance| &instance.id)
        };
        let departed = roster.departed.iter().filter_map(matched);
        let left: BTreeSet<_> = departed.filter_map(|(_, id)| serving(id.as_ref())).collect();
        let deserted = !left.is_empty() && {
            let kept: BTreeSet<_> = nodes.iter().filter_map(|(_, id)| serving(id.as_ref())).collect();
            let lost = left.difference(&kept).count();
            roster.removals.brakes(lost, lost + kept.len())
        };
        Self { roster, instances, nodes, deserted }
    }

    /// Whether removing `count` of `total` things for want of their Nodes has to wait for a person.
    pub(crate) fn holds(&self, count: usize, total: usize) -> bool {
        let removals = self.roster.removals;
        removals == Removals::Braked && (removals.brakes(count, total) || (self.deserted && count > 0))
    }

    pub(crate) fn instance(&self, id: Option<&InstanceId>) -> Option<&'a Instance> {
        self.instances.get(id?).filter(|instance| instance.state != InstanceState::Terminated)
    }
}
