//! What planning one load balancer comes to.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::stages::{Phase, Writes};
use crate::base::Millis;
use crate::base::ids::Arn;
use crate::base::message::Message;
use crate::base::tags::Cluster;
use crate::cloud::action::Action;
use crate::cloud::effect::Effect;
use crate::cloud::network::TargetGroup;
use crate::cloud::target::InstanceIds;
use crate::input::subject::Subject;
use crate::model::binding::consenting;
use crate::model::exposure::Exposure;
use crate::model::health::Checkup;
use crate::model::health::Layout;
use crate::model::node_ingress::NodeIngress;
use crate::model::old_default::OldDefault;
use crate::model::pods::PodGroups;
use crate::model::replacement::Summary;
use crate::plan::blocker::Blocker;
use crate::plan::health::Inspection;
use crate::plan::record::BalancerRecord;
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
    pub opening: BalancerRecord,
    /// From then until the leftovers are gone.
    pub closing: BalancerRecord,
    /// And from then on.
    pub settled: BalancerRecord,
    /// The members of every pool once traffic has moved. Absent if the plan has not looked at them.
    pub members: Option<InstanceIds>,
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
    /// It has had a load balancer, which someone else has deleted.
    pub is_gone: bool,
    /// The calls that are of a kind to disturb traffic, but touch nothing that carries any.
    pub harmless: Vec<Action>,
    /// The tag that a binding's target group lacks.
    pub lacking_consent: Option<Consent>,
}

/// The consent tag of one target group, with the namespaces that it has to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consent {
    pub group: Arn,
    pub key: String,
    pub namespaces: BTreeSet<String>,
}

impl Consent {
    /// What a group lacks, unless it lets this namespace in.
    pub(crate) fn lacking(cluster: &Cluster, group: &TargetGroup, namespace: &str) -> Option<Self> {
        let mut listed = consenting(cluster, group);
        listed.insert(namespace).then(|| Self {
            group: group.arn.clone(),
            key: cluster.consent_key(),
            namespaces: listed.into_iter().map(Into::into).collect(),
        })
    }

    /// The command that sets it.
    pub fn command(&self) -> String {
        let value = Vec::from_iter(self.namespaces.iter().map(String::as_str)).join(" ");
        format!(
            "aws elbv2 add-tags --resource-arns {} --tags 'Key={},Value={value}'",
            self.group, self.key
        )
    }
}

/// Why this plan cannot be the last.
#[derive(Clone, Debug, Default)]
pub struct Waits {
    pub blockers: Vec<Blocker>,
    /// When there will be more to do, if that is too soon to leave to a sweep.
    pub look_again_at: Option<Millis>,
    /// It moves a listener to pods, and so must stop if their node rules cannot be written.
    pub needs_pod_rules: bool,
}

impl Memories {
    pub(crate) fn each(&mut self) -> [&mut BalancerRecord; 3] {
        [&mut self.opening, &mut self.closing, &mut self.settled]
    }

    pub fn after(&self, phase: Phase) -> &BalancerRecord {
        match phase {
            Phase::Prepare => &self.opening,
            Phase::Switch => &self.closing,
            Phase::Retire => &self.settled,
        }
    }

    /// Derives all three from the `last` one and the one that the plan started from.
    pub(crate) fn lead_to(&mut self, mut last: BalancerRecord, earlier: &BalancerRecord) {
        last.node_ingress = last
            .node_ingress
            .map(|ingress| ingress.after(earlier.node_ingress.as_ref()));
        self.closing = last.clone().including(earlier);
        self.opening = BalancerRecord {
            targets: earlier.targets.clone(),
            pods: PodGroups::during_change(last.pods.as_ref(), earlier.pods.as_ref()),
            ..self.closing.clone().still_waiting(earlier)
        };
        last.node_ingress = last.node_ingress.map(NodeIngress::settled);
        self.settled = last;
    }
}

impl Plan {
    /// A plan that changes nothing.
    pub fn idle(memory: &BalancerRecord) -> Self {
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

    /// Makes `subject` the spec that the load balancer goes by. A live one takes it on before the first
    /// write, because it must not go back to an older spec once it has had a part of this one.
    pub(super) fn accept(&mut self, subject: &Subject) {
        let accepted = Some(Arc::new(subject.clone()));
        let is_new = self.status.hostname.is_none();
        for next in self.memory.each().into_iter().skip(is_new.into()) {
            next.accepted.clone_from(&accepted);
        }
    }

    /// Asks for another look at this time, unless one is due sooner.
    pub(crate) fn look_again(&mut self, time: Option<Millis>) {
        self.waits.look_again_at = self.waits.look_again_at.into_iter().chain(time).min();
    }

    /// Adds the writes of another load balancer of the same owner, and what holds those back.
    pub(super) fn absorb(&mut self, other: Self) {
        let (status, waits) = (other.status, other.waits);
        self.writes.append(other.writes);
        self.status.messages.extend(status.messages);
        self.status.target_messages.extend(status.target_messages);
        self.status.if_in_use.extend(status.if_in_use);
        self.status.out_of_bounds.extend(status.out_of_bounds);
        self.status.harmless.extend(status.harmless);
        self.waits.blockers.extend(waits.blockers);
        self.waits.needs_pod_rules |= waits.needs_pod_rules;
        self.look_again(waits.look_again_at);
    }

    pub fn checkup_if_gone(&self, now: Millis) -> Option<Checkup> {
        let what = self
            .memory
            .settled
            .bound_group
            .as_ref()
            .map_or("load balancer", |_| "target group");
        self.status.is_gone.then(|| Checkup::gone(what, now))
    }

    pub fn waits_on(&self, blocker: &Blocker) -> bool {
        self.waits.blockers.contains(blocker)
    }

    /// Takes over what was decided about the targets.
    pub(crate) fn with_membership(mut self, membership: Membership<'_>) -> Self {
        self.status.target_messages.extend(membership.messages);
        self.waits.blockers.extend(membership.waiting_on);
        self.memory.members = Some(membership.members);
        self.look_again(membership.look_again_at);
        self
    }

    /// What a sweep makes of this plan when the cluster has no instance left. Someone may be taking
    /// the cluster apart, so what is gone stays gone.
    pub fn without_rebuilding(self, memory: &BalancerRecord) -> Self {
        let adds = |action: &Action| action.effect() == Effect::Add;
        if !self.writes.all().any(adds) {
            return self;
        }
        let text = "the load balancer, or a part of it, is gone. It is not made again while the \
                    cluster has no instance; if the cluster is gone, run `elbow teardown`";
        self.withheld(memory, Blocker::AnyInstance, text)
    }

    /// What a repair makes of this plan. A load balancer that someone has only just deleted may be the first
    /// of all that `kops delete cluster` removes, and a new one would be in its way. Nor would that have
    /// the old name, so there is no hurry.
    pub fn without_creating(self, memory: &BalancerRecord) -> Self {
        if !self.writes.all().any(Action::creates_balancer) {
            return self;
        }
        let text = "a load balancer is missing from AWS. The next sweep makes it, under a new DNS name; \
                    `elbow sync` does that now";
        self.withheld(memory, Blocker::Sweep, text)
    }

    pub(crate) fn withheld(self, memory: &BalancerRecord, blocker: Blocker, reason: &str) -> Self {
        let mut idle = Self::idle(&memory.clone().dormant()).at(self.status.hostname);
        (idle.status.is_gone, idle.status.inspection) =
            (self.status.is_gone, self.status.inspection);
        idle.waits.blockers.push(blocker);
        idle.saying([Message::warning("", reason)])
    }

    /// Whether it stands in for one that would make again what someone has deleted.
    pub fn is_withheld(&self) -> bool {
        self.waits_on(&Blocker::AnyInstance) || self.waits_on(&Blocker::Sweep)
    }
}
