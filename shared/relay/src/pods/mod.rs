//! Every decision about pods: which sets to publish and when, and which gates to write.
//!
//! The stack says which pods it needs, in each Service's result. Only it knows what the load balancers
//! really hold, which after a refused edit is not what the Service's annotations say.

mod gates;
mod objects;
mod sending;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use elbow_core::base::Millis;
use elbow_core::base::digest::Digest;
use elbow_core::base::ids::Uid;
use elbow_core::event::report::{Followed, Kind, Report};
use elbow_core::input::endpoints::ObjectRef;
use elbow_core::input::service::Claim;
use elbow_core::model::pods::Family;

use self::gates::Opinion;
pub use self::gates::{GateWrite, Gating};
pub use self::objects::{Entry, NodeState, Object, Pod, ServiceName, Slice};
use self::sending::{Sending, Timing};
use self::view::{Members, View};
use crate::WRITE_TIMEOUT;
use crate::ledger::{Live, Policy};
use crate::notices::{EventCache, Notice};

/// The watch shows what came of a write in about this long.
const WRITE_ECHO: Duration = Duration::from_millis(250);
const WRITE_PAUSE: Duration = Duration::from_secs(2);

pub type Effect = crate::ledger::Effect<GateWrite>;

/// What outlasts the watches, when those have to start again.
#[derive(Debug, Default)]
pub struct Memory {
    /// That of the last set.
    sequence: u64,
    epoch: Millis,
    /// The pods that each object's newest result asks for, and the time of that result.
    follows: BTreeMap<Uid, (Millis, Vec<Followed>)>,
}

impl Memory {
    fn families_of(&self, service: &Uid) -> BTreeSet<Family> {
        let all = self.follows.values().flat_map(|(_, follows)| follows);
        let its_own = all.filter(|followed| followed.service.uid == *service);
        its_own
            .flat_map(|followed| followed.families.clone())
            .collect()
    }
}

/// A Service that elbow serves, or has yet to clean up after.
struct Served {
    live: Live,
    /// Absent unless the stack needs its pods.
    sending: Option<Sending>,
}

pub struct PodSets<'a> {
    policy: Policy<'a>,
    memory: Memory,
    services: BTreeMap<ServiceName, Served>,
    view: View,
    /// By name, because a Service that is made again takes over its namesake's targets.
    members: BTreeMap<ServiceName, Members>,
    /// The pods that wait for a gate.
    waiting: BTreeSet<Uid>,
    /// The Services whose sets have to be worked out again.
    outdated: BTreeSet<ServiceName>,
    events: EventCache,
    pub effects: Vec<Effect>,
}

fn name_of(live: &Live) -> ServiceName {
    (
        live.namespace().unwrap_or_default().into(),
        live.name().into(),
    )
}

impl<'a> PodSets<'a> {
    pub fn new(policy: Policy<'a>, memory: Memory) -> Self {
        Self {
            policy,
            memory,
            services: BTreeMap::new(),
            view: View::default(),
            members: BTreeMap::new(),
            waiting: BTreeSet::new(),
            outdated: BTreeSet::new(),
            events: EventCache::default(),
            effects: Vec::new(),
        }
    }

    pub fn into_memory(self) -> Memory {
        self.memory
    }

    /// Whether every set has been sent and answered, and nothing waits for a pod or for time to pass.
    pub fn is_settled(&self) -> bool {
        let mut sendings = self.services.values().flat_map(|served| &served.sending);
        self.outdated.is_empty()
            && self.waiting.is_empty()
            && sendings.all(Sending::is_settled)
            && self.followed().all(|(_, members)| !members.has_former())
    }

    fn followed(&self) -> impl Iterator<Item = (&ServiceName, &Members)> {
        let is_followed = |name| {
            self.services
                .get(name)
                .is_some_and(|served| served.sending.is_some())
        };
        self.members
            .iter()
            .filter(move |(name, _)| is_followed(*name))
    }

    pub fn saw(&mut self, object: Object, now: Instant) {
        match object {
            Object::Service(live) => self.saw_service(live),
            Object::Slice(service, name, slice) => {
                self.outdated
                    .extend(self.view.put_slice(service, name, slice));
            }
            Object::Node(name, state) => {
                if self.view.nodes.insert(name, state.clone()) != Some(state) {
                    self.outdate_all();
                }
            }
            Object::Pod(uid, pod) => self.saw_pod(uid, pod, now),
        }
    }

    fn outdate_all(&mut self) {
        let followed = self
            .services
            .iter()
            .filter(|(_, served)| served.sending.is_some());
        self.outdated.extend(followed.map(|(name, _)| name.clone()));
    }

    fn outdate_those_with(&mut self, pod: &Uid) {
        let concerned = self.members.iter().filter(|(_, members)| members.has(pod));
        self.outdated
            .extend(concerned.map(|(name, _)| name.clone()));
    }

    fn saw_service(&mut self, live: Live) {
        let name = name_of(&live);
        let earlier = self
            .services
            .remove(&name)
            .filter(|served| served.live.uid() == live.uid());
        if live.matters(self.policy.remit) {
            let sending = earlier.and_then(|served| served.sending);
            self.outdated.insert(name.clone());
            self.services.insert(name, Served { live, sending });
        }
    }

    fn saw_pod(&mut self, uid: Uid, mut pod: Pod, now: Instant) {
        let earlier = self.view.pods.remove(&uid).unwrap_or_default();
        let standing = |pod: &Pod| {
            (
                pod.containers_ready,
                pod.has_gate,
                pod.gating.is_some(),
                pod.both_addresses.clone(),
            )
        };
        // The slice that tells of the same change may have come first.
        if standing(&earlier) != standing(&pod) {
            self.outdate_those_with(&uid);
        }
        if let Some(gating) = &mut pod.gating {
            let earlier = earlier.gating.unwrap_or_default();
            gating.ready_since = pod
                .containers_ready
                .then(|| earlier.ready_since.unwrap_or(now));
            gating.quiet_until = earlier.quiet_until;
            self.waiting.insert(uid.clone());
        } else {
            self.waiting.remove(&uid);
        }
        self.view.pods.insert(uid, pod);
    }

    pub fn lost(&mut self, object: Object) {
        match object {
            Object::Service(live) => {
                self.services.remove(&name_of(&live));
                self.memory.follows.remove(live.uid());
                self.events.retain(|uid| uid != live.uid());
            }
            Object::Slice(service, name, _) => {
                self.view.remove_slice(&service, &name);
                self.outdated.insert(service);
            }
            Object::Node(name, _) => _ = self.view.nodes.remove(&name),
            Object::Pod(uid, _) => {
                self.view.pods.remove(&uid);
                self.waiting.remove(&uid);
                self.outdate_those_with(&uid);
                self.members.retain(|_, members| members.forget(&uid));
            }
        }
    }

    pub fn answered(&mut self, report: Report, now: Instant) {
        if report.kind == Kind::Pods {
            return self.set_answered(report, now);
        }
        let Some(follows) = report.follows else {
            return;
        };
        let (time, known) = self.memory.follows.entry(report.uid).or_default();
        if report.time > *time {
            let named = known
                .iter()
                .chain(&follows)
                .map(|followed| &followed.service);
            self.outdated
                .extend(named.map(|service| (service.namespace.clone(), service.name.clone())));
            (*time, *known) = (report.time, follows);
        }
    }

    fn set_answered(&mut self, report: Report, now: Instant) {
        let mut services = self.services.values_mut();
        let Some(Served {
            live,
            sending: Some(sending),
        }) = services.find(|served| *served.live.uid() == report.uid)
        else {
            return;
        };
        if sending.hear(&report) && self.policy.enforcing {
            let (edit, notices) = (Digest::of(&()), Notice::of(&report, false));
            let news = self.events.filter(&report.uid, &edit, notices, now);
            self.effects.extend(
                news.into_iter()
                    .map(|notice| Effect::Tell(live.clone(), notice)),
            );
        }
    }

    /// Until the watch shows what came of a write, it must not be made again.
    pub fn written(&mut self, uid: &Uid, succeeded: bool, now: Instant) {
        if let Some(gating) = self
            .view
            .pods
            .get_mut(uid)
            .and_then(|pod| pod.gating.as_mut())
        {
            gating.quiet_until = Some(now + if succeeded { WRITE_ECHO } else { WRITE_PAUSE });
        }
    }

    /// Call this only once every kind has been listed.
    pub fn tick(&mut self, epoch: Millis, now: Instant) {
        if std::mem::replace(&mut self.memory.epoch, epoch) != epoch {
            // A result can come after its Service has gone.
            let present =
                BTreeSet::from_iter(self.services.values().map(|served| served.live.uid()));
            self.memory.follows.retain(|uid, _| present.contains(uid));
        }
        let lapsed = self
            .followed()
            .filter(|(_, members)| members.has_lapsed(now));
        self.outdated
            .extend(Vec::from_iter(lapsed.map(|(name, _)| name.clone())));
        for name in std::mem::take(&mut self.outdated) {
            self.update(name, now);
        }
        self.publish(epoch, now);
        if self.policy.enforcing {
            self.write_gates(now);
        }
    }

    fn update(&mut self, name: ServiceName, now: Instant) {
        let Some(served) = self.services.get_mut(&name) else {
            return;
        };
        let uid = served.live.uid().clone();
        let families = self.memory.families_of(&uid);
        if families.is_empty() {
            served.sending = None;
            return;
        }
        let sending = served.sending.get_or_insert_default();
        let members = self.members.entry(name.clone()).or_default();
        let (namespace, name) = name;
        let service = ObjectRef {
            uid,
            namespace,
            name,
        };
        let set = self.view.set_of(service, &families, members, now);
        if set.is_none()
            && self.policy.enforcing
            && served.live.claim(self.policy.remit) == Some(Claim::Ours)
        {
            let news = self.events.filter(
                served.live.uid(),
                &Digest::of(&()),
                vec![Notice::without_slices()],
                now,
            );
            self.effects.extend(
                news.into_iter()
                    .map(|notice| Effect::Tell(served.live.clone(), notice)),
            );
        }
        sending.update(set, now);
    }

    fn publish(&mut self, epoch: Millis, now: Instant) {
        let all = self.services.values().flat_map(|served| &served.sending);
        let timing = Timing::new(self.policy, all, epoch, now);
        for served in self.services.values_mut() {
            let Some(sending) = &mut served.sending else {
                continue;
            };
            if let Some((urgency, event)) = sending.take_due(timing, &mut self.memory.sequence) {
                self.effects.push(Effect::Publish(urgency, event));
            }
        }
    }

    /// What each Service that may hold up a waiting pod knows of it.
    fn opinions(&self) -> HashMap<&Uid, Vec<Opinion<'_>>> {
        let mut opinions = HashMap::<_, Vec<_>>::new();
        for (name, served) in &self.services {
            let is_unanswered = served.live.claim(self.policy.remit) == Some(Claim::Ours)
                && !self.memory.follows.contains_key(served.live.uid());
            if served.sending.is_none() && !is_unanswered {
                continue;
            }
            let selected = self.view.entries(name).map(|(_, entry)| &entry.pod);
            for uid in selected.filter(|&uid| self.waiting.contains(uid)) {
                let opinion = served.sending.as_ref().map(|sending| sending.opinion(uid));
                opinions
                    .entry(uid)
                    .or_default()
                    .push(opinion.unwrap_or_default());
            }
        }
        opinions
    }

    fn write_gates(&mut self, now: Instant) {
        if self.waiting.is_empty() {
            return;
        }
        let opinions = self.opinions();
        let due = self.waiting.iter().filter_map(|uid| {
            let gating = self.view.pods.get(uid)?.gating.as_ref()?;
            gating.next_write(uid, opinions.get(uid).map_or(&[], Vec::as_slice), now)
        });
        for write in Vec::from_iter(due) {
            if let Some(gating) = self
                .view
                .pods
                .get_mut(&write.uid)
                .and_then(|pod| pod.gating.as_mut())
            {
                gating.quiet_until = Some(now + WRITE_TIMEOUT);
            }
            self.effects.push(Effect::Write(write));
        }
    }
}
