//! Every decision about pods: which sets to publish and when, and which gates to write.
//!
//! It does no I/O. Each method takes one piece of news, and leaves its consequences in `effects`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use elbow_core::base::Millis;
use elbow_core::base::digest::Digest;
use elbow_core::base::ids::Uid;
use elbow_core::event::report::{Reason, Report};
use elbow_core::event::{PODS_CHANGED, PodsChange};
use elbow_core::input::endpoints::{Endpoint, PodSet, ServiceRef};
use elbow_core::input::service::Claim;

use super::gates::{GateWrite, Opinion};
use super::objects::{NodeState, Object, Pod, ServiceName, Slice};
use crate::cluster::WRITE_TIMEOUT;
use crate::ledger::{Live, Policy};
use crate::notices::{EventCache, Notice};
use crate::outbox::{About, Outgoing, Urgency, json};

/// A set goes once it has been still for this long, so that a wave of pods makes one call...
const STILLNESS: Duration = Duration::from_millis(250);
/// ...and in any case this long after its first change.
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// While a pod waits for its gate, its set is sent again this often, and the stack looks again. The
/// stack cannot do that by itself: a message gets 50 deliveries, and Lambda stops a chain of events.
const POLL: Duration = Duration::from_secs(5);
/// Each target group makes the polls this much rarer, so that together they take about half of the
/// account's allowance for describing load balancers.
const POLL_PER_GROUP: Duration = Duration::from_millis(200);
/// A digest says nothing of pods, so this is how a set that the table has lost comes back.
const REPEAT: Duration = Duration::from_hours(1);
const WRITE_PAUSE: Duration = Duration::from_secs(2);

pub type Effect = crate::ledger::Effect<GateWrite>;

/// A Service whose targets are its pods.
struct Served {
    live: Live,
    is_v6: bool,
    /// Absent while it has no slice, which says nothing of its pods.
    set: Option<PodSet>,
    /// When the set first differed from the one that was sent, and when it last changed.
    unsent: Option<(Instant, Instant)>,
    sent: Option<Sent>,
    /// From the newest result, and its time.
    verdicts: BTreeMap<Uid, Option<Reason>>,
    target_groups: Vec<String>,
    answered_at: Millis,
}

struct Sent {
    change: PodsChange,
    at: Instant,
    is_answered: bool,
}

pub struct PodSets<'a> {
    policy: Policy<'a>,
    sequence: &'a mut u64,
    services: BTreeMap<ServiceName, Served>,
    /// Of every Service, since any may be edited to have pod targets.
    slices: BTreeMap<ServiceName, BTreeMap<String, Slice>>,
    nodes: HashMap<String, NodeState>,
    pods: HashMap<Uid, Pod>,
    /// The pods that wait for a gate.
    waiting: BTreeSet<Uid>,
    /// The Services whose sets have to be worked out again.
    outdated: BTreeSet<ServiceName>,
    events: EventCache,
    pub effects: Vec<Effect>,
}

impl Served {
    fn gated(&self) -> impl Iterator<Item = &Uid> {
        self.set
            .iter()
            .flat_map(PodSet::pods)
            .filter_map(|pod| pod.gated.as_ref())
    }

    fn awaits_health(&self) -> bool {
        self.gated()
            .any(|uid| self.verdicts.get(uid) != Some(&None))
    }
}

fn name_of(live: &Live) -> ServiceName {
    (
        live.namespace().unwrap_or_default().into(),
        live.name().into(),
    )
}

impl<'a> PodSets<'a> {
    pub fn new(policy: Policy<'a>, sequence: &'a mut u64) -> Self {
        Self {
            policy,
            sequence,
            services: BTreeMap::new(),
            slices: BTreeMap::new(),
            nodes: HashMap::new(),
            pods: HashMap::new(),
            waiting: BTreeSet::new(),
            outdated: BTreeSet::new(),
            events: EventCache::default(),
            effects: Vec::new(),
        }
    }

    pub fn saw(&mut self, object: Object, now: Instant) {
        match object {
            Object::Service(live) => self.saw_service(live),
            Object::Slice(service, name, slice) => {
                // Its label may have moved it from another Service.
                let others = self.slices.range_mut((service.0.clone(), String::new())..);
                for (other, slices) in others.take_while(|(other, _)| other.0 == service.0) {
                    self.outdated
                        .extend(slices.remove(&name).map(|_| other.clone()));
                }
                self.slices
                    .entry(service.clone())
                    .or_default()
                    .insert(name, slice);
                self.outdated.insert(service);
            }
            Object::Node(name, state) => {
                if self.nodes.insert(name, state.clone()) != Some(state) {
                    self.outdated.extend(self.services.keys().cloned());
                }
            }
            Object::Pod(uid, pod) => self.saw_pod(uid, pod, now),
        }
    }

    fn saw_service(&mut self, live: Live) {
        let (name, Live::Service { service, .. }) = (name_of(&live), &live) else {
            return;
        };
        let earlier = self
            .services
            .remove(&name)
            .filter(|served| served.live.uid() == live.uid());
        if !service.has_pod_targets() || service.claim(self.policy.remit) != Claim::Ours {
            return;
        }
        let is_v6 = service.has_ipv6();
        let served = match earlier {
            Some(earlier) => Served {
                live,
                is_v6,
                ..earlier
            },
            None => Served {
                live,
                is_v6,
                set: None,
                unsent: None,
                sent: None,
                verdicts: BTreeMap::new(),
                target_groups: Vec::new(),
                answered_at: 0,
            },
        };
        self.outdated.insert(name.clone());
        self.services.insert(name, served);
    }

    fn saw_pod(&mut self, uid: Uid, mut pod: Pod, now: Instant) {
        let earlier = self.pods.remove(&uid).unwrap_or_default();
        let was_gated = earlier.gating.is_some();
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
        // Any other change that matters shows in a slice too.
        if was_gated || pod.gating.is_some() {
            self.outdated.extend(self.services.keys().cloned());
        }
        self.pods.insert(uid, pod);
    }

    pub fn lost(&mut self, object: Object) {
        match object {
            Object::Service(live) => {
                self.services.remove(&name_of(&live));
                self.events.retain(|uid| uid != live.uid());
            }
            Object::Slice(service, name, _) => {
                let slices = self.slices.entry(service.clone()).or_default();
                slices.remove(&name);
                if slices.is_empty() {
                    self.slices.remove(&service);
                }
                self.outdated.insert(service);
            }
            Object::Node(name, _) => _ = self.nodes.remove(&name),
            Object::Pod(uid, _) => {
                self.pods.remove(&uid);
                self.waiting.remove(&uid);
            }
        }
    }

    /// A result for an earlier set counts too, since each verdict names its pod.
    pub fn answered(&mut self, report: Report, now: Instant) {
        let mut services = self.services.values_mut();
        let Some(served) = services.find(|served| *served.live.uid() == report.uid) else {
            return;
        };
        if let Some(sent) = &mut served.sent {
            sent.is_answered |= (report.epoch, report.resource_version.parse())
                == (sent.change.epoch, Ok(sent.change.sequence));
        }
        if report.time <= served.answered_at || !self.policy.enforcing {
            return;
        }
        let (edit, notices) = (Digest::of(&()), Notice::of(&report, false));
        for notice in self.events.filter(&report.uid, &edit, notices, now) {
            self.effects.push(Effect::Tell(served.live.clone(), notice));
        }
        let verdicts = report
            .gates
            .iter()
            .flat_map(|gate| gate.pods.iter().map(|uid| (uid.clone(), gate.shut.clone())));
        served.verdicts = verdicts.collect();
        (served.answered_at, served.target_groups) = (report.time, report.target_groups);
    }

    /// The watch shows what came of a write in a moment. Until then it must not be made again.
    pub fn written(&mut self, uid: &Uid, succeeded: bool, now: Instant) {
        if let Some(gating) = self.pods.get_mut(uid).and_then(|pod| pod.gating.as_mut()) {
            gating.quiet_until = Some(now + if succeeded { STILLNESS } else { WRITE_PAUSE });
        }
    }

    /// Call this only once every kind has been listed.
    pub fn tick(&mut self, epoch: Millis, now: Instant) {
        for name in std::mem::take(&mut self.outdated) {
            let set = self.set_of(&name);
            if let Some(served) = self.services.get_mut(&name)
                && served.set != set
            {
                served.unsent = Some((served.unsent.map_or(now, |(first, _)| first), now));
                served.set = set;
            }
        }
        self.publish(epoch, now);
        if self.policy.enforcing {
            self.write_gates(now);
        }
    }

    fn set_of(&self, name: &ServiceName) -> Option<PodSet> {
        let served = self.services.get(name)?;
        let slices = self.slices.get(name).filter(|slices| !slices.is_empty())?;
        let entries = slices
            .values()
            .flat_map(|slice| slice.entries.iter().map(|entry| (&slice.ports, entry)));
        let endpoints = entries
            .filter(|(_, entry)| entry.address.is_ipv6() == served.is_v6)
            .map(|(ports, entry)| {
                let pod = self.pods.get(&entry.pod);
                let node = entry.node.as_deref().and_then(|name| self.nodes.get(name));
                Endpoint {
                    address: entry.address,
                    ports,
                    ready: entry.ready,
                    serving: entry.serving,
                    terminating: entry.terminating,
                    containers_ready: pod.is_some_and(|pod| pod.containers_ready),
                    gated: pod.and_then(|pod| pod.gating.as_ref()).map(|_| &entry.pod),
                    has_gate: pod.is_some_and(|pod| pod.has_gate),
                    node_ready: node.map_or(Some(false), |node| node.ready),
                    instance: node.and_then(|node| node.instance.as_ref()),
                }
            });
        let service = ServiceRef {
            uid: served.live.uid().clone(),
            namespace: name.0.clone(),
            name: name.1.clone(),
        };
        Some(PodSet::of(service, &endpoints.collect::<Vec<_>>()))
    }

    fn publish(&mut self, epoch: Millis, now: Instant) {
        let is_polled = |served: &Served| self.policy.enforcing && served.awaits_health();
        let groups: usize = self
            .services
            .values()
            .filter(|served| is_polled(served))
            .map(|served| served.target_groups.len())
            .sum();
        let poll = POLL.max(POLL_PER_GROUP.saturating_mul(groups.try_into().unwrap_or(u32::MAX)));
        for served in self.services.values_mut() {
            let Some(set) = &served.set else { continue };
            let urgency = match (served.unsent, &served.sent) {
                (Some((first, last)), _)
                    if now >= (last + STILLNESS).min(first + LONGEST_DELAY) =>
                {
                    Urgency::Change
                }
                (Some(_), _) | (None, None) => continue,
                (None, Some(sent)) if sent.change.epoch != epoch => Urgency::Listing,
                (None, Some(sent)) if is_polled(served) && now >= sent.at + poll => Urgency::Change,
                (None, Some(sent))
                    if !sent.is_answered && now >= sent.at + self.policy.resend_after =>
                {
                    Urgency::Resend
                }
                (None, Some(sent)) if now >= sent.at + REPEAT => Urgency::Listing,
                (None, Some(_)) => continue,
            };
            let is_the_same = |sent: &Sent| sent.change.epoch == epoch && sent.change.set == *set;
            let change = match served.sent.take().filter(is_the_same) {
                Some(sent) => sent.change,
                None => {
                    *self.sequence += 1;
                    PodsChange {
                        epoch,
                        sequence: *self.sequence,
                        set: set.clone(),
                    }
                }
            };
            let event = Outgoing {
                topic: PODS_CHANGED,
                about: About::Object(set.service.uid.clone()),
                name: format!("the pods of {}", served.live.title()),
                detail: json(&change),
            };
            self.effects.push(Effect::Publish(urgency, event));
            served.unsent = None;
            served.sent = Some(Sent {
                change,
                at: now,
                is_answered: false,
            });
        }
    }

    fn write_gates(&mut self, now: Instant) {
        if self.waiting.is_empty() {
            return;
        }
        let mut opinions = HashMap::<_, Vec<_>>::new();
        for served in self.services.values() {
            for uid in served.gated() {
                let opinion = Opinion {
                    verdict: served.verdicts.get(uid),
                    target_groups: &served.target_groups,
                };
                opinions.entry(uid).or_default().push(opinion);
            }
        }
        for uid in &self.waiting {
            let Some(gating) = self.pods.get_mut(uid).and_then(|pod| pod.gating.as_mut()) else {
                continue;
            };
            if let Some(write) =
                gating.next_write(uid, opinions.get(uid).map_or(&[], Vec::as_slice), now)
            {
                gating.quiet_until = Some(now + WRITE_TIMEOUT);
                self.effects.push(Effect::Write(write));
            }
        }
    }
}
