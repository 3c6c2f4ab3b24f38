//! Ends each job: stores its fingerprints and its result, frees its key, and sends the result.

use elbow_core::base::Millis;
use elbow_core::base::digest::Digest;
use elbow_core::base::message::Message;
use elbow_core::base::settings::Mode;
use elbow_core::event::Fact;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::input::service::Claim;
use elbow_core::model::desired::DesiredState;
use elbow_core::plan::balancer::{Plan, Verdict};
use elbow_core::plan::blocker::Blocker;
use elbow_core::plan::nodes::KnownNodes;
use futures::future::join_all;

use super::triage::TargetCheck;
use super::{Cleanup, Job, Progress, Subject, Work};
use crate::store::MemberSets;
use crate::world::World;
use crate::{DAY, Engine, Error};

fn is_left_alone(plan: &Plan) -> bool {
    plan.waiting_on.contains(&Blocker::AnyInstance)
}

impl<W: World> Engine<'_, W> {
    /// `started` is a time before AWS was read.
    pub(super) async fn finish(&self, mut jobs: Vec<Job>, roster: &KnownNodes, started: Millis) -> Progress {
        let enforcing = self.settings.mode == Mode::Enforce;
        let plans = jobs
            .iter()
            .filter(|job| enforcing && job.error.is_none() && job.lease.state.memory.targets.is_some());
        // A set that is missing only costs a read later.
        self.keep_member_sets(plans.filter_map(|job| job.plan.as_ref()).map(|plan| &plan.members).collect())
            .await
            .ok();

        let no_sets = MemberSets::new();
        let mut check = TargetCheck::new(roster, &no_sets);
        let mut reports = Vec::new();
        for job in &mut jobs {
            let earlier = job.lease.state.target_messages.clone();
            self.conclude_targets(job, &mut check);
            self.conclude_spec(job, started);
            // A key that has no object would otherwise keep its empty item for ever.
            if job.ask.full && job.fact.is_none() && job.error.is_none() && !job.lease.state.is_engaged() {
                job.lease.expires.get_or_insert(self.now() + DAY);
            }
            let state = &mut job.lease.state;
            state.wrote_at = job.run.wrote_at.get().unwrap_or(state.wrote_at);
            state.retargeted_at =
                job.run.wrote_at.get().filter(|_| !job.ask.full).unwrap_or(state.retargeted_at);
            if job.plan.is_some() || job.error.is_some() {
                let failing = job.error.is_some()
                    || job.rules_error.is_some()
                    || (!job.ask.full && state.fingerprint.is_none() && state.failing_since.is_some());
                state.failing_since = failing.then(|| state.failing_since.unwrap_or(started));
            }
            // The plan rested on a stale read, and may have opened rules for that instance alone.
            if earlier != state.target_messages && !job.run.skipped.borrow().is_empty() {
                job.rules_error.get_or_insert(Error::NotYet {
                    reason: "AWS refused an instance that EC2 showed as running".into(),
                    until: Some(self.now() + self.settle_window()),
                });
            }
            if job.fact.is_some() || earlier != state.target_messages {
                if let Some(report) = &mut state.report {
                    report.time = self.now().max(report.time + 1);
                }
                reports.extend(state.last_report());
            }
        }
        let released = join_all(jobs.into_iter().map(async |job| {
            let released = self.release(job.lease).await;
            // A full security group is reported, and waiting does not empty it.
            let error = job.error.or(job.rules_error.filter(|error| !matches!(error, Error::Blocked(_))));
            (job.key, error.map_or(released, Err))
        }))
        .await;
        let sent = self.report(reports).await;
        released.into_iter().map(|(key, result)| (key, result.and(sent.clone()))).collect()
    }

    fn conclude_targets(&self, job: &mut Job, check: &mut TargetCheck<'_>) {
        let (Some(plan), state) = (&job.plan, &mut job.lease.state) else { return };
        let rejected = job.run.skipped.borrow().clone();
        let known = job.error.is_none() && rejected.is_empty() && !is_left_alone(plan);
        state.held = plan.held;
        state.awaits_listing = plan.waiting_on.contains(&Blocker::Listing);
        if self.settings.mode == Mode::Observe {
            // Another controller is in charge, so what elbow last wrote says nothing any more.
            state.memory = std::mem::take(&mut state.memory).dormant();
            (state.members, state.roster) = (None, None);
        }
        state.target_messages = [plan.target_messages.clone(), rejected].concat();
        state.target_messages.extend(job.rules_error.iter().map(Error::message));
        state.target_messages.truncate(10);
        if let Some(targets) =
            state.memory.targets.as_ref().filter(|_| known && self.settings.mode == Mode::Enforce)
        {
            state.members = Some(Digest::of(&plan.members));
            state.roster = (!plan.skipped).then(|| check.digest(&targets.selector));
        }
    }

    /// Records what came of the wish, and writes the result for the fact that was read.
    fn conclude_spec(&self, job: &mut Job, started: Millis) {
        let Some(fact) = &job.fact else { return };

        let state = &mut job.lease.state;
        let previous = state.report.take();
        let time = previous.as_ref().map_or(0, |report| report.time);
        let mut report = job.key.report(&fact.object.name(), fact.version, time, Outcome::Ignored);
        let known_as = previous.as_ref().and_then(|report| report.hostname.clone());
        let Work::Full(wish) = &job.work else {
            state.report = Some(match previous {
                _ if self.wish(fact, state).is_none() => {
                    state.fingerprint = None;
                    state.cleanup = state.cleanup.or(fact.deleted.then_some(Cleanup::Verified));
                    report.with_messages(self.reason_to_ignore(fact).into_iter().collect())
                }
                Some(previous) => {
                    Report { epoch: report.epoch, resource_version: report.resource_version, ..previous }
                }
                None => report,
            });
            return;
        };

        let mut messages = job.plan.as_ref().map(|plan| plan.messages.clone()).unwrap_or_default();
        let created = job.run.hostname.take();
        if let Some((old, new)) = known_as.as_ref().zip(created.as_ref()).filter(|(old, new)| old != new) {
            messages.push(Message::warning(
                "",
                format!("{old} was gone, so it was made again as {new}; update whatever names the old one"),
            ));
        }
        report.hostname =
            job.plan.as_ref().map_or(known_as.clone(), |plan| created.or(plan.hostname.clone()));
        // Until another is made, the name that is gone is remembered, so that its loss can be announced.
        report.hostname = report.hostname.or(known_as.filter(|_| job.error.is_some()));
        let left_alone = job.plan.as_ref().is_some_and(is_left_alone);
        if left_alone {
            report.hostname = report.hostname.or(previous.and_then(|previous| previous.hostname));
        }
        let is_gone = job.verdict == Some(Verdict::Removed) && job.planned.is_empty();
        report.outcome = match (&job.error, job.verdict) {
            (Some(error), _) if job.run.rolled_back.get() => {
                let text = format!(
                    "{}. The old listener is back. To try again, edit any of the load balancer's settings",
                    error.message().text
                );
                state.rejected = Some((wish.digest(self.settings), Message::error("", text.clone())));
                state.accepted = job.formerly_accepted.take();
                messages.push(Message::error("", text));
                Outcome::Refused
            }
            (Some(error), _) => {
                let in_use =
                    matches!(error, Error::Call { fault, .. } if fault.code == "DependencyViolation");
                messages.extend(
                    job.plan
                        .iter()
                        .filter(|_| in_use)
                        .flat_map(|plan| plan.blockers.clone())
                        .chain([error.message()]),
                );
                error.outcome()
            }
            (None, Some(Verdict::Refused) | None) => Outcome::Refused,
            (None, _) if left_alone => Outcome::Waiting,
            (None, _) if self.settings.mode == Mode::Observe && !is_gone => Outcome::Planned,
            (None, Some(Verdict::Accepted)) => {
                (state.accepted, state.rejected) = (Some(fact.object.clone()), None);
                Outcome::Ready
            }
            (None, Some(Verdict::Removed)) => {
                if let Some(plan) = job.plan.as_ref().filter(|_| self.settings.mode == Mode::Observe) {
                    state.memory = plan.settled.clone();
                }
                let found_nothing = job.plan.as_ref().is_some_and(|plan| plan.stages.is_empty());
                let verified = found_nothing && state.cleanup.is_some() && job.ask.since.is_some();
                state.cleanup = Some(if verified { Cleanup::Verified } else { Cleanup::Done });
                (state.accepted, state.rejected, state.members, report.hostname) = (None, None, None, None);
                Outcome::Deleted
            }
        };
        // A refusal that rests on what is in AWS can lapse without any edit.
        let may_lapse = job.verdict == Some(Verdict::Refused)
            && matches!(**wish, DesiredState::Ensure { latest: Ok(_), .. });
        let is_final = !may_lapse && !left_alone && job.run.skipped.borrow().is_empty();
        state.fingerprint = None;
        if job.error.is_none() {
            state.checked_at = started;
            // The result may have changed what is accepted, and with it the wish.
            state.fingerprint =
                self.wish(fact, state).filter(|_| is_final).map(|wish| wish.digest(self.settings));
        }
        state.report = Some(report.with_actions(std::mem::take(&mut job.planned)).with_messages(messages));
    }

    pub(super) fn reason_to_ignore(&self, fact: &Fact<Subject>) -> Option<Message> {
        let Subject::Service(service) = &fact.object else { return None };
        let Claim::Elsewhere(reason) = service.claim(self.settings.load_balancer_class.as_deref()) else {
            return None;
        };
        Some(Message { field: reason.field, ..Message::info(reason.text) })
    }
}
