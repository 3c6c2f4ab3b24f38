//! Every decision of one epoch's lifetime: what to publish, what to write, and what to send again.
//!
//! It does no I/O. Each method takes one piece of news, and leaves its consequences in `effects`.

mod backends;
mod conditions;
mod digests;
mod live;
mod snapshot;
#[cfg(test)]
mod tests;
mod tracked;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use elbow_core::base::Millis;
use elbow_core::base::digest::Digest;
use elbow_core::base::external::Remit;
use elbow_core::base::ids::Uid;
use elbow_core::event::Change;
use elbow_core::event::Version;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::input::service::Claim;

use self::backends::Backends;
pub use self::backends::Classing;
pub use self::conditions::{APPLIED, CONDITIONS, Condition, Conditions, HEALTHY};
use self::digests::Digesting;
pub use self::live::{Live, Write};
use self::tracked::{PodsOutcome, Tracked, changes};
use crate::notices::{EventCache, Notice};

use crate::outbox::{Outgoing, Urgency};

const RETRY_WRITE_AFTER: Duration = Duration::from_secs(2);
const RETRY_DENIED_WRITE_AFTER: Duration = Duration::from_secs(20);

/// What one epoch passes on to the next.
#[derive(Debug, Default)]
pub struct Memory {
    events: EventCache,
    /// The objects that the API server will not let the relay write to, with its reasons.
    denied: BTreeMap<Uid, String>,
    /// The Services that have had the AWS Load Balancer Controller's finalizer taken off. If it comes
    /// back it stays, and `elbow doctor` reports it.
    taken_over: BTreeSet<Uid>,
}

/// How a write ended.
#[derive(Debug)]
pub enum Written {
    /// With the object as it now is.
    Done(Live),
    /// It was overtaken, or had no answer.
    Failed,
    Denied(String),
}

#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    pub enforcing: bool,
    pub remit: Remit<'a>,
    /// Whether TargetGroupBindings are listed and watched.
    pub bindings: bool,
    /// The same for Ingresses.
    pub ingresses: bool,
    pub resend_after: Duration,
    /// The relay's Lease, as its namespace and its name.
    pub lease: (&'a str, &'a str),
}

#[derive(Debug)]
pub enum Effect<W = (Live, Write)> {
    Publish(Urgency, Outgoing),
    /// Its outcome must be passed back. An object has one write under way at most.
    Write(W),
    Tell(Live, Notice),
}

/// Events that have had no result.
#[derive(Debug)]
struct Pending {
    events: Vec<Outgoing>,
    sent: Instant,
    resends: u32,
}

pub struct Ledger<'a> {
    policy: Policy<'a>,
    memory: Memory,
    epoch: Millis,
    objects: BTreeMap<Uid, Tracked>,
    backends: Backends,
    pending: BTreeMap<(Kind, Uid), Pending>,
    /// When the epoch's first listing ended.
    listed_at: Option<Instant>,
    digesting: Digesting,
    /// How many have been sent.
    digests: u64,
    /// For each Service, the sequence number of the newest set of pods that the stack has answered.
    pod_sets: BTreeMap<Uid, u64>,
    /// The time of the result for this listing's snapshot.
    snapshot_answered: Option<Millis>,
    /// The stack may not know the cluster as it is, so every object has to be sent again.
    pub is_forgotten: bool,
    pub effects: Vec<Effect>,
}

impl<'a> Ledger<'a> {
    pub fn new(policy: Policy<'a>, memory: Memory, epoch: Millis) -> Self {
        Self {
            policy,
            memory,
            snapshot_answered: None,
            is_forgotten: false,
            epoch,
            objects: BTreeMap::new(),
            backends: Backends::default(),
            pending: BTreeMap::new(),
            listed_at: None,
            digesting: Digesting::default(),
            digests: 0,
            pod_sets: BTreeMap::new(),
            effects: Vec::new(),
        }
    }

    /// Ends its epoch.
    pub fn into_memory(self) -> Memory {
        self.memory
    }

    /// How many events have had no result, or cannot even be sent yet.
    pub fn unanswered(&self) -> usize {
        let objects = self.objects.values();
        let unsent = objects.filter(|tracked| tracked.published.is_none());
        self.pending.len() + usize::from(self.awaits_digest()) + unsent.count()
    }

    pub fn saw(&mut self, mut live: Live, gone: bool, now: Instant) {
        self.tick_off(&live);
        self.note_backend(&live, gone, now);
        self.backends.join(&mut live);
        let uid = live.uid().clone();
        self.backends.bystanders.remove(&uid);
        match self.objects.get_mut(&uid) {
            // The answer to a patch can overtake the watch.
            Some(tracked) if tracked.gone || (live.is_older_than(&tracked.live) && !gone) => return,
            Some(tracked) => {
                // An edit that elbow does not act on has the last result too.
                if live.generation() > tracked.live.generation() {
                    tracked.unwritten = tracked.result();
                }
                if !live.is_older_than(&tracked.live) {
                    tracked.live = live;
                }
                (tracked.gone, tracked.retry_at) = (gone, None);
            }
            None if gone || !live.matters(self.policy.remit) => {
                self.backends
                    .bystanders
                    .extend((!gone && live.ingress().is_some()).then_some((uid, live)));
                return;
            }
            None => {
                let tracked = Tracked::new(live);
                self.objects.insert(uid.clone(), tracked);
            }
        }
        self.advance(&uid, now);
    }

    /// Every kind has been listed.
    pub fn listed(&mut self, now: Instant) {
        self.backends_listed(now);
        if self.listed_at.is_some() {
            self.send_digest(now);
        } else {
            self.send_snapshot(now);
        }
    }

    pub fn answered(&mut self, report: Report, now: Instant) {
        let key = (report.kind, report.uid.clone());
        // What the stack lacked before it took this listing's snapshot, it has by now.
        let is_asked = |time| report.listing_wanted_at > Some(time);
        if !self.is_forgotten && self.snapshot_answered.is_some_and(is_asked) {
            self.request_full_listing("the stack has asked for a listing");
        }
        if report.kind == Kind::Drift {
            return self.tell_of_drift(&report);
        }
        if report.epoch != self.epoch {
            return;
        }
        if report.kind == Kind::Digest {
            return self.digest_answered(&report);
        }
        if report.kind == Kind::Pods {
            return self.pods_answered(report, now);
        }
        if report.kind == Kind::Snapshot {
            if report.takes_digests && matches!(self.digesting, Digesting::Unavailable) {
                self.digesting = Digesting::Idle;
            }
            self.snapshot_answered = self.snapshot_answered.max(Some(report.time));
            self.pending.remove(&key);
            for message in &report.messages {
                tracing::warn!("snapshot: {message}");
            }
            return;
        }
        let Some(tracked) = self.objects.get_mut(&report.uid) else {
            return;
        };
        if tracked.published_version() != Some(report.resource_version.as_str()) {
            return;
        }
        self.pending.remove(&key);
        if report.kind != Kind::Node && report.time > tracked.answered && !tracked.gone {
            tracked.answered = report.time;
            tracked.is_served = report.outcome == Outcome::Ready;
            let deleting = tracked.live.claim(self.policy.remit) == Some(Claim::Unwanted);
            // What holds for all routes is said only to a Node that is just getting its own.
            let routine = report.kind == Kind::Route
                && report.outcome == Outcome::Ready
                && tracked.live.reaction(&report, self.policy.remit).is_none();
            if self.policy.enforcing && !routine {
                let recovery =
                    Notice::recovery(&report).filter(|_| tracked.live.is_shown_unhealthy());
                let (edit, notices) = (tracked.live.substance(), Notice::of(&report, deleting));
                let news = self.memory.events.filter(&report.uid, &edit, notices, now);
                for notice in news.into_iter().chain(recovery) {
                    self.effects
                        .push(Effect::Tell(tracked.live.clone(), notice));
                }
            }
            tracked.last = Some(report.into());
            tracked.unwritten = tracked.result();
        }
        self.advance(&key.1, now);
    }

    fn pods_answered(&mut self, report: Report, now: Instant) {
        let newest = self.pod_sets.entry(report.uid.clone()).or_default();
        *newest = report.resource_version.parse().unwrap_or(0).max(*newest);

        let Some(tracked) = self.objects.get_mut(&report.uid) else {
            return;
        };
        if tracked
            .pods
            .as_ref()
            .is_some_and(|pods| pods.time >= report.time)
        {
            return;
        }
        // An attempt that has had to wait does not show that a failure is over.
        if report.outcome == Outcome::Waiting {
            return;
        }

        let (before, mut errors) = (tracked.result(), report.messages);
        errors.retain(|message| report.outcome == Outcome::Failed && message.is_error());
        let has_failed = !errors.is_empty();
        tracked.pods = Some(PodsOutcome {
            time: report.time,
            errors,
        });
        if has_failed || tracked.result() != before {
            tracked.unwritten = tracked.result();
            self.advance(&report.uid, now);
        }
    }

    /// It holds whichever version of the object there is by now.
    fn tell_of_drift(&mut self, report: &Report) {
        let Some(tracked) = self
            .objects
            .get(&report.uid)
            .filter(|_| self.policy.enforcing)
        else {
            return;
        };
        for notice in Notice::of(report, false) {
            if self.memory.events.is_first(&report.uid, &notice) {
                self.effects
                    .push(Effect::Tell(tracked.live.clone(), notice));
            }
        }
    }

    /// Each Service that elbow serves, with the result for its latest version if that has come.
    pub fn services(&self) -> impl Iterator<Item = (&Live, Option<Report>)> {
        let present = self.objects.values().filter(|tracked| !tracked.gone);
        let services = present.filter(|tracked| matches!(tracked.live, Live::Service { .. }));
        let is_over =
            |report: &Report| matches!(report.outcome, Outcome::Deleted | Outcome::Ignored);
        services
            .map(|tracked| (&tracked.live, tracked.result()))
            .filter(move |(_, result)| !result.as_ref().is_some_and(is_over))
    }

    pub fn written(&mut self, uid: &Uid, written: Written, now: Instant) {
        let Some(tracked) = self.objects.get_mut(uid) else {
            return;
        };
        tracked.writing = false;
        let denied_before = tracked.denied_once;
        tracked.denied_once = matches!(written, Written::Denied(_));
        match written {
            Written::Done(mut live) => {
                self.backends.join(&mut live);
                if tracked.is_taking_over && live.takeover(self.policy.remit).is_none() {
                    self.memory.taken_over.insert(uid.clone());
                }
                self.memory.denied.remove(uid);
                // Whatever others have done since, this result has had its say.
                tracked.unwritten.take_if(|report| {
                    match live.reaction(report, self.policy.remit) {
                        // An older definition of a binding has no place for conditions.
                        Some(Write::Conditions(_)) => live.keeps_no_conditions(&tracked.live),
                        reaction => reaction.is_none(),
                    }
                });
                // A webhook can undo a patch. That must not become a tight loop.
                let undone = live.protection(self.policy.remit).is_some()
                    || (tracked.unwritten.is_some() && !tracked.live.is_older_than(&live));
                tracked.retry_at = undone.then(|| now + RETRY_WRITE_AFTER);
                if tracked.live.is_older_than(&live) && !tracked.gone {
                    tracked.live = live;
                }
            }
            Written::Denied(reason) if denied_before => {
                tracked.retry_at = Some(now + RETRY_DENIED_WRITE_AFTER);
                if let Some(notice) = self.memory.events.denial(uid, &reason, now) {
                    self.effects
                        .push(Effect::Tell(tracked.live.clone(), notice));
                }
                self.memory.denied.insert(uid.clone(), reason);
            }
            Written::Denied(_) | Written::Failed => {
                tracked.retry_at = Some(now + RETRY_WRITE_AFTER)
            }
        }
        self.advance(uid, now);
    }

    /// Retries failed writes, and sends again what has had no result. Returns the names of those.
    pub fn tick(&mut self, now: Instant) -> Vec<String> {
        self.time_out_digest(now);
        let due = self.objects.iter_mut().filter_map(|(uid, tracked)| {
            tracked.retry_at.take_if(|time| *time <= now)?;
            Some(uid.clone())
        });
        for uid in due.collect::<Vec<_>>() {
            self.advance(&uid, now);
        }
        let mut resent = Vec::new();
        for ((kind, uid), pending) in &mut self.pending {
            if now < pending.sent + self.policy.resend_after * (1 << pending.resends.min(3)) {
                continue;
            }
            (pending.sent, pending.resends) = (now, pending.resends + 1);
            resent.extend(pending.events.first().map(|event| event.name.clone()));
            let resend = |event: &Outgoing| Effect::Publish(Urgency::Resend, event.clone());
            self.effects.extend(pending.events.iter().map(resend));
            let first_time = matches!(kind, Kind::Service | Kind::Binding | Kind::Ingress)
                && pending.resends == 1
                && self.policy.enforcing;
            if first_time
                && let Some(tracked) = self.objects.get(uid)
                && !tracked.gone
            {
                self.effects
                    .push(Effect::Tell(tracked.live.clone(), Notice::unanswered()));
            }
        }
        resent
    }

    /// Takes whatever step one object is ready for.
    fn advance(&mut self, uid: &Uid, now: Instant) {
        let Policy {
            enforcing, remit, ..
        } = self.policy;
        let Some(tracked) = self.objects.get_mut(uid) else {
            return;
        };
        // Until every Service has been listed, a binding or an Ingress would seem to lack its own.
        if tracked.live.is_joined() && !self.backends.is_whole {
            return;
        }
        let protection = tracked
            .live
            .protection(remit)
            .filter(|_| enforcing && !tracked.gone);
        // The stack hears of a Service that cannot be written to, so that `elbow status` shows it.
        let denial = self
            .memory
            .denied
            .get(uid)
            .filter(|_| !matches!(tracked.live, Live::Node { .. }));
        let substance = Digest::of(&(tracked.live.substance(), tracked.gone, denial.is_some()));
        let mut events = Vec::new();
        let is_edited = tracked.published.as_ref().map(|(_, digest)| digest) != Some(&substance);
        if is_edited || tracked.shows_awaited_hostname() {
            // No earlier result applies to what the object has become.
            (tracked.answered, tracked.unwritten, tracked.is_served) = (0, None, false);
            tracked.last = None;
            let change = match tracked.published.take() {
                _ if tracked.gone => Change::Deleted,
                Some(_) => Change::Modified,
                None => Change::Added,
            };
            // `kubectl wait` must not take what was said of the last version for news of this one.
            if is_edited && change == Change::Modified && tracked.live.condition(APPLIED).is_some()
            {
                let (version, waiting) = (Version::default(), Outcome::Waiting);
                tracked.unwritten = Some(Report::new(Kind::Service, uid, "", version, 0, waiting));
            }
            if protection.is_none() || denial.is_some() {
                let version = tracked.next_version();
                tracked.published_hostname = tracked.live.hostname().map(Into::into);
                events = changes(&tracked.live, (change, &version), denial, self.epoch);
                tracked.published = Some((version, substance));
                let is_news = enforcing
                    && is_edited
                    && self.listed_at.is_some()
                    && !tracked.gone
                    && denial.is_none();
                if is_news
                    && let Some(claim) = tracked.live.claim(remit)
                    && !matches!(claim, Claim::Elsewhere(_))
                {
                    let notice = Notice::started(claim == Claim::Unwanted);
                    self.effects
                        .push(Effect::Tell(tracked.live.clone(), notice));
                }
            } else {
                self.pending
                    .remove(&(tracked.live.result_kind(), uid.clone()));
            }
        }
        if enforcing && !tracked.gone && !tracked.writing && tracked.retry_at.is_none() {
            let write = protection.or_else(|| {
                let reaction = tracked.live.reaction(tracked.unwritten.as_ref()?, remit);
                tracked.unwritten.take_if(|_| reaction.is_none());
                reaction
            });
            let is_due = tracked.is_served && !self.memory.taken_over.contains(uid);
            let takeover = tracked
                .live
                .takeover(remit)
                .filter(|_| is_due && write.is_none());
            tracked.is_taking_over = takeover.is_some();
            let write = write.or(takeover);
            tracked.writing = write.is_some();
            if write.is_none() && tracked.answered > 0 {
                self.memory.denied.remove(uid); // Someone else has written what was due.
            }
            self.effects
                .extend(write.map(|write| Effect::Write((tracked.live.clone(), write))));
        }
        for (kind, event) in events {
            self.send((kind, uid.clone()), vec![event], now);
        }
    }

    fn send(&mut self, key: (Kind, Uid), events: Vec<Outgoing>, now: Instant) {
        self.note_flux(&key.1);
        let urgency = if self.listed_at.is_some() {
            Urgency::Change
        } else {
            Urgency::Listing
        };
        let publish = |event: &Outgoing| Effect::Publish(urgency, event.clone());
        self.effects.extend(events.iter().map(publish));
        let pending = Pending {
            events,
            sent: now,
            resends: 0,
        };
        self.pending.insert(key, pending);
    }
}
