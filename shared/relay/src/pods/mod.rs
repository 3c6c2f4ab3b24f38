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
use elbow_core::input::endpoints::PodSet;
use elbow_core::input::service::Claim;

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
    needs: BTreeMap<Uid, Need>,
}

/// What an object's newest result says of pods.
#[derive(Debug, Default)]
struct Need {
    time: Millis,
    follows: Vec<Followed>,
    /// It is a binding whose target group elbow may not fill, and that may have targets all the same.
    is_refused: bool,
}

/// A Service, a binding or an Ingress, by name: a Service that is made again takes over its namesake's targets.
type UserName = (&'static str, ServiceName);

/// One that elbow serves, or has yet to clean up after.
struct Served {
    live: Live,
    /// Absent unless the stack needs its pods.
    sending: Option<Sending>,
}

pub struct PodSets<'a> {
    policy: Policy<'a>,
    memory: Memory,
    users: BTreeMap<UserName, Served>,
    /// Every binding, those of the AWS Load Balancer Controller's own making too.
    bindings: BTreeSet<ServiceName>,
    view: View,
    /// Only an Ingress has several, which are told apart by their Services.
    members: BTreeMap<(UserName, Option<String>), Members>,
    /// The pods that wait for a gate.
    waiting: BTreeSet<Uid>,
    /// Those whose sets have to be worked out again.
    outdated: BTreeSet<UserName>,
    events: EventCache,
    pub effects: Vec<Effect>,
}

fn name_of(live: &Live) -> UserName {
    (
        live.kind(),
        (
            live.namespace().unwrap_or_default().into(),
            live.name().into(),
        ),
    )
}

impl Served {
    /// The Services whose pods it has, or would have.
    fn services(&self, memory: &Memory) -> Vec<ServiceName> {
        let followed = memory
            .needs
            .get(self.live.uid())
            .into_iter()
            .flat_map(|need| &need.follows);
        let mut names = Vec::from_iter(followed.map(|followed| followed.service.name.clone()));
        if names.is_empty() {
            names = match &self.live {
                Live::Binding { binding, .. } => vec![binding.spec.service_ref.name.clone()],
                Live::Ingress { written, .. } => Vec::from_iter(written.service_names()),
                other => vec![other.name().into()],
            };
        }
        names
            .into_iter()
            .map(|name| (self.live.namespace().unwrap_or_default().into(), name))
            .collect()
    }

    /// Whether it may have targets of which the stack has told nothing. To open the gates would then let a rollout stop
    /// the last pods that are registered.
    fn is_unanswered(&self, memory: &Memory, policy: Policy<'_>) -> bool {
        let need = memory.needs.get(self.live.uid());
        match &self.live {
            Live::Binding { binding, .. } => {
                !binding.is_unwanted()
                    && binding.spec.target_type != "instance"
                    && need.is_none_or(|need| need.is_refused)
            }
            Live::Ingress { written, .. } => {
                !written.is_unwanted() && !written.metadata.finalizers.is_empty() && need.is_none()
            }
            other => other.claim(policy.remit) == Some(Claim::Ours) && need.is_none(),
        }
    }
}

impl<'a> PodSets<'a> {
    pub fn new(policy: Policy<'a>, memory: Memory) -> Self {
        Self {
            policy,
            memory,
            users: BTreeMap::new(),
            bindings: BTreeSet::new(),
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
        let mut sendings = self.users.values().flat_map(|served| &served.sending);
        self.outdated.is_empty()
            && self.waiting.is_empty()
            && sendings.all(Sending::is_settled)
            && self.followed().all(|(_, members)| !members.has_former())
    }

    fn followed(&self) -> impl Iterator<Item = (&UserName, &Members)> {
        let is_followed = |name| {
            self.users
                .get(name)
                .is_some_and(|served| served.sending.is_some())
        };
        self.members
            .iter()
            .map(|((name, _), members)| (name, members))
            .filter(move |(name, _)| is_followed(*name))
    }

    pub fn saw(&mut self, object: Object, now: Instant) {
        match object {
            Object::User(live) => self.saw_user(live),
            Object::Slice(service, name, slice) => {
                for service in self.view.put_slice(service, name, slice) {
                    self.outdate_users_of(&service);
                }
            }
            Object::Node(name, state) => {
                if self.view.nodes.insert(name, state.clone()) != Some(state) {
                    self.outdate(|served, _| served.sending.is_some());
                }
            }
            Object::Pod(uid, pod) => self.saw_pod(uid, pod, now),
        }
    }

    fn outdate(&mut self, is_concerned: impl Fn(&Served, &Memory) -> bool) {
        let concerned = self
            .users
            .iter()
            .filter(|(_, served)| is_concerned(served, &self.memory));
        self.outdated
            .extend(concerned.map(|(name, _)| name.clone()));
    }

    fn outdate_users_of(&mut self, service: &ServiceName) {
        self.outdate(|served, memory| {
            served.sending.is_some()
                && served.live.namespace() == Some(&service.0)
                && served.services(memory).contains(service)
        });
    }

    fn outdate_those_with(&mut self, pod: &Uid) {
        let concerned = self.members.iter().filter(|(_, members)| members.has(pod));
        self.outdated
            .extend(concerned.map(|((name, _), _)| name.clone()));
    }

    fn saw_user(&mut self, live: Live) {
        let (name, is_binding) = (name_of(&live), live.binding().is_some());
        self.bindings.extend(is_binding.then(|| name.1.clone()));
        let earlier = self
            .users
            .remove(&name)
            .filter(|served| served.live.uid() == live.uid());
        if live.matters(self.policy.remit) && (live.is_joined() || self.policy.remit.external) {
            let sending = earlier.and_then(|served| served.sending);
            self.outdated.insert(name.clone());
            self.users.insert(name, Served { live, sending });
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
            Object::User(live) => {
                let name = name_of(&live);
                self.users.remove(&name);
                if live.binding().is_some() {
                    self.bindings.remove(&name.1);
                }
                self.memory.needs.remove(live.uid());
                self.events.retain(|uid| uid != live.uid());
            }
            Object::Slice(service, name, _) => {
                self.view.remove_slice(&service, &name);
                self.outdate_users_of(&service);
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
        let need = self.memory.needs.entry(report.uid.clone()).or_default();
        if report.time > need.time {
            let is_refused = report.kind == Kind::Binding && report.target_groups.is_empty();
            *need = Need {
                time: report.time,
                follows,
                is_refused,
            };
            self.outdate(|served, _| *served.live.uid() == report.uid);
        }
    }

    fn set_answered(&mut self, report: Report, now: Instant) {
        let mut users = self.users.values_mut();
        let Some(Served {
            live,
            sending: Some(sending),
        }) = users.find(|served| *served.live.uid() == report.uid)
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
            let present = BTreeSet::from_iter(self.users.values().map(|served| served.live.uid()));
            self.memory.needs.retain(|uid, _| present.contains(uid));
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

    fn update(&mut self, name: UserName, now: Instant) {
        let Some(served) = self.users.get_mut(&name) else {
            return;
        };
        let follows = self
            .memory
            .needs
            .get(served.live.uid())
            .map_or(&[][..], |need| &need.follows);
        let Some(first) = follows.first() else {
            served.sending = None;
            return;
        };
        let (sending, (_, (namespace, own_name))) =
            (served.sending.get_or_insert_default(), name.clone());
        let (user, has_set) = (
            ObjectRef {
                uid: served.live.uid().clone(),
                namespace,
                name: own_name,
            },
            sending.has_set(),
        );
        let mut set_of =
            |Followed { service, families }: &Followed, apart: Option<String>, may_be_stranded| {
                self.view.set_of(
                    service.clone(),
                    families,
                    (
                        self.members.entry((name.clone(), apart)).or_default(),
                        may_be_stranded,
                    ),
                    now,
                )
            };
        let set = match served.live {
            Live::Ingress { .. } => {
                let sets = follows.iter().map(|one| {
                    (
                        one.service.name.clone(),
                        set_of(one, Some(one.service.name.clone()), false),
                    )
                });
                Some(PodSet::of_ingress(user, sets.collect()))
            }
            Live::Binding { .. } => set_of(first, None, has_set).map(|set| PodSet {
                binding: Some(user),
                ..set
            }),
            Live::Service { .. } | Live::Node { .. } => set_of(first, None, false),
        };
        // What is kept of a Service that an Ingress has stopped naming would never lapse.
        let own = (name.clone(), Some(String::new()))..(name.clone(), Some(char::MAX.into()));
        self.members
            .extract_if(own, |(_, apart), _| {
                follows
                    .iter()
                    .all(|one| Some(&one.service.name) != apart.as_ref())
            })
            .for_each(drop);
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
        let all = self.users.values().flat_map(|served| &served.sending);
        let timing = Timing::new(self.policy, all, epoch, now);
        for served in self.users.values_mut() {
            let Some(sending) = &mut served.sending else {
                continue;
            };
            if let Some((urgency, event)) = sending.take_due(timing, &mut self.memory.sequence) {
                self.effects.push(Effect::Publish(urgency, event));
            }
        }
    }

    /// What each Service, binding or Ingress that may hold up a waiting pod knows of it.
    fn opinions(&self) -> HashMap<&Uid, Vec<Opinion<'_>>> {
        let mut opinions = HashMap::<_, Vec<_>>::new();
        for served in self.users.values() {
            if served.sending.is_none() && !served.is_unanswered(&self.memory, self.policy) {
                continue;
            }
            let services = served.services(&self.memory);
            let selected = services
                .iter()
                .flat_map(|service| self.view.entries(service))
                .map(|(_, entry)| &entry.pod);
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
            let is_abandoned = |name: &str| {
                self.policy.bindings
                    && !self
                        .bindings
                        .contains(&(gating.namespace.clone(), name.into()))
            };
            gating.next_write(
                uid,
                opinions.get(uid).map_or(&[], Vec::as_slice),
                is_abandoned,
                now,
            )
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
