//! Whose the targets are in a target group that someone else owns.
//!
//! A target is a binding's to remove only if it is the cluster's, and no other binding of that group wants it.
//! EC2 says what is the cluster's, so neither a flag nor the table is needed for that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use crate::base::Port;
use crate::base::ids::{InstanceId, Uid};
use crate::cloud::target::{BackendPool, Health, PoolState, Target};
use crate::event::Fact;
use crate::input::binding::Binding;
use crate::input::endpoints::PodSet;
use crate::input::node::{Eligibility, Machine};
use crate::input::subject::Key;
use crate::model::binding::Standing;
use crate::model::targets::Selector;
use crate::plan::nodes::ResolvedNodes;
use crate::plan::state::BalancerState;

/// Another binding that has named the same target group.
#[derive(Clone, Debug)]
pub struct Neighbour {
    pub fact: Fact<Binding>,
    pub state: BalancerState,
    /// Its latest set of pods, and whether that is from the last listing or later.
    pub set: Option<(PodSet, bool)>,
    /// The pods that it has registered. Absent until its pods' writer has run.
    pub registered: Option<BTreeSet<SocketAddr>>,
}

/// What the other bindings of one target group want in it. The default knows nothing, and so leaves everything.
#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    /// The cluster has no binding that is not known here.
    is_whole: bool,
    /// The Nodes that they want, each with its node port if that is known.
    nodes: Vec<(Option<Port>, Selector)>,
    /// By the binding that wants them.
    wanted_pods: BTreeMap<Uid, BTreeSet<SocketAddr>>,
    registered_pods: BTreeSet<SocketAddr>,
    lacks_a_set: bool,
    /// One of them is not served, and may have targets from its last controller. Anyone can make such a
    /// binding, so it keeps only targets that pass their checks.
    has_stranger: bool,
    /// One of them is new, and has yet to take on its targets and its rules.
    has_newcomer: bool,
    /// The namespaces of those that the group did not let in, when they were last looked at.
    shut_out: BTreeSet<String>,
}

impl Neighbours {
    pub fn of(group: &str, all: &[Neighbour], is_whole: bool) -> Self {
        let mut neighbours = Self {
            is_whole,
            ..Self::default()
        };
        for one in all.iter().filter(|one| one.is_in(group)) {
            neighbours.add_nodes(one);
            neighbours.add_pods(one);
        }
        neighbours
    }

    fn add_nodes(&mut self, one: &Neighbour) {
        let (binding, known) = (&one.fact.object, self.nodes.len());
        if let Some(targets) = &one.state.memory.targets {
            let ports = targets.pools.iter().filter_map(BackendPool::shared_port);
            self.nodes
                .extend(ports.map(|port| (Some(port), targets.selector.clone())));
        }

        // What it asks for counts before it has been looked at, and while it is refused.
        let selector = Selector::Matching(
            binding
                .parse()
                .0
                .and_then(|spec| spec.nodes)
                .unwrap_or_default(),
        );
        let ports = binding.service_ports.iter().flatten();
        self.nodes
            .extend(ports.map(|port| (Some(port.node_port), selector.clone())));
        if self.nodes.len() == known {
            self.nodes.push((None, selector));
        }
    }

    fn add_pods(&mut self, one: &Neighbour) {
        self.has_newcomer |= one.state.spec.report.is_none();
        self.shut_out.extend(
            one.state
                .memory
                .awaits_consent
                .then(|| one.fact.object.metadata.namespace.clone()),
        );
        let Some(pods) = &one.state.memory.pods else {
            self.lacks_a_set |= one.state.spec.report.is_none();
            self.has_stranger = true;
            return;
        };

        self.has_newcomer |= pods.standing() == Standing::Following && one.registered.is_none();
        self.registered_pods.extend(one.registered.iter().flatten());
        self.lacks_a_set |= !one
            .set
            .as_ref()
            .is_some_and(|(set, is_fresh)| *is_fresh && pods.is_fed_by(set));
        let uid = one.fact.object.metadata.uid.clone();
        let wanted = self.wanted_pods.entry(uid).or_default();
        for ((set, _), group) in one.set.iter().zip(&pods.groups) {
            let running = set.targets_in(group).filter(|(_, pod)| !pod.terminating);
            wanted.extend(running.map(|(target, _)| target));
        }
    }

    /// Whether a binding that is to leave knows all that it has to leave behind.
    pub(crate) fn are_settled(&self) -> bool {
        self.is_whole && !self.has_newcomer
    }

    /// Whether one of them is still refused, though the group now lets in these `namespaces`. Its next look ends that.
    pub(crate) fn has_one_let_in(&self, namespaces: &BTreeSet<&str>) -> bool {
        self.shut_out
            .iter()
            .any(|namespace| namespaces.contains(namespace.as_str()))
    }

    pub(crate) fn want(&self, pod: &SocketAddr) -> bool {
        self.wanted_pods.values().any(|wanted| wanted.contains(pod))
    }

    /// Whether any of them keeps pods in the group, or may be about to.
    pub(crate) fn may_want_pods(&self) -> bool {
        self.has_newcomer || !self.wanted_pods.is_empty()
    }

    /// Those that want any of these pods.
    pub fn who_want(&self, pods: &BTreeSet<SocketAddr>) -> Vec<Key> {
        let all = self.wanted_pods.iter();
        all.filter(|(_, wanted)| !wanted.is_disjoint(pods))
            .map(|(uid, _)| Key::Binding(uid.clone()))
            .collect()
    }

    /// Whether a pod that this binding has not registered could be one of theirs.
    pub(crate) fn may_have(&self, pod: &SocketAddr, health: &Health) -> bool {
        !self.is_whole
            || self.lacks_a_set
            || (self.has_stranger && health.may_serve())
            || self.want(pod)
            || self.registered_pods.contains(pod)
    }

    /// The part of one port's instances that is a binding's own. `wanted` is absent once it wants none there,
    /// and `is_on_record` says whether it is known to have used that port.
    pub(crate) fn own_instances(
        &self,
        (port, is_on_record): (Port, bool),
        mut pool: PoolState,
        wanted: Option<&Selector>,
        nodes: &ResolvedNodes<'_>,
    ) -> PoolState {
        let is_on_port =
            |theirs: Option<Port>| theirs.map_or(!is_on_record, |theirs| theirs == port);
        let rivals = self
            .nodes
            .iter()
            .filter(|(theirs, _)| is_on_port(*theirs))
            .map(|(_, selector)| selector);
        let is_guessing = !self.is_whole && (wanted.is_some() || !is_on_record);
        let every_node = is_guessing.then_some(Selector::EVERY_NODE);
        let rivals = Vec::from_iter(rivals.chain(&every_node));

        let mut theirs = BTreeSet::new();
        for (node, id) in &nodes.matched {
            let fits = |selector: &Selector| node.eligibility(selector) != Eligibility::No;
            let can_serve = nodes
                .instance(id.as_ref())
                .is_some_and(|instance| nodes.known.can_serve(instance));
            if can_serve && !wanted.is_some_and(fits) && rivals.iter().copied().any(fits) {
                theirs.extend(id);
            }
        }

        let is_stored = pool.health.is_none();
        let is_own =
            |id: &InstanceId| is_the_clusters(id, is_stored, nodes) && !theirs.contains(id);
        pool.members.retain(is_own);
        pool.health.iter_mut().for_each(|health| {
            health.retain(|target, _| matches!(target, Target::Instance(id) if is_own(id)))
        });
        pool
    }
}

/// An instance that has ended has no tags any more. It is then known by the stored members, or by its Node.
fn is_the_clusters(id: &InstanceId, is_stored: bool, nodes: &ResolvedNodes<'_>) -> bool {
    let mut known = nodes.known.nodes.iter().chain(&nodes.known.departed);
    nodes.instances.contains_key(id)
        || (!nodes.untagged.contains_key(id)
            && (is_stored
                || known.any(|node| matches!(node.machine(), Machine::Id(own) if own == *id))))
}

impl Neighbour {
    fn is_in(&self, group: &str) -> bool {
        let (binding, memory) = (&self.fact.object, &self.state.memory);
        let is_going =
            (self.fact.deleted || binding.is_unwanted()) && memory.awaiting_approval.is_empty();
        let bound = memory
            .bound_group
            .as_deref()
            .filter(|_| memory.follows_targets());
        !is_going && bound.or(binding.group_name()) == Some(group)
    }
}
