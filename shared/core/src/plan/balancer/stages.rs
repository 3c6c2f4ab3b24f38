//! The order in which a load balancer changes: open the new path, move traffic, close the old one.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use crate::base::Millis;
use crate::base::message::Message;
use crate::cloud::action::{Action, Step};
use crate::cloud::effect::Effect;
use crate::cloud::target::InstanceIds;
use crate::model::exposure::Exposure;
use crate::model::health::Layout;
use crate::model::managed::ManagedState;
use crate::model::node_ingress::NodeIngress;
use crate::model::old_default::OldDefault;
use crate::model::pods::Bindings;
use crate::model::replacement::Summary;
use crate::plan::blocker::Blocker;
use crate::plan::health::Inspection;
use crate::plan::targets::Membership;

/// The node rules are brought up to date between one phase and the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Builds what traffic does not use yet.
    Prepare,
    /// Moves traffic.
    Switch,
    /// Deletes what traffic has left, and sets what it does not depend on.
    Retire,
}

/// A stage starts once every step of the one before has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Security groups and target groups are created.
    Parts,
    /// They get their rules, attributes and targets.
    Fill,
    /// The load balancer is created or deleted.
    Balancer,
    /// It gains groups, subnets and policies, and loses listeners that are in the way.
    Attach,
    /// Its backends get health checks, policies and targets.
    Backends,
    Listeners,
    /// Listeners get their policies and certificates, and old ones go.
    Tidy,
    /// What traffic does not depend on comes last, so that its failure holds nothing up: tags,
    /// attributes, and deleting leftovers.
    Last,
}

impl Stage {
    pub fn phase(self) -> Phase {
        match self {
            Self::Parts | Self::Fill => Phase::Prepare,
            Self::Balancer | Self::Attach | Self::Backends | Self::Listeners | Self::Tidy => {
                Phase::Switch
            }
            Self::Last => Phase::Retire,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub stages: BTreeMap<Stage, Vec<Step>>,
    /// What to remember from before the first write until traffic has moved.
    pub opening: ManagedState,
    /// From then until the leftovers are gone.
    pub closing: ManagedState,
    /// And from then on.
    pub settled: ManagedState,
    /// The members of every pool once traffic has moved.
    pub members: InstanceIds,
    /// Absent until the load balancer exists.
    pub hostname: Option<String>,
    pub messages: Vec<Message>,
    /// Those about the targets, which can change without the spec.
    pub target_messages: Vec<Message>,
    /// Who else uses a security group that is to be deleted, in case that fails.
    pub blockers: Vec<Message>,
    /// The load balancer as it was found.
    pub inspection: Option<Inspection>,
    /// And as it will be, if this plan is for a whole spec.
    pub layout: Option<Layout>,
    /// What a Service's load balancer will open up, and where that is past a guardrail.
    pub exposure: Option<Exposure>,
    pub out_of_bounds: Vec<String>,
    pub old_defaults: BTreeSet<OldDefault>,
    /// Set during a replacement. All the above is then of the load balancer that is published.
    pub replacement: Option<Summary>,
    /// The latest spec is not the only one in force, so the one accepted before it is still needed.
    pub keeps_accepted: bool,
    /// It makes a second load balancer.
    pub builds_other: bool,
    /// When there will be more to do, if that is too soon to leave to a sweep.
    pub look_again_at: Option<Millis>,
    /// Why this plan cannot be the last.
    pub waiting_on: Vec<Blocker>,
}

impl Plan {
    /// A plan that changes nothing.
    pub fn idle(memory: &ManagedState) -> Self {
        Self {
            opening: memory.clone(),
            closing: memory.clone(),
            settled: memory.clone(),
            ..Self::default()
        }
    }

    /// Adds the writes of another load balancer of the same owner, and what holds those back.
    pub(super) fn absorb(&mut self, other: Self) {
        for (stage, steps) in other.stages {
            self.stages.entry(stage).or_default().extend(steps);
        }
        self.messages.extend(other.messages);
        self.target_messages.extend(other.target_messages);
        self.blockers.extend(other.blockers);
        self.out_of_bounds.extend(other.out_of_bounds);
        self.waiting_on.extend(other.waiting_on);
    }

    pub(super) fn memories(&mut self) -> [&mut ManagedState; 3] {
        [&mut self.opening, &mut self.closing, &mut self.settled]
    }

    pub fn waits_on(&self, blocker: &Blocker) -> bool {
        self.waiting_on.contains(blocker)
    }

    /// Takes over what was decided about the targets.
    pub(super) fn with_membership(mut self, membership: Membership<'_>) -> Self {
        self.target_messages.extend(membership.messages);
        self.waiting_on.extend(membership.waiting_on);
        Self {
            members: membership.members,

            ..self
        }
    }

    /// What a sweep makes of this plan when the cluster has no instance left. It may be being taken
    /// apart, so what is gone stays gone.
    pub fn without_rebuilding(self, memory: &ManagedState) -> Self {
        if !self
            .all_actions()
            .any(|action| action.effect() == Effect::Add)
        {
            return self;
        }
        let text = "the load balancer, or a part of it, is gone. It is not made again while the \
                    cluster has no instance; if the cluster is gone, run `elbow teardown`";
        Self {
            hostname: self.hostname,
            inspection: self.inspection,
            messages: vec![Message::warning("", text)],
            waiting_on: vec![Blocker::AnyInstance],
            ..Self::idle(&memory.clone().dormant())
        }
    }

    pub(crate) fn push(&mut self, stage: Stage, step: impl Into<Step>) {
        let step = step.into();
        if !step.actions().is_empty() {
            self.stages.entry(stage).or_default().push(step);
        }
    }

    pub fn phase(&self, phase: Phase) -> impl Iterator<Item = &[Step]> {
        self.stages
            .iter()
            .filter(move |(stage, _)| stage.phase() == phase)
            .map(|(_, steps)| steps.as_slice())
    }

    pub fn all_actions(&self) -> impl Iterator<Item = &Action> {
        self.stages.values().flatten().flat_map(Step::actions)
    }

    pub fn actions(&self, phase: Phase) -> impl Iterator<Item = &Action> {
        self.phase(phase).flatten().flat_map(Step::actions)
    }

    /// What to remember once a phase is through.
    pub fn memory_after(&self, phase: Phase) -> &ManagedState {
        match phase {
            Phase::Prepare => &self.opening,
            Phase::Switch => &self.closing,
            Phase::Retire => &self.settled,
        }
    }

    /// Derives the three memories from the final one and the one that the plan started from.
    pub(super) fn remember(&mut self, mut memory: ManagedState, earlier: &ManagedState) {
        memory.node_ingress = memory
            .node_ingress
            .map(|ingress| ingress.after(earlier.node_ingress.as_ref()));
        self.closing = memory.clone().including(earlier);
        self.opening = ManagedState {
            targets: earlier.targets.clone(),
            pods: Bindings::during_change(memory.pods.as_ref(), earlier.pods.as_ref()),
            ..self.closing.clone()
        };
        memory.node_ingress = memory.node_ingress.map(NodeIngress::settled);
        self.settled = memory;
    }
}
