//! The relay's own decisions, between the model's cluster and its stack.
//!
//! This stands in for the relay's I/O alone: watches that miss nothing, and writes that take no time.

use std::time::{Duration, Instant};

use elbow_core::base::Millis;
use elbow_core::base::external::Remit;
use elbow_core::event::report::{Kind, Report};
use elbow_core::event::{Function, SERVICE_CHANGED, Version};
use elbow_relay_core::ledger::Classing;
use serde_json::json;

use elbow_relay_core::ledger::Conditions;
use elbow_relay_core::ledger::{Effect, Ledger, Live, Policy, Write, Written};
use elbow_relay_core::outbox::Outgoing;
use elbow_relay_core::pods::{GateWrite, PodSets};
use serde_json::Value;

use super::watches::{Sighting, Watched};
use crate::{MINUTE, SECOND, Sabotage, Sim};

/// A listing that is called for early comes no sooner than this after the last.
const LISTING_PAUSE: Millis = 5 * SECOND;
/// Pods that have waited this long since anything last changed are going to go on waiting.
const STALLED: Millis = 100 * SECOND;
/// And so are events that have had no result.
const UNANSWERED: Millis = 20 * MINUTE;

/// What the relay and the API server have written to an object.
#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub has_finalizer: bool,
    /// An Ingress's, which say whose load balancer it has.
    pub finalizers: Vec<String>,
    pub is_deleting: bool,
    pub hostname: Option<String>,
    pub conditions: Conditions,
    pub unavailable: Option<(bool, String)>,
}

pub(crate) struct Relay {
    policy: Policy<'static>,
    ledger: Ledger<'static>,
    pods: PodSets<'static>,
    watched: Watched,
    /// The relay's clock starts here when the model's is at zero.
    origin: Instant,
    listed_at: Millis,
    /// When the cluster or AWS last changed.
    changed_at: Millis,
    writes: usize,
    /// It is not running.
    is_down: bool,
}

impl Relay {
    fn new(policy: Policy<'static>, origin: Instant) -> Self {
        Self {
            policy,
            ledger: Ledger::new(policy, Default::default(), 0),
            pods: PodSets::new(policy, Default::default()),
            watched: Watched::default(),
            origin,
            listed_at: 0,
            changed_at: 0,
            writes: 0,
            is_down: true,
        }
    }

    fn clock(&self, now: Millis) -> Instant {
        self.origin + Duration::from_millis(now)
    }
}

impl Sim {
    /// From now on the relay decides what is sent. It starts with the first [`Self::relist`].
    pub fn install_relay(&mut self) {
        let settings = self.lambda.deployment.of(Function::Sweep);
        let policy = Policy {
            enforcing: true,
            remit: Remit {
                class: None,
                external: settings.external.enabled || !(settings.bindings || settings.ingresses),
            },
            bindings: settings.bindings,
            ingresses: settings.ingresses,
            resend_after: Duration::from_secs(30),
            lease: ("kube-system", "elbow-relay"),
        };
        self.relay = Some(Relay::new(policy, Instant::now()).into());
        self.state().inbox = Some(Vec::new());
    }

    pub(crate) fn has_relay(&self) -> bool {
        self.lambda.state.borrow().inbox.is_some()
    }

    /// It forgets all that it knew, and is down until the next [`Self::relist`].
    pub(crate) fn restart_relay(&mut self) -> &mut Self {
        if let Some(relay) = &mut self.relay {
            **relay = Relay::new(relay.policy, relay.origin);
            self.trace(format_args!("the relay stops"));
            for name in self.cluster.workloads.keys() {
                self.doubt_unselected_pods(name);
            }
            self.state().judge.has_blind_relay = true;
        }
        self
    }

    /// Only the relay knows of the pods that a Service no longer selects.
    fn doubt_unselected_pods(&self, name: &str) {
        let selector = self
            .cluster
            .etcd
            .services
            .get(name)
            .map(|(service, _)| service.selector);
        let pods = self
            .cluster
            .workloads
            .get(name)
            .into_iter()
            .flat_map(|workload| &workload.pods);
        for pod in pods.filter(|pod| Some(pod.label) != selector) {
            self.state().judge.doubt_pod(pod.address);
        }
    }

    /// Has the relay poll again for the gates that it had been left to wait for.
    pub(crate) fn rouse_relay(&mut self) {
        let now = self.now();
        self.relay
            .iter_mut()
            .for_each(|relay| relay.changed_at = now);
    }

    pub(crate) fn resume_relay(&mut self) {
        if self.relay.as_ref().is_some_and(|relay| relay.is_down) {
            self.relist();
        }
    }

    fn with_relay<T>(&mut self, work: impl FnOnce(&mut Self, &mut Relay) -> T) -> T {
        let mut relay = self.relay.take().unwrap();
        let result = work(self, &mut relay);
        self.relay = Some(relay);
        result
    }

    pub(super) fn list_in_full(&mut self) -> &mut Self {
        self.with_relay(Self::begin_epoch);
        self
    }

    fn begin_epoch(&mut self, relay: &mut Relay) {
        let ended = std::mem::replace(
            &mut relay.ledger,
            Ledger::new(relay.policy, Default::default(), 0),
        );
        relay.ledger = Ledger::new(relay.policy, ended.into_memory(), self.cluster.epoch);
        if std::mem::take(&mut relay.is_down) {
            relay.watched = Watched::default();
        }
        self.list(relay);
    }

    pub(super) fn list_for_digest(&mut self) -> &mut Self {
        let now = self.now();
        let goes_on = self.with_relay(|sim, relay| {
            sim.turn(relay, true);
            let is_busy = relay.is_down || relay.ledger.awaits_digest();
            let is_listing = !is_busy && relay.ledger.list_again(relay.clock(now));
            if is_listing {
                sim.list(relay);
            }
            is_busy || is_listing
        });
        if goes_on { self } else { self.relist() }
    }

    fn list(&mut self, relay: &mut Relay) {
        let now = relay.clock(self.now());
        let class =
            json!({"metadata": {"name": "alb"}, "spec": {"controller": "ingress.k8s.aws/alb"}});
        relay.ledger.saw_classing(
            Classing::Class(serde_json::from_value(class).unwrap()),
            false,
            now,
        );
        for live in self.live_objects() {
            relay.ledger.saw(live, false, now);
        }
        relay.ledger.listed(now);
        (relay.listed_at, relay.changed_at) = (self.now(), self.now());
        self.turn(relay, true);
    }

    /// Whether the stack has answered a digest, or a full listing, and found nothing amiss.
    pub(crate) fn is_relay_content(&self) -> bool {
        self.relay
            .as_ref()
            .is_some_and(|relay| !relay.ledger.is_forgotten && relay.ledger.unanswered() == 0)
    }

    /// An object that has the finalizer stays until the relay takes that off.
    pub(super) fn mark_deleted(&mut self, uid: String) -> &mut Self {
        self.cluster
            .statuses
            .entry(uid.clone())
            .or_default()
            .is_deleting = true;
        self.touch(&uid);
        self
    }

    /// Gives an object a new resourceVersion, or lets it go.
    pub(crate) fn touch(&mut self, uid: &str) {
        let (revision, status) = (self.next_revision(), self.cluster.statuses[uid].clone());
        let etcd = &mut self.cluster.etcd;
        if let Some((_, version)) = etcd.versions().find(|(own, _)| *own == uid) {
            *version = revision;
        }
        if status.is_deleting && !status.has_finalizer {
            etcd.services.retain(|_, (service, _)| service.uid != uid);
            etcd.bindings.retain(|_, (binding, _)| binding.uid != uid);
            etcd.ingresses.retain(|_, (ingress, _)| ingress.uid != uid);
        }
    }

    /// Runs the cluster, the relay and the stack until `limit`, or until none has anything left to do.
    /// Says whether that is so.
    pub(crate) fn run_with_relay(&mut self, limit: Millis) -> bool {
        self.with_relay(|sim, relay| {
            loop {
                let now = sim.now();
                let is_stalled = now > relay.changed_at + STALLED;
                sim.turn(relay, !is_stalled);
                let silence = now - relay.changed_at.min(now);
                let is_asking = (relay.ledger.unanswered() > 0 || relay.ledger.is_forgotten)
                    && silence < UNANSWERED;
                let is_following = !relay.pods.is_settled() && silence <= STALLED;
                let is_busy = silence == 0
                    || sim.has_ending_pods()
                    || (!relay.is_down && (is_asking || is_following));
                if now >= limit {
                    return false;
                }
                let pause = match silence {
                    ..SECOND => SECOND / 4,
                    SECOND..STALLED => 5 * SECOND / 4,
                    _ => 10 * SECOND,
                };
                let until = limit.min(now + pause);
                let is_idle = sim.lambda.run(until);
                let has_news = sim
                    .state()
                    .inbox
                    .as_ref()
                    .is_some_and(|inbox| !inbox.is_empty());
                if is_idle && !is_busy && !has_news {
                    return true;
                }
                sim.state().now = until;
            }
        })
    }

    /// Lets the relay see all that has happened, and carries out what it decides.
    fn turn(&mut self, relay: &mut Relay, follows_pods: bool) {
        let (now, clock) = (self.now(), relay.clock(self.now()));
        let writes = self.state().writes;
        let has_changed = self.tend_workloads() | self.note_changes(&mut relay.watched);
        if has_changed || std::mem::replace(&mut relay.writes, writes) != writes {
            relay.changed_at = now;
        }
        let results = self.state().inbox.replace(Vec::new()).unwrap_or_default();
        if relay.is_down {
            return;
        }
        for (object, is_gone) in relay.watched.take_news() {
            match object {
                Sighting::Live(live) => relay.ledger.saw(live, is_gone, clock),
                Sighting::ForPods(object) if is_gone => relay.pods.lost(object),
                Sighting::ForPods(object) => relay.pods.saw(object, clock),
            }
        }
        for report in results {
            if matches!(
                report.kind,
                Kind::Service | Kind::Binding | Kind::Pods | Kind::Ingress
            ) {
                relay.pods.answered(self.as_heard(report.clone()), clock);
            }
            relay.ledger.answered(report, clock);
        }
        relay.ledger.tick(clock);
        if follows_pods || relay.changed_at == now {
            relay.pods.tick(self.cluster.epoch, clock);
        }
        self.carry_out(relay);
        if relay.ledger.is_forgotten && now >= relay.listed_at + LISTING_PAUSE {
            self.cluster.epoch = now.max(self.cluster.epoch + 1);
            self.trace(format_args!("the relay lists the cluster"));
            self.begin_epoch(relay);
        }
    }

    /// A relay that goes by the latest annotations, if that is the sabotage.
    fn as_heard(&self, mut report: Report) -> Report {
        if self.state().table.sabotage == Some(Sabotage::FollowedPods) {
            let mut services = self.cluster.etcd.services.values();
            let asks_for_pods = services.any(|(service, _)| {
                service.uid == report.uid.as_str() && service.says("nlb-target-type", "ip")
            });
            report
                .follows
                .iter_mut()
                .for_each(|follows| follows.retain(|_| asks_for_pods));
        }
        report
    }

    fn carry_out(&mut self, relay: &mut Relay) {
        let clock = relay.clock(self.now());
        while !relay.ledger.effects.is_empty() {
            for effect in std::mem::take(&mut relay.ledger.effects) {
                match effect {
                    Effect::Publish(_, event) => self.send(&event),
                    Effect::Write((live, write)) => {
                        relay
                            .ledger
                            .written(live.uid(), self.patch(&live, write), clock);
                        relay.changed_at = self.now();
                    }
                    Effect::Tell(..) => {}
                }
            }
        }
        for effect in std::mem::take(&mut relay.pods.effects) {
            match effect {
                Effect::Publish(_, event) => self.send(&event),
                Effect::Write(write) => {
                    relay.pods.written(&write.uid, true, clock);
                    self.write_gate(write);
                }
                Effect::Tell(..) => {}
            }
        }
    }

    fn send(&self, event: &Outgoing) {
        if event.topic == SERVICE_CHANGED {
            let detail: Value = serde_json::from_str(&event.detail).unwrap();
            let text = |field: &str| detail["object"]["metadata"][field].as_str().unwrap();
            let version = Version {
                epoch: detail["epoch"].as_u64().unwrap(),
                resource_version: text("resourceVersion").parse().unwrap(),
            };
            let (name, uid) = (text("name"), text("uid"));
            let service = self
                .cluster
                .etcd
                .services
                .get(name)
                .map(|(service, _)| service);
            let wanted = service.filter(|service| {
                service.uid == uid
                    && !self
                        .cluster
                        .statuses
                        .get(uid)
                        .is_some_and(|status| status.is_deleting)
            });
            self.state().judge.expect(
                name,
                uid,
                version,
                wanted.and_then(|service| service.promise()),
            );
        }
        self.state().publish(event.topic, &event.detail);
    }

    fn patch(&mut self, live: &Live, write: Write) -> Written {
        let uid = live.uid().as_str();
        if self.live_object(uid).is_none() {
            return Written::Failed;
        }
        let status = self.cluster.statuses.entry(uid.into()).or_default();
        match write {
            Write::Finalizers(finalizers) => {
                (status.has_finalizer, status.finalizers) = (!finalizers.is_empty(), finalizers)
            }
            Write::Hostname(hostname) => {
                status.hostname.clone_from(&hostname);
                self.trace(format_args!("{} shows {hostname:?}", live.name()));
            }
            Write::Conditions(conditions) => {
                for (kind, condition) in conditions {
                    status.conditions.remove(kind);
                    status
                        .conditions
                        .extend(condition.map(|condition| (kind, condition)));
                }
            }
            Write::Network {
                unavailable,
                message,
            } => status.unavailable = Some((unavailable, message)),
        }
        self.touch(uid);
        self.live_object(uid).map_or(Written::Failed, Written::Done)
    }

    fn write_gate(&mut self, write: GateWrite) {
        let mut pods = self
            .cluster
            .workloads
            .values_mut()
            .flat_map(|workload| &mut workload.pods);
        if let Some(pod) = pods.find(|pod| pod.uid == write.uid.as_str()) {
            pod.shut = write.shut.clone().map(Some);
            self.trace(format_args!(
                "the gate of {} has {:?}",
                write.uid, write.shut
            ));
        }
    }
}
