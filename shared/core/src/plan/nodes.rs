//! The cluster's Nodes matched to their instances, and how far that list can be believed.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::base::digest::Digest;
use crate::base::ids::{GroupId, InstanceId};
use crate::base::{Millis, SECOND};
use crate::cloud::ec2::{Instance, InstanceState, Instances};
use crate::cloud::target::InstanceIds;
use crate::input::node::{Machine, Node};
use crate::model::targets::Selector;

/// Whether something may be removed because no Node asks for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum RemovalGuard {
    /// No complete snapshot has been recorded, so the list of Nodes may be partial.
    #[default]
    Locked,
    /// Yes, unless it is a mass removal.
    Braked,
    /// A person has approved a mass removal.
    Approved,
}

impl RemovalGuard {
    /// Whether removing `count` of `total` things has to wait for a person.
    pub fn brakes(self, count: usize, total: usize) -> bool {
        self != Self::Approved && count > 3 && count * 2 > total
    }
}

/// What the cluster and AWS's notices say about machines.
#[derive(Clone, Debug, Default)]
pub struct KnownNodes {
    pub nodes: Vec<Node>,
    /// Nodes that were deleted lately, and that no approval covers.
    pub departed: Vec<Node>,
    /// Instances under a Spot or scale-in notice.
    pub draining: InstanceIds,
    /// When each of those notices was given. One from before its instance's last start is void.
    pub noticed_at: BTreeMap<InstanceId, Millis>,
    pub removals: RemovalGuard,
    /// Set while some Node's record is missing or cannot be read. It then holds the deleted Nodes,
    /// whose instances are the only ones that are known to have none.
    pub deleted_if_partial: Option<Vec<Node>>,
    /// When the last approval was given.
    pub approved_at: Option<Millis>,
    /// Those for single keys. Each counts only in [`Self::for_key`].
    pub approvals: BTreeMap<String, KeyApproval>,
}

/// `elbow approve NAME`.
#[derive(Clone, Debug)]
pub struct KeyApproval {
    pub given: Millis,
    pub is_in_force: bool,
    /// The Nodes that have been deleted since.
    pub departed: Vec<Node>,
}

impl KnownNodes {
    /// The same Nodes, as the work on one key has to see them, if that has an approval of its own.
    pub fn for_key(&self, key: &str) -> Option<Self> {
        let approval = self.approvals.get(key)?;
        let mut known = self.clone();
        known.approved_at = self.approved_at.max(Some(approval.given));
        if approval.is_in_force && self.removals != RemovalGuard::Locked {
            (known.removals, known.departed) = (RemovalGuard::Approved, approval.departed.clone());
        }
        Some(known)
    }

    /// When a hold that a look has just found counts as begun: after every approval so far.
    pub(crate) fn start_of_hold(&self, now: Millis) -> Millis {
        let given = self
            .approvals
            .values()
            .map(|approval| approval.given)
            .chain(self.approved_at);
        now.max(given.max().map_or(0, |given| given + SECOND))
    }

    /// Whether a hold has been approved since it began. Events are stamped in whole seconds.
    pub(crate) fn approves(&self, held_since: Option<Millis>) -> bool {
        held_since
            .zip(self.approved_at)
            .is_some_and(|(since, given)| since < given + SECOND)
    }

    /// Adds the instances that are under a notice, each with the time at which it was given.
    pub fn with_notices(self, noticed_at: BTreeMap<InstanceId, Millis>) -> Self {
        Self {
            draining: noticed_at.keys().cloned().collect(),
            noticed_at,
            ..self
        }
    }

    /// Changes whenever the targets for `selector` might, as far as can be told without EC2.
    pub fn digest(&self, selector: &Selector) -> Digest {
        if *selector == Selector::ControlPlane {
            return Digest::of(&());
        }
        let entry = |node| {
            let machine = Node::machine(node);
            let draining = matches!(&machine, Machine::Id(id) if self.draining.contains(id));
            (machine, node.eligibility(selector), draining)
        };
        let whole = (
            self.nodes.iter().map(entry).collect::<BTreeSet<_>>(),
            self.removals,
        );
        match &self.deleted_if_partial {
            None => Digest::of(&whole),
            Some(deleted) => Digest::of(&(whole, deleted.len())),
        }
    }

    /// Whether this instance could be a Node's, as far as can be told without EC2.
    pub fn may_include(&self, instance: &InstanceId) -> bool {
        self.nodes.iter().any(|node| may_be_on(node, instance))
    }

    /// The instances that Nodes name, by zone.
    pub fn instances_by_zone(&self) -> BTreeMap<Option<&str>, Vec<InstanceId>> {
        let mut by_zone = BTreeMap::<_, Vec<_>>::new();
        for node in &self.nodes {
            if let Machine::Id(id) = node.machine() {
                by_zone.entry(node.zone()).or_default().push(id);
            }
        }
        by_zone
    }

    /// The Nodes of these instances, for when EC2 can tell of no others. Nothing is removed for
    /// want of a Node that is left out.
    pub fn only_on(&self, instances: &Instances) -> Self {
        let is_seen =
            |node: &&Node| matches!(node.machine(), Machine::Id(id) if instances.contains_key(&id));
        let nodes = self.nodes.iter().filter(is_seen).cloned().collect();
        Self {
            nodes,
            removals: RemovalGuard::Locked,
            ..self.clone()
        }
    }

    /// Whether kops' tag or its Node's label shows an instance to be of the control plane. For many
    /// instances, ask [`ResolvedNodes`].
    pub(crate) fn is_control_plane(&self, instance: &Instance) -> bool {
        let is_on_it = |node: &Node| match node.machine() {
            Machine::Id(id) => id == instance.id,
            Machine::PrivateDnsName(name) => host(name) == host(&instance.private_dns_name),
            Machine::NotEc2 => false,
        };
        let mut labelled = self.nodes.iter().filter(|node| node.is_control_plane());
        instance.is_control_plane() || labelled.any(is_on_it)
    }

    /// Whether every Node of the cluster is known to be here.
    pub fn is_whole(&self) -> bool {
        self.removals != RemovalGuard::Locked && self.deleted_if_partial.is_none()
    }

    pub(crate) fn can_serve(&self, instance: &Instance) -> bool {
        let noticed_at = self.noticed_at.get(&instance.id);
        let is_back = noticed_at.is_some_and(|&time| time < instance.started_at);
        instance.is_running() && (is_back || !self.draining.contains(&instance.id))
    }
}

/// Whether a Node could be on this instance, as far as can be told without EC2.
pub(super) fn may_be_on(node: &Node, instance: &InstanceId) -> bool {
    match node.machine() {
        Machine::Id(id) => id == *instance,
        Machine::PrivateDnsName(_) => true,
        Machine::NotEc2 => false,
    }
}

/// Nodes are named by the whole DNS name, by its first label, or under a custom domain.
fn host(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// The known Nodes, matched to the cluster's instances.
#[derive(Debug)]
pub struct ResolvedNodes<'a> {
    pub known: &'a KnownNodes,
    pub instances: &'a Instances,
    /// Each Node that is on EC2, with the id of its instance if that could be worked out.
    pub(crate) matched: Vec<(&'a Node, Option<InstanceId>)>,
    /// Targets that run in the VPC, but no longer have the cluster's tag.
    pub(crate) untagged: &'a Instances,
    removals: RemovalGuard,
    /// The instances whose Nodes have a control-plane label.
    labelled_control_plane: InstanceIds,
    /// Most instances in service have lost their Nodes, whether at once or one after another.
    deserted: bool,
    /// While the Nodes are known only in part, the instances that are sure to have none.
    nodeless_if_partial: Option<InstanceIds>,
}

static NO_INSTANCES: Instances = Instances::new();

impl<'a> ResolvedNodes<'a> {
    pub fn new(known: &'a KnownNodes, instances: &'a Instances) -> Self {
        let live = instances
            .values()
            .filter(|instance| instance.state != InstanceState::Terminated);

        let by_host: BTreeMap<_, _> = live
            .map(|instance| (host(&instance.private_dns_name), &instance.id))
            .collect();
        let matched = |node: &'a Node| match node.machine() {
            Machine::Id(id) => Some((node, Some(id))),
            Machine::PrivateDnsName(name) => {
                Some((node, by_host.get(host(name)).map(|&id| id.clone())))
            }
            Machine::NotEc2 => None,
        };
        let nodes: Vec<_> = known.nodes.iter().filter_map(matched).collect();
        let serving = |id: Option<&InstanceId>| {
            let instance = instances.get(id?)?;
            known.can_serve(instance).then_some(&instance.id)
        };
        let departed = known.departed.iter().filter_map(matched);
        let left: BTreeSet<_> = departed
            .filter_map(|(_, id)| serving(id.as_ref()))
            .collect();
        let kept: BTreeSet<_> = nodes
            .iter()
            .filter_map(|(_, id)| serving(id.as_ref()))
            .collect();
        let lost = left.difference(&kept).count();
        // Whoever approved had not seen these deletions.
        let removals = match known.removals {
            RemovalGuard::Approved if lost > 0 => RemovalGuard::Braked,
            removals => removals,
        };
        let ids = |nodes: &'a Vec<Node>| nodes.iter().filter_map(|node| matched(node)?.1).collect();
        let labelled = nodes.iter().filter(|(node, _)| node.is_control_plane());
        Self {
            labelled_control_plane: labelled.filter_map(|(_, id)| id.clone()).collect(),
            known,
            instances,
            matched: nodes,
            untagged: &NO_INSTANCES,
            removals,
            deserted: removals.brakes(lost, lost + kept.len()),
            nodeless_if_partial: known.deleted_if_partial.as_ref().map(ids),
        }
    }

    /// Adds the registered instances that have lost the cluster's tag. They stay where they are,
    /// and join nothing else.
    pub fn with_untagged(self, untagged: &'a Instances) -> Self {
        Self { untagged, ..self }
    }

    /// The cluster can forge a label, so this only ever keeps traffic away from an instance. The
    /// API server's load balancer goes by the tag alone.
    pub(crate) fn is_control_plane(&self, instance: &Instance) -> bool {
        instance.is_control_plane() || self.labelled_control_plane.contains(&instance.id)
    }

    /// The control plane's security groups that some other running instance has too.
    pub fn shared_with_control_plane(&self) -> BTreeSet<GroupId> {
        let workers = self
            .instances
            .values()
            .filter(|instance| instance.is_running() && !self.is_control_plane(instance));
        &workers.flat_map(|host| host.groups.clone()).collect() & &self.control_plane_groups()
    }

    pub(crate) fn control_plane_groups(&self) -> BTreeSet<GroupId> {
        let all = self.instances.values();
        let theirs = all.filter(|instance| self.is_control_plane(instance));
        theirs.flat_map(|host| host.groups.clone()).collect()
    }

    /// Whether the cluster has any instance left.
    pub fn has_instances(&self) -> bool {
        let mut all = self.instances.values().chain(self.untagged.values());
        all.any(|instance| instance.state != InstanceState::Terminated)
    }

    /// Whether an instance that no known Node names is sure to have no Node at all.
    pub(crate) fn is_sure_of(&self, instance: &InstanceId) -> bool {
        let nodeless = self.nodeless_if_partial.as_ref();
        self.removals != RemovalGuard::Locked && nodeless.is_none_or(|ids| ids.contains(instance))
    }

    /// Whether removing `count` of `total` things for want of their Nodes has to wait for a person.
    /// What `was_held` stays so, however many new Nodes have made it look like less.
    pub(crate) fn brakes(&self, count: usize, total: usize, was_held: bool) -> bool {
        self.removals == RemovalGuard::Braked
            && count > 0
            && (was_held || self.deserted || self.removals.brakes(count, total))
    }

    pub(crate) fn instance(&self, id: Option<&InstanceId>) -> Option<&'a Instance> {
        self.instances
            .get(id?)
            .filter(|instance| instance.state != InstanceState::Terminated)
    }
}
