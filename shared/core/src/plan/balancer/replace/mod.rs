//! Replaces a load balancer: builds a second beside it, moves the hostname once that is healthy, and
//! removes the first after a while.
//!
//! Each of the two has a record and an accepted spec of its own. The usual planner runs once for each,
//! and sees only that one. The latest spec decides which is published, so undoing an edit is just
//! another replacement.

mod losses;
mod overlap;
mod pair;
mod preflight;
mod readiness;
#[cfg(test)]
mod tests;
mod words;

use self::pair::{Pair, Side};
use self::preflight::{conflicts, naming_beside, with_scheme};
use super::disturbance;
use super::{Context, Verdict, remove};
use crate::base::message::Message;
use crate::base::{MINUTE, Millis, SECOND};
use crate::cloud::elb::{Kind, Scheme};
use crate::model::balancer::LoadBalancer;
use crate::model::desired::DesiredState;
use crate::model::old_default::OldDefault;
use crate::model::replacement::{Consent, KEEP_SECONDS, PUBLIC_KEEP_SECONDS, Progress, Summary};
use crate::plan::balancer::Plan;
use crate::plan::blocker::Blocker;
use crate::plan::record::{BalancerRecord, Other};

/// How often a new load balancer is looked at, and for how long. After that the sweep does it.
const POLL: Millis = 25 * SECOND;
const ATTENTION: Millis = 10 * MINUTE;

/// Nothing, if the owner has one load balancer at most and is to get no other.
pub(super) fn plan(desired: &DesiredState, context: Context<'_>) -> Option<(Verdict, Plan)> {
    let pair = Pair::find(desired, context)?;
    let desired = &with_scheme(desired.clone(), &pair, context);
    let (Pair { published, other }, latest) = (pair, desired.latest());
    let planner = Planner {
        desired,
        latest,
        context,
        published,
    };
    match other {
        Some((other, progress)) => Some(planner.go_on(&other, progress)),
        None => planner.begin(),
    }
}

struct Planner<'a> {
    desired: &'a DesiredState,
    latest: Option<&'a LoadBalancer>,
    context: Context<'a>,
    published: Side,
}

/// What becomes of the load balancer that is not published.
struct Second {
    plan: Plan,
    kind: Kind,
    progress: Progress,
    /// Nothing of it is left, so it is forgotten.
    is_over: bool,
    message: String,
}

impl Second {
    fn new(side: &Side, plan: Plan, progress: Progress, message: String) -> Self {
        Self {
            plan,
            kind: side.kind,
            progress,
            is_over: false,
            message,
        }
    }
}

impl Planner<'_> {
    fn consent(&self) -> Consent {
        self.latest
            .map(|spec| spec.consent.clone())
            .unwrap_or_default()
    }

    fn fits(&self, side: &Side) -> bool {
        self.latest
            .is_some_and(|spec| side.fits(spec, self.context.settings))
    }

    fn begin(&self) -> Option<(Verdict, Plan)> {
        let spec = self.latest.filter(|spec| {
            let gains_groups =
                spec.renews && spec.class.wants_groups() && !self.published.has_groups();
            spec.consent.replace
                && self.published.exists()
                && (!self.fits(&self.published) || gains_groups)
        })?;
        let memory = BalancerRecord {
            naming: naming_beside(spec, &self.published),
            ..BalancerRecord::default()
        };
        let (kind, since) = (spec.class.kind(), self.context.now);
        let new = self.published.beside(self.context, kind, memory);
        Some(self.build(spec, &new, Progress::Building { since }))
    }

    fn go_on(&self, other: &Side, progress: Progress) -> (Verdict, Plan) {
        if let DesiredState::Remove { .. } = self.desired {
            return self.remove_both(other, progress);
        }
        let Some(spec) = self.latest else {
            // Nothing moves for a spec that is refused.
            let second = match progress {
                Progress::Building { .. } => self.paused(other, progress),
                _ => self.retire(other, progress, None),
            };
            return join(self.published.plan(self.desired, self.context), second);
        };
        let is_building = matches!(progress, Progress::Building { .. });
        let may_take_over = progress != Progress::Removing
            && (spec.consent.replace || !is_building)
            && (other.exists() || is_building);
        // Whether a group is wanted can be the stack's default, which must move no hostname back.
        let is_closer = is_building
            && other.has_groups() == spec.class.wants_groups()
            && self.published.has_groups() != other.has_groups();
        if may_take_over && self.fits(other) && (!self.fits(&self.published) || is_closer) {
            return self.build(spec, other, progress);
        }

        // A further replacement waits its turn, so that there are never more than two.
        let waits =
            !self.published.exists() || (spec.consent.replace && !self.fits(&self.published));
        let (verdict, mut first) = if waits {
            (Verdict::Accepted, self.serve_on(&self.published))
        } else {
            self.edit_published(other)
        };
        let second = self.retire(other, progress, Some(&first));
        if waits {
            first.waits.blockers.push(Blocker::Replacement);
            let warning = Message::warning("", words::ONE_AT_A_TIME);
            first.status.messages.push(warning);
            first.look_again(
                (second.progress == Progress::Removing).then_some(self.context.now + POLL),
            );
        }
        let is_groupless = other.kind == Kind::Network && other.exists() && !other.has_groups();
        if is_groupless && self.published.has_groups() {
            let finding = "still has its old load balancer, which clients can go round".into();
            let fix = second.message.clone();
            first
                .status
                .old_defaults
                .insert(OldDefault { finding, fix });
        }
        join((verdict, first), second)
    }

    /// Makes the published load balancer match the spec, unless that would open the `other` one.
    fn edit_published(&self, other: &Side) -> (Verdict, Plan) {
        let planned = self.published.plan(self.desired, self.context);
        if other.has_groups() {
            return planned;
        }
        match overlap::objection(&planned.1, other, &self.serve_on(other), self.context) {
            Some(objection) => self
                .published
                .plan(&self.desired.clone().refused(vec![objection]), self.context),
            None => planned,
        }
    }

    /// Makes `new` match the spec, in a way that leaves the published one, with its `old` plan, closed.
    fn plan_beside(
        &self,
        spec: &LoadBalancer,
        new: &Side,
        old: &Plan,
    ) -> Result<Plan, Vec<Message>> {
        let errors = conflicts(spec, &self.published, new, self.context);
        if !errors.is_empty() {
            return Err(errors);
        }
        let attempt = |desired: &DesiredState| match new.plan(desired, self.context) {
            (Verdict::Accepted, plan) => {
                overlap::objection(&plan, &self.published, old, self.context)
                    .map_or(Ok(plan), |objection| Err(vec![objection]))
            }
            (_, plan) => Err(plan
                .status
                .messages
                .into_iter()
                .filter(Message::is_error)
                .collect()),
        };
        attempt(self.desired).or_else(|errors| {
            let could_help = !new.exists() && !self.published.has_groups();
            let with_group = overlap::with_group(self.desired).filter(|_| could_help);
            with_group.map_or(Err(errors), |desired| attempt(&desired))
        })
    }

    /// Makes `new` match the spec, and publishes it once it can take over.
    fn build(&self, spec: &LoadBalancer, new: &Side, progress: Progress) -> (Verdict, Plan) {
        let mut old = self.serve_on(&self.published);
        let mut next = match self.plan_beside(spec, new, &old) {
            Ok(next) => next,
            Err(errors) => {
                let refused = (Verdict::Refused, old.saying(errors));
                let has_begun = self.context.memory.other.is_some() || new.exists();
                return if has_begun {
                    join(refused, self.paused(new, progress))
                } else {
                    refused
                };
            }
        };
        let consequences = words::consequences(&self.published, new, spec);
        next.status.messages.extend(consequences);
        // The time that was given for the opposite move is too long for one that closes the public way.
        let is_closing = self.published.is_public() && spec.scheme == Scheme::Internal;
        let given = progress.keep_seconds().filter(|_| !is_closing);
        let keep_seconds = self.keep_seconds(given, is_closing);
        let obstacle = readiness::obstacle(&old, &next)
            .or_else(|| next.writes.all().next().map(|_| words::BEING_BUILT.into()));
        let Some(obstacle) = obstacle else {
            let progress = Progress::Published { keep_seconds };
            let message = words::serving_on(&self.published, new, progress);
            let warning = words::still_public(&self.published, new);
            old.status.messages.extend(warning);
            next.look_again(Some(self.context.now + SECOND));
            let second = Second::new(&self.published, old, progress, message);
            return join((Verdict::Accepted, next), second);
        };

        self.await_health(spec, new, (old, next), progress, &obstacle, keep_seconds)
    }

    /// Goes on building the `new` load balancer, while the published one serves.
    fn await_health(
        &self,
        spec: &LoadBalancer,
        new: &Side,
        (mut old, next): (Plan, Plan),
        progress: Progress,
        obstacle: &str,
        keep_seconds: Option<u64>,
    ) -> (Verdict, Plan) {
        let is_young = matches!(progress, Progress::Building { since } if self.context.now < since + ATTENTION);
        let text = format!("the hostname stays where it is, because {obstacle}");
        old.status.messages.push(if is_young {
            Message::info(text)
        } else {
            Message::warning("", text)
        });
        if !new.exists() {
            let removal = remove::plan(self.published.context(self.context), None);
            let outlook = words::outlook(&removal, keep_seconds);
            old.status.messages.push(outlook);
        }
        old.waits.blockers.push(Blocker::Replacement);
        old.status.builds_other = !new.exists();
        old.look_again(is_young.then_some(self.context.now + POLL));
        let message = words::building(&self.published, spec);
        let second = Second::new(new, next, progress, message);
        join((Verdict::Accepted, old), second)
    }

    /// Keeps `old` for as long as clients may still use its hostname, and then removes it. `successor`
    /// is the plan of the published one, unless its spec is refused.
    fn retire(&self, old: &Side, progress: Progress, successor: Option<&Plan>) -> Second {
        let is_closing = old.is_public() && self.published.exists() && !self.published.is_public();
        let now = self.context.now;
        let keep_seconds = self.keep_seconds(progress.keep_seconds(), is_closing);
        let is_still_shown = old
            .hostname()
            .is_some_and(|own| self.context.subject.shows(own));
        let progress = match progress {
            Progress::Removing => return self.removed(old, None),
            _ if !old.exists() => return self.removed(old, None),
            // Whatever the record says, clients are being sent to it.
            _ if is_still_shown => Progress::Published { keep_seconds },
            // No client ever was.
            Progress::Building { .. } => return self.removed(old, None),
            Progress::Published { .. } => Progress::Retiring {
                since: now,
                keep_seconds,
            },
            Progress::Retiring { since, .. } => Progress::Retiring {
                since,
                keep_seconds,
            },
        };
        let message = words::serving_on(old, &self.published, progress);
        let mut second = Second::new(old, self.serve_on(old), progress, message);
        let warning = words::still_public(old, &self.published);
        second.plan.status.messages.extend(warning);
        let named = self.consent().remove;
        let is_named = named.is_some_and(|name| old.hostname() == Some(&name));
        let is_due = is_named || progress.ends_at().is_some_and(|end| end <= now);
        let Some(successor) = successor.filter(|_| is_due) else {
            let is_soon = |&end: &Millis| now < end && end <= now + ATTENTION;
            second.plan.look_again(progress.ends_at().filter(is_soon));
            return second;
        };
        let Some(obstacle) = readiness::obstacle_to_removal(&second.plan, successor) else {
            return self.removed(old, Some(progress));
        };
        let text = format!("the old load balancer stays, because {obstacle}");
        second.plan.status.messages.push(Message::warning("", text));
        second
    }

    /// `served` is the progress of one that has had clients, which `ProtectedServices` then covers.
    fn removed(&self, old: &Side, served: Option<Progress>) -> Second {
        let (verdict, plan) = match served {
            Some(_) => {
                let last = old.accepted(self.context).map(Box::new);
                old.plan(&DesiredState::Remove { last }, self.context)
            }
            None => (Verdict::Removed, old.remove(self.context)),
        };
        if let Some(progress) = served.filter(|_| verdict != Verdict::Removed) {
            let message = words::serving_on(old, &self.published, progress);
            return Second::new(old, plan, progress, message);
        }
        let mut plan = self.published.spare(plan, self.context);
        // A second look finds whatever a lagging read hid from the first.
        let is_over = plan.writes.is_empty();
        plan.waits.look_again_at = (!is_over).then_some(self.context.now + POLL);
        Second {
            is_over,
            ..Second::new(old, plan, Progress::Removing, words::removing(old))
        }
    }

    fn remove_both(&self, other: &Side, progress: Progress) -> (Verdict, Plan) {
        let (verdict, first) = self.published.plan(self.desired, self.context);
        if verdict != Verdict::Removed {
            return join((verdict, first), self.paused(other, progress));
        }
        let removal = other.remove(self.context);
        let second = Second::new(other, removal, Progress::Removing, String::new());
        let (verdict, mut plan) = join((verdict, first), second);
        // The second look needs only the names, and finds the parts of both by them.
        if let Some(other) = plan.memory.settled.other.take() {
            plan.memory.settled = plan.memory.settled.including(&other.memory);
        }
        plan.status.replacement = None;
        (verdict, plan)
    }

    fn paused(&self, side: &Side, progress: Progress) -> Second {
        Second::new(side, self.serve_on(side), progress, words::PAUSED.into())
    }

    /// Keeps a load balancer as it was, but for no more clients than the latest spec has.
    fn serve_on(&self, side: &Side) -> Plan {
        side.serve_on(self.desired, self.context)
    }

    /// Nothing, if the old load balancer goes only when a person says so.
    fn keep_seconds(&self, given: Option<u64>, is_closing: bool) -> Option<u64> {
        let usual = if is_closing {
            PUBLIC_KEEP_SECONDS
        } else {
            KEEP_SECONDS
        };
        let seconds = self.consent().keep_seconds.or(given).unwrap_or(usual);
        (!self.context.behaviour().is_replaced_by_command).then_some(seconds)
    }
}

/// One plan for both. The first is that of the load balancer that is published.
fn join((verdict, mut plan): (Verdict, Plan), second: Second) -> (Verdict, Plan) {
    let Second {
        plan: mut other,
        kind,
        progress,
        is_over,
        message,
    } = second;
    for (next, memory) in plan.memory.each().into_iter().zip(other.memory.each()) {
        next.other = Some(Other::new(kind, progress, memory.clone()).into());
    }
    pair::share(&mut plan, &mut other);
    if matches!(progress, Progress::Building { .. }) {
        plan.status.old_defaults.clear(); // They are on their way out.
        other.status.harmless = disturbance::without_clients(&other);
    }
    if is_over {
        plan.memory.settled.other = None;
        plan.status.messages.push(Message::info(words::OVER));
    } else {
        plan.status.replacement = Some(Summary {
            progress,
            hostname: other.status.hostname.clone(),
            message,
        });
    }

    plan.absorb(other);
    (verdict, plan)
}
