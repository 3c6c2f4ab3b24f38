//! What planning one load balancer comes to.

use std::collections::BTreeSet;

use super::stages::{Phase, Writes};
use crate::base::Millis;
use crate::base::message::Message;
use crate::cloud::action::Action;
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

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub writes: Writes,
    pub memory: Memories,
    pub status: Status,
    pub waits: Waits,
}

/// What to remember at each point, so that a crash there loses track of nothing.
#[derive(Clone, Debug, Default)]
pub struct Memories {
    /// From before the first write until traffic has moved.
    pub opening: ManagedState,
    /// From then until the leftovers are gone.
    pub closing: ManagedState,
    /// And from then on.
    pub settled: ManagedState,
    /// The members of every pool once traffic has moved.
    pub members: InstanceIds,
    /// The latest spec is not the only one in force, so the one accepted before it is still needed.
    pub keeps_accepted: bool,
}

/// What to tell people. During a replacement, it is about the load balancer that is published.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Absent until the load balancer exists.
    pub hostname: Option<String>,
    pub messages: Vec<Message>,
    /// Those about the targets, which can change without the spec.
    pub target_messages: Vec<Message>,
    /// Who else uses a security group that is to be deleted, in case that fails.
    pub if_in_use: Vec<Message>,
    /// The load balancer as it was found.
    pub inspection: Option<Inspection>,
    /// And as it will be, if this plan is for a whole spec.
    pub layout: Option<Layout>,
    /// What a Service's load balancer will open up, and where that is past a guardrail.
    pub exposure: Option<Exposure>,
    pub out_of_bounds: Vec<String>,
    pub old_defaults: BTreeSet<OldDefault>,
    pub replacement: Option<Summary>,
    /// The plan makes a second load balancer.
    pub builds_other: bool,
}

/// Why this plan cannot be the last.
#[derive(Clone, Debug, Default)]
pub struct Waits {
    pub blockers: Vec<Blocker>,
    /// When there will be more to do, if that is too soon to leave to a sweep.
    pub look_again_at: Option<Millis>,
}

impl Memories {
    pub(super) fn each(&mut self) -> [&mut ManagedState; 3] {
        [&mut self.opening, &mut self.closing, &mut self.settled]
    }

    pub fn after(&self, phase: Phase) -> &ManagedState {
        match phase {
            Phase::Prepare => &self.opening,
            Phase::Switch => &self.closing,
            Phase::Retire => &self.settled,
        }
    }

    /// Derives all three from the `last` one and the one that the plan started from.
    pub(super) fn lead_to(&mut self, mut last: ManagedState, earlier: &ManagedState) {
        last.node_ingress = last
            .node_ingress
            .map(|ingress| ingress.after(earlier.node_ingress.as_ref()));
        self.closing = last.clone().including(earlier);
        self.opening = ManagedState {
            targets: earlier.targets.clone(),
            pods: Bindings::during_change(last.pods.as_ref(), earlier.pods.as_ref()),
            ..self.closing.clone()
        };
        last.node_ingress = last.node_ingress.map(NodeIngress::settled);
        self.settled = last;
    }
}

impl Plan {
    /// A plan that changes nothing.
    pub fn idle(memory: &ManagedState) -> Self {
        let mut plan = Self::default();
        for next in plan.memory.each() {
            next.clone_from(memory);
        }
        plan
    }

    pub fn saying(mut self, messages: impl IntoIterator<Item = Message>) -> Self {
        self.status.messages.extend(messages);
        self
    }

    pub fn at(mut self, hostname: Option<impl Into<String>>) -> Self {
        self.status.hostname = hostname.map(Into::into);
        self
    }

    /// Adds the writes of another load balancer of the same owner, and what holds those back.
    pub(super) fn absorb(&mut self, other: Self) {
        let (status, waits) = (other.status, other.waits);
        self.writes.append(other.writes);
        self.status.messages.extend(status.messages);
        self.status.target_messages.extend(status.target_messages);
        self.status.if_in_use.extend(status.if_in_use);
        self.status.out_of_bounds.extend(status.out_of_bounds);
        self.waits.blockers.extend(waits.blockers);
        let times = [self.waits.look_again_at, waits.look_again_at];
        self.waits.look_again_at = times.into_iter().flatten().min();
    }

    pub fn waits_on(&self, blocker: &Blocker) -> bool {
        self.waits.blockers.contains(blocker)
    }

    /// Takes over what was decided about the targets.
    pub(super) fn with_membership(mut self, membership: Membership<'_>) -> Self {
        self.status.target_messages.extend(membership.messages);
        self.waits.blockers.extend(membership.waiting_on);
        self.memory.members = membership.members;
        self
    }

    /// What a sweep makes of this plan when the cluster has no instance left. Someone may be taking
    /// the cluster apart, so what is gone stays gone.
    pub fn without_rebuilding(self, memory: &ManagedState) -> Self {
        let adds = |action: &Action| action.effect() == Effect::Add;
        if !self.writes.all().any(adds) {
            return self;
        }
        let text = "the load balancer, or a part of it, is gone. It is not made again while the \
                    cluster has no instance; if the cluster is gone, run `elbow teardown`";
        let mut idle = Self::idle(&memory.clone().dormant()).at(self.status.hostname);
        idle.status.inspection = self.status.inspection;
        idle.waits.blockers.push(Blocker::AnyInstance);
        idle.saying([Message::warning("", text)])
    }
}
