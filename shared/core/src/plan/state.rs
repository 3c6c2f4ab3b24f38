//! What is stored for each load balancer, and how that changes while its plan is carried out.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::message::Message;
use crate::base::{Millis, is_default};
use crate::cloud::target::BackendPool;
use crate::event::report::Followed;
use crate::event::report::{Outcome, Report};
use crate::input::endpoints::ObjectRef;
use crate::input::subject::Subject;
use crate::model::application::{Share, StackId};
use crate::model::health::{Checkup, Flow, Layout};
use crate::model::pods::Family;
use crate::plan::aftereffects::Aftereffects;
use crate::plan::balancer::{Plan, Verdict};
use crate::plan::record::BalancerRecord;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
// The traits themselves are in `migration.rs`.
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct BalancerState {
    pub memory: BalancerRecord,
    #[serde(flatten)]
    pub spec: SpecState,
    #[serde(flatten)]
    pub targets: TargetState,
    /// The node rules may not match `memory.node_ingress`.
    pub rules_pending: bool,
    pub wrote_at: Millis,
    pub failing_since: Option<Millis>,
    #[serde(skip_serializing_if = "is_default")]
    pub aftereffects: Aftereffects,
    #[serde(skip_serializing_if = "is_default")]
    pub layout: Option<Layout>,
    #[serde(skip_serializing_if = "is_default")]
    pub checkup: Option<Checkup>,
    /// The guardrails that it is past.
    #[serde(skip_serializing_if = "is_default")]
    pub out_of_bounds: Vec<String>,
    /// Its load balancer has passed to another Service. See `heirs.rs`.
    #[serde(skip_serializing_if = "is_default")]
    pub has_heir: bool,
}

/// How far AWS is known to match the object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpecState {
    /// Read from older items, and never written. See `migration.rs`.
    #[serde(rename = "accepted", skip_serializing)]
    pub(super) shared_accepted: Option<Arc<Subject>>,
    /// Classic listeners that AWS would not make. Each try would drop a port for a moment, so a spec
    /// that has them counts as refused.
    pub rejected: Option<(Digest, Message)>,
    /// Of the desired state that AWS is known to match. Cleared before the first write, so that an
    /// edit that is undone half-way is still repaired.
    pub fingerprint: Option<Digest>,
    pub cleanup: Option<Cleanup>,
    /// When AWS was last read in full, with success.
    pub checked_at: Millis,
    /// The last result, without its messages about targets.
    pub report: Option<Report>,
    /// In observe mode, the address families of the pods that enforcing would register.
    #[serde(skip_serializing_if = "is_default")]
    pub planned_families: Option<BTreeSet<Family>>,
    /// The Service whose pods a binding holds, or would.
    #[serde(skip_serializing_if = "is_default")]
    pub followed_service: Option<ObjectRef>,
    /// The same for an Ingress. Absent for as long as it may have target groups that are not known.
    #[serde(skip_serializing_if = "is_default")]
    pub followed_services: Option<Vec<Followed>>,
}

/// How far the targets are known to match the Nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TargetState {
    /// Of the Nodes that the targets are known to match.
    #[serde(rename = "roster")]
    pub nodes: Option<Digest>,
    /// Of the members of every pool. Absent while they are changing.
    pub members: Option<Digest>,
    /// When a change of nodes last caused a write.
    pub retargeted_at: Millis,
    /// A mass removal of targets is waiting for approval.
    pub held: bool,
    /// It has no targets, and the Nodes are not all known. Until they are, it is not called ready.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_listing: bool,
    #[serde(rename = "targetMessages")]
    pub messages: Vec<Message>,
}

/// The part of a state that every change of a Node, and every sweep, rewrites. It is stored apart from
/// the rest, which is several times as large. Without it, the members are read from AWS, and the last
/// check only looks older than it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateCache {
    nodes: Option<Digest>,
    members: Option<Digest>,
    retargeted_at: Millis,
    wrote_at: Millis,
    checked_at: Millis,
    health_checked_at: Millis,
    reported_at: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cleanup {
    Done,
    /// A later look found nothing that a lagging read had hidden.
    Verified,
}

impl BalancerState {
    pub fn cache(&self) -> StateCache {
        let checkup = self.checkup.as_ref();
        StateCache {
            nodes: self.targets.nodes.clone(),
            members: self.targets.members.clone(),
            retargeted_at: self.targets.retargeted_at,
            wrote_at: self.wrote_at,
            checked_at: self.spec.checked_at,
            health_checked_at: checkup.map_or(0, |checkup| checkup.summary.checked_at),
            reported_at: self.spec.report.as_ref().map_or(0, |report| report.time),
        }
    }

    pub fn with_cache(mut self, cache: StateCache) -> Self {
        (self.targets.nodes, self.targets.members) = (cache.nodes, cache.members);
        (self.targets.retargeted_at, self.wrote_at) = (cache.retargeted_at, cache.wrote_at);
        let later = [cache.checked_at, cache.health_checked_at, cache.reported_at];
        for (time, later) in self.times_of_looking().into_iter().zip(later) {
            time.into_iter().for_each(|time| *time = later.max(*time));
        }
        self
    }

    /// When AWS was last read, when its health was, and when the last result was sent.
    fn times_of_looking(&mut self) -> [Option<&mut Millis>; 3] {
        let checkup = self.checkup.as_mut();
        [
            Some(&mut self.spec.checked_at),
            checkup.map(|checkup| &mut checkup.summary.checked_at),
            self.spec.report.as_mut().map(|report| &mut report.time),
        ]
    }

    /// What stays true however the targets change afterwards.
    pub fn lasting(&self) -> Self {
        let mut lasting = self.clone();
        (lasting.targets.nodes, lasting.targets.members) = (None, None);
        lasting
    }

    /// Differs between two states unless they differ only in the times that the cache holds.
    pub fn gist(&self) -> Digest {
        let mut timeless = self.clone();
        (timeless.targets.retargeted_at, timeless.wrote_at) = (0, 0);
        // That it has ever been checked does count, because that shows that it has served.
        for time in timeless.times_of_looking().into_iter().flatten() {
            *time = Millis::from(*time > 0);
        }
        Digest::of(&timeless)
    }

    /// Whether elbow may have made or adopted something for this key.
    pub fn is_engaged(&self) -> bool {
        self.memory.is_engaged()
    }

    /// The address families of the pods that its load balancers need. Nothing is known of that until
    /// AWS has been read, because a load balancer may be there already.
    pub fn pod_families(&self) -> Option<BTreeSet<Family>> {
        let outcome = self.spec.report.as_ref().map(|report| report.outcome);
        let is_known =
            self.is_engaged() || self.spec.checked_at > 0 || outcome == Some(Outcome::Ignored);
        let served = is_known.then(|| self.memory.pod_families());
        self.spec.planned_families.clone().or(served)
    }

    /// Whether it has been removed, and a second look has found nothing left.
    pub fn is_finished(&self) -> bool {
        self.spec.cleanup == Some(Cleanup::Verified)
    }

    /// Whether an Ingress's rules have been taken away, so that all that is left is to tidy up.
    pub(crate) fn has_left(&self) -> bool {
        self.memory.accepted.is_none() && self.memory.leaving_since.is_some()
    }

    pub fn is_unhealthy(&self) -> bool {
        self.checkup
            .as_ref()
            .is_some_and(|checkup| checkup.summary.state == Flow::Unhealthy)
    }

    /// What an inspection outside its lease makes of its health and its layout.
    pub fn inspected(&self, plan: &Plan, now: Millis) -> (Option<Checkup>, Option<Layout>) {
        let found = plan.status.inspection.as_ref();
        let earlier = self.checkup.as_ref().filter(|earlier| !earlier.is_gone);
        let checkup = found.and_then(|found| found.checkup(earlier, self.wrote_at, now));
        (
            checkup.or(plan.checkup_if_gone(now)),
            found.map(|found| found.layout.clone()),
        )
    }

    /// Whether it has instances as targets, and those are not known to match the Nodes.
    pub fn has_unknown_targets(&self) -> bool {
        self.memory.follows_nodes() && self.targets.nodes.is_none()
    }

    /// The pools whose members follow the Nodes.
    pub fn pools(&self) -> impl Iterator<Item = &BackendPool> {
        self.memory
            .each()
            .flat_map(|memory| &memory.targets)
            .flat_map(|targets| &targets.pools)
    }

    /// The names of those that are Classic load balancers.
    pub fn classic_names(&self) -> impl Iterator<Item = &String> {
        self.pools().filter_map(|pool| match pool {
            BackendPool::Classic(name) => Some(name),
            BackendPool::Group(_) | BackendPool::Shared(..) => None,
        })
    }

    pub fn last_report(&self) -> Option<Report> {
        let mut report = self.spec.report.clone()?;
        if self.targets.awaits_listing && report.outcome == Outcome::Ready {
            report.outcome = Outcome::Waiting;
        }
        report.health = self.checkup.as_ref().map(|checkup| checkup.summary.clone());
        let messages = [report.messages.clone(), self.targets.messages.clone()].concat();
        Some(report.with_messages(messages))
    }

    /// Notes that AWS is about to stop matching the old spec.
    pub fn begin_spec(&mut self, verdict: Verdict) {
        self.spec.fingerprint = None;
        if verdict != Verdict::Removed {
            self.spec.cleanup = None;
        }
    }

    /// Ties a new member to the load balancer that is about to be changed for it, so that after a crash it leads there
    /// whatever it asks for by then. Says whether that needs saving.
    pub fn enlist(&mut self, stack: &StackId, plan: &Plan) -> bool {
        let is_new = !self.is_engaged() && plan.memory.settled.is_engaged();
        if is_new {
            self.begin_spec(Verdict::Accepted);
            self.memory.origin = plan.memory.settled.origin;
            self.memory.share = Some(Share::of(stack.clone()));
        }
        is_new
    }

    /// Takes on what must be remembered before a plan's first write. Says whether that needs saving.
    pub fn open(&mut self, plan: &Plan) -> bool {
        let writes = !plan.writes.is_empty();
        let needs_saving = writes || plan.memory.opening != self.memory;
        self.rules_pending |= plan.memory.opening.ingresses(&[]) != self.memory.ingresses(&[]);
        self.memory = plan.memory.opening.clone();
        self.targets.nodes = None;
        if writes {
            self.targets.members = None;
        }
        needs_saving
    }

    /// After a phase has failed, traffic may be on the old pools or on those of the `next` memory.
    /// Until the change is through, both follow the nodes.
    pub fn follow_both(&mut self, next: BalancerRecord) {
        if let Some(mut targets) = next.targets {
            if let Some(old) = self.memory.targets.take() {
                targets.pools.extend(old.pools);
            }
            self.memory.targets = Some(targets);
        }
    }
}
