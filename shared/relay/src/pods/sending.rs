//! When one Service's set of pods is sent, and what the stack has said of it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use elbow_core::base::Millis;
use elbow_core::base::ids::Uid;
use elbow_core::event::report::{Reason, Report};
use elbow_core::event::{PODS_CHANGED, PodsChange, Version};
use elbow_core::input::endpoints::PodSet;

use super::gates::Opinion;
use crate::ledger::Policy;
use crate::outbox::{About, Outgoing, Urgency, json};

/// A set goes once it has been still for this long, so that a wave of pods makes one call...
const STILLNESS: Duration = Duration::from_millis(250);
/// ...and in any case this long after its first change.
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// While something waits for a pod to be healthy, its set is sent again this often, and the stack looks
/// again. The stack cannot do that by itself: a message gets 50 deliveries, and Lambda stops a chain
/// of events.
const POLL: Duration = Duration::from_secs(5);
/// Each target group makes the polls this much rarer, so that together they take about half of the
/// account's allowance for describing load balancers.
const POLL_PER_GROUP: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Sending {
    set: Option<PodSet>,
    /// When the set first differed from the one that was sent, and when it last changed.
    unsent: Option<(Instant, Instant)>,
    sent: Option<Sent>,
    /// From the newest result, and its time.
    verdicts: BTreeMap<Uid, Option<Reason>>,
    target_groups: Vec<String>,
    is_handing_over: bool,
    answered_at: Millis,
}

struct Sent {
    change: PodsChange,
    first_at: Instant,
    last_at: Instant,
    is_answered: bool,
    terminating_are_out: bool,
}

/// What is the same for every set, at one moment.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    epoch: Millis,
    now: Instant,
    /// Absent in observe mode, where nothing is going to become healthy.
    poll: Option<Duration>,
    resend_after: Duration,
}

impl Timing {
    pub fn new<'a>(
        policy: Policy<'_>,
        all: impl Iterator<Item = &'a Sending>,
        epoch: Millis,
        now: Instant,
    ) -> Self {
        let polled = all.filter(|sending| sending.has_shut_gate() || sending.is_handing_over);
        let groups: usize = polled.map(|sending| sending.target_groups.len()).sum();
        let poll = POLL.max(POLL_PER_GROUP.saturating_mul(groups.try_into().unwrap_or(u32::MAX)));
        Self {
            epoch,
            now,
            poll: policy.enforcing.then_some(poll),
            resend_after: policy.resend_after,
        }
    }
}

impl Sending {
    pub fn update(&mut self, set: Option<PodSet>, now: Instant) {
        if self.set == set {
            return;
        }

        let is_known = |set: &PodSet| {
            self.sent.as_ref().is_some_and(|sent| {
                sent.terminating_are_out && sent.change.set.running() == set.running()
            })
        };
        let news = set
            .as_ref()
            .filter(|&set| self.unsent.is_some() || !is_known(set));
        self.unsent = news.map(|_| (self.unsent.map_or(now, |(first, _)| first), now));
        self.set = set;
    }

    pub fn has_set(&self) -> bool {
        self.set.is_some()
    }

    pub fn is_settled(&self) -> bool {
        let is_answered = self.sent.as_ref().is_some_and(|sent| sent.is_answered);
        self.set.is_none() || (self.unsent.is_none() && is_answered && !self.is_handing_over)
    }

    /// Says whether it is the newest result. One for an earlier set counts too, since each of its
    /// verdicts names its pod.
    pub fn hear(&mut self, report: &Report) -> bool {
        if let Some(sent) = &mut self.sent {
            let (epoch, resource_version) = (sent.change.epoch, sent.change.sequence);
            if report.answers(Version {
                epoch,
                resource_version,
            }) {
                (sent.is_answered, sent.terminating_are_out) = (true, report.terminating_are_out);
            }
        }
        if report.time <= self.answered_at {
            return false;
        }
        let gates = report.gates.iter();
        self.verdicts = gates
            .flat_map(|gate| gate.pods.iter().map(|uid| (uid.clone(), gate.shut.clone())))
            .collect();
        self.target_groups.clone_from(&report.target_groups);
        (self.answered_at, self.is_handing_over) = (report.time, report.is_handing_over);
        true
    }

    pub fn opinion(&self, pod: &Uid) -> Opinion<'_> {
        Opinion {
            verdict: self.verdicts.get(pod),
            target_groups: &self.target_groups,
        }
    }

    fn has_shut_gate(&self) -> bool {
        let pods = self.set.iter().flat_map(PodSet::pods);
        let mut gated = pods.filter_map(|pod| pod.gated.as_ref());
        gated.any(|uid| self.verdicts.get(uid) != Some(&None))
    }

    fn urgency(
        &self,
        Timing {
            epoch,
            now,
            poll,
            resend_after,
        }: Timing,
    ) -> Option<Urgency> {
        if let Some((first, last)) = self.unsent {
            return (now >= (last + STILLNESS).min(first + LONGEST_DELAY))
                .then_some(Urgency::Change);
        }
        let sent = self.sent.as_ref()?;
        let silence = now.saturating_duration_since(sent.last_at);
        // A successor that is not soon healthy may never be, and no rollout waits for it.
        let patience = sent.last_at.saturating_duration_since(sent.first_at) / 4;
        let is_polled = poll.is_some_and(|poll| silence >= poll)
            && (self.has_shut_gate() || (self.is_handing_over && silence >= patience));
        if sent.change.epoch != epoch {
            Some(Urgency::Listing)
        } else if is_polled {
            Some(Urgency::Change)
        } else {
            (!sent.is_answered && silence >= resend_after).then_some(Urgency::Resend)
        }
    }

    /// The event to publish now, if one is due. A new set takes the next `sequence` number.
    pub fn take_due(&mut self, timing: Timing, sequence: &mut u64) -> Option<(Urgency, Outgoing)> {
        let (set, urgency) = (self.set.as_ref()?, self.urgency(timing)?);
        let is_the_same =
            |sent: &Sent| sent.change.epoch == timing.epoch && sent.change.set == *set;
        let (change, first_at) = match self.sent.take().filter(is_the_same) {
            Some(sent) => (sent.change, sent.first_at),
            None => {
                *sequence += 1;
                (
                    PodsChange {
                        epoch: timing.epoch,
                        sequence: *sequence,
                        set: set.clone(),
                    },
                    timing.now,
                )
            }
        };
        let event = Outgoing {
            topic: PODS_CHANGED,
            about: About::Object(set.user().uid.clone()),
            name: format!("the pods of {}", set.name()),
            detail: json(&change),
        };
        self.unsent = None;
        self.sent = Some(Sent {
            change,
            first_at,
            last_at: timing.now,
            is_answered: false,
            terminating_are_out: false,
        });
        Some((urgency, event))
    }
}
