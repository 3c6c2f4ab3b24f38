//! What a look at a load balancer comes to: its new fingerprints, and the result that is sent.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attachments;
use crate::base::Millis;
use crate::base::digest::Digest;
use crate::base::ids::short_arn;
use crate::base::message::Message;
use crate::base::settings::{Mode, Settings};
use crate::cloud::action::Action;
use crate::event::Fact;
use crate::event::report::{Followed, Kind, Outcome, Report};
use crate::input::endpoints::ObjectRef;
use crate::input::subject::Intent;
use crate::input::subject::Subject;
use crate::model::desired::DesiredState;
use crate::model::health::Checkup;
use crate::model::managed::Loss;
use crate::plan::application;
use crate::plan::balancer::{Plan, Verdict};
use crate::plan::blocker::Blocker;
use crate::plan::failure::{Failure, FailureKind};
use crate::plan::health::Inspection;
use crate::plan::record::BalancerRecord;
use crate::plan::state::{BalancerState, Cleanup};
use crate::plan::triage;
use crate::plan::triage::TargetCheck;

/// The most messages about targets that are kept.
const TARGET_MESSAGES: usize = 10;
/// The most violations of guardrails that are kept.
const VIOLATIONS: usize = 10;

/// What came of a plan.
#[derive(Debug, Default)]
pub struct Execution {
    /// What stopped it short.
    pub failure: Option<Failure>,
    /// Trouble with the node rules that did not stop it, because that must not keep a node from leaving.
    pub rules_failure: Option<Failure>,
    /// About instances that AWS would not register.
    pub unregistered: Vec<Message>,
    /// The DNS name of a load balancer that it created.
    pub hostname: Option<String>,
    /// When its last write was answered, whatever the answer.
    pub wrote_at: Option<Millis>,
    /// For each load balancer, the spec to go back to if AWS has rejected this one.
    pub formerly_accepted: Vec<Option<Arc<Subject>>>,
    /// In observe mode, what it would have done.
    pub would_do: Vec<String>,
}

/// The version of an object that a plan was made for.
#[derive(Debug)]
pub struct SpecLook {
    pub fact: Fact<Subject>,
    pub desired: Intent,
    /// AWS was read although nothing had changed, as a sweep does.
    pub is_recheck: bool,
}

/// Nothing had to be read. The last result answers this version too.
pub fn unchanged(state: &mut BalancerState, fact: &Fact<Subject>, settings: &Settings) {
    let ignored = blank_report(state, fact, Outcome::Ignored);
    if triage::intent(fact, state, settings).is_none() {
        let reason = triage::reason_to_ignore(fact, settings);
        state.spec.fingerprint = None;
        if fact.deleted {
            state.spec.cleanup.get_or_insert(Cleanup::Verified);
        }
        state.spec.report = Some(ignored.with_messages(reason.into_iter().collect()));
    } else if let Some(report) = &mut state.spec.report {
        (report.epoch, report.resource_version) = (ignored.epoch, ignored.resource_version);
    } else {
        state.spec.report = Some(ignored);
    }
}

/// No plan could be made. `fact` is the version that one was wanted for, if that much was read.
pub fn unplanned(
    state: &mut BalancerState,
    fact: Option<&Fact<Subject>>,
    failure: &Failure,
    started: Millis,
) {
    state.failing_since.get_or_insert(started);
    if let Some(fact) = fact {
        let report = Report {
            hostname: known_hostname(state),
            ..blank_report(state, fact, failure.outcome())
        };
        state.spec.fingerprint = None;
        state.spec.report = Some(report.with_messages(vec![failure.message()]));
    }
}

/// Concludes the plans of one batch.
pub struct Conclusions<'a> {
    settings: &'a Settings,
    nodes: TargetCheck<'a>,
    /// A time before AWS was read.
    started: Millis,
}

impl<'a> Conclusions<'a> {
    pub fn new(settings: &'a Settings, nodes: TargetCheck<'a>, started: Millis) -> Self {
        Self {
            settings,
            nodes,
            started,
        }
    }

    /// A plan that could change only the targets has been carried out.
    pub fn retargeted(&mut self, state: &mut BalancerState, plan: &Plan, execution: &Execution) {
        // New targets do not mend a spec that is failing.
        let failing_since = state
            .failing_since
            .filter(|_| state.spec.fingerprint.is_none());
        self.record_targets(state, plan, execution);
        state.failing_since = state.failing_since.or(failing_since);
        state.targets.retargeted_at = execution.wrote_at.unwrap_or(state.targets.retargeted_at);
    }

    /// A plan for the whole load balancer has been carried out, or in observe mode only made.
    pub fn planned(
        &mut self,
        state: &mut BalancerState,
        look: &SpecLook,
        verdict: Verdict,
        plan: &Plan,
        execution: &Execution,
    ) {
        self.record_health(state, plan, execution);
        self.record_targets(state, plan, execution);
        state.out_of_bounds = plan.status.out_of_bounds.clone();
        state.out_of_bounds.truncate(VIOLATIONS);
        state.spec.planned_families =
            (self.settings.mode == Mode::Observe).then(|| plan.memory.settled.pod_families());
        let guest = plan
            .memory
            .settled
            .pods
            .as_ref()
            .and_then(|pods| pods.guest.as_ref());
        state.spec.followed_service = guest.map(|guest| ObjectRef {
            namespace: guest.namespace.clone(),
            name: guest.service.clone(),
            ..ObjectRef::default()
        });

        if let Some(ingress) = look.fact.object.ingress() {
            state.spec.followed_services = application::followed(ingress, &state.memory, plan);
        }
        let known_as = known_hostname(state);
        let mut messages = plan.status.messages.clone();
        let hostname = execution.hostname.clone();
        let created = hostname.filter(|_| !plan.status.builds_other);
        if let (Some(old), Some(new)) = (&known_as, &created)
            && old != new
        {
            let text = format!(
                "{old} was gone, so it was made again as {new}; update whatever names the old one"
            );
            messages.push(Message::warning("", text));
        }
        let outcome = match &execution.failure {
            Some(failure) => {
                self.record_failure(state, look, plan, failure, execution, &mut messages)
            }
            None => self.record_success(state, look, verdict, plan, execution),
        };
        // Until another is made, the name that is gone is remembered, so that its loss can be announced.
        let is_unfinished = execution.failure.is_some()
            || plan.is_withheld()
            || plan.waits_on(&Blocker::TargetGroup)
            || plan.waits_on(&Blocker::Replacement)
            || plan.waits_on(&Blocker::Members)
            || is_held(plan)
            || plan.status.replacement.is_some()
            || plan.waits.look_again_at.is_some();
        let hostname = created.or(plan.status.hostname.clone());
        let hostname = hostname
            .or(known_as.filter(|_| is_unfinished))
            .filter(|_| outcome != Outcome::Deleted);

        state.spec.fingerprint = None;
        if execution.failure.is_none() {
            state.spec.checked_at = self.started;
        }
        // A refusal that rests on what is in AWS can lapse without any edit.
        let may_lapse = verdict == Verdict::Refused && look.desired.may_come_right();
        // The same object, sent again, must not have a load balancer made that is left to the sweep.
        let is_left_to_sweep = execution.failure.is_none() && plan.waits_on(&Blocker::Sweep);
        if is_left_to_sweep || (!is_unfinished && !may_lapse && execution.unregistered.is_empty()) {
            // The outcome may have changed what is accepted, and with it what is desired.
            let desired = triage::intent(&look.fact, state, self.settings);
            state.spec.fingerprint = desired.map(|desired| desired.digest(self.settings));
        }
        let report = Report {
            hostname,
            replacement: plan.status.replacement.clone(),
            target_groups: Vec::from_iter(
                plan.status
                    .layout
                    .as_ref()
                    .and(plan.memory.settled.bound_group.clone()),
            ),
            ..blank_report(state, &look.fact, outcome)
        };
        let report = report.with_actions(execution.would_do.clone());
        state.spec.report = Some(report.with_messages(messages));
    }

    /// What was read describes the load balancer only if the plan has not changed it since.
    fn record_health(&self, state: &mut BalancerState, plan: &Plan, execution: &Execution) {
        let is_changed = execution.wrote_at.is_some() && execution.failure.is_none();
        let found = plan.status.inspection.as_ref();
        let as_built = plan.status.layout.clone().filter(|_| is_changed);
        state.layout = as_built.or(found.map(|found| found.layout.clone()));
        let earlier = state.checkup.take().filter(|earlier| !earlier.is_gone);
        state.checkup = found.and_then(|found| {
            let latest = found.checkup(earlier.as_ref(), state.wrote_at, self.started);
            latest.filter(|_| !is_changed).or(earlier)
        });
        if let Some(gone) = plan
            .checkup_if_gone(self.started)
            .filter(|_| execution.hostname.is_none())
        {
            state.checkup = Some(gone);
        }
        // Its listeners may lead to other pools now.
        let is_reshaping = |action: &Action| {
            matches!(
                action,
                Action::Classic { .. } | Action::Network(_) | Action::Application(_)
            )
        };
        let pools = |inspection: &Inspection| {
            BTreeSet::from_iter(
                inspection
                    .pools
                    .iter()
                    .flatten()
                    .filter_map(|reading| reading.pool.clone()),
            )
        };
        let is_elsewhere = |checkup: &Checkup| {
            checkup
                .pools()
                .zip(found.map(pools))
                .is_some_and(|(old, new)| !new.is_empty() && !old.into_iter().eq(&new))
        };
        if (execution.wrote_at.is_some() && plan.writes.all().any(is_reshaping))
            || state.checkup.as_ref().is_some_and(is_elsewhere)
        {
            let listeners = state
                .checkup
                .iter_mut()
                .flat_map(|checkup| &mut checkup.listeners);
            listeners.for_each(|listener| listener.pool = None);
        }
    }

    fn record_targets(&mut self, state: &mut BalancerState, plan: &Plan, execution: &Execution) {
        let is_failing = execution.failure.is_some() || execution.rules_failure.is_some();
        state.failing_since = is_failing.then(|| state.failing_since.unwrap_or(self.started));
        state.wrote_at = execution.wrote_at.unwrap_or(state.wrote_at);

        let now = self.nodes.nodes.start_of_hold(self.started);
        state.memory.change_each(&mut |memory| {
            for since in memory.awaiting_approval.values_mut() {
                since.get_or_insert(now);
            }
        });

        let targets = &mut state.targets;
        targets.held = plan.waits_on(&Blocker::Approval);
        targets.awaits_listing = plan.waits_on(&Blocker::Listing);
        let planned = plan.status.target_messages.iter();
        let messages = planned.chain(&execution.unregistered).cloned();
        let messages = messages.chain(execution.rules_failure.iter().map(Failure::message));
        targets.messages = messages.take(TARGET_MESSAGES).collect();

        if self.settings.mode == Mode::Observe {
            // Another controller is in charge, so what elbow last wrote says nothing any more.
            state.memory = std::mem::take(&mut state.memory).dormant();
            keep_up(&mut state.memory, plan);
            (targets.members, targets.nodes) = (None, None);
        } else if let Some(wanted) = &state.memory.targets
            && execution.failure.is_none()
            && execution.unregistered.is_empty()
            && !plan.is_withheld()
        {
            let may_change = plan.waits.blockers.iter().any(Blocker::passes_unannounced);
            let is_alone = state.memory.other.is_none();
            let members = plan.memory.members.as_ref();
            targets.members = members.filter(|_| is_alone).map(Digest::of);
            let is_known = !may_change && (members.is_some() || !is_alone);
            targets.nodes = is_known.then(|| self.nodes.digest(&wanted.selector));
        }
    }

    fn record_failure(
        &self,
        state: &mut BalancerState,
        look: &SpecLook,
        plan: &Plan,
        failure: &Failure,
        execution: &Execution,
        messages: &mut Vec<Message>,
    ) -> Outcome {
        match failure.kind {
            FailureKind::RolledBack => {
                let advice = "The old listener is back. To try again, edit ssl-cert in any way, \
                              such as by adding a comma at its end";
                let message = Message::error("", format!("{}. {advice}", failure.text));
                let listeners = look
                    .desired
                    .of_balancer()
                    .and_then(DesiredState::listeners_digest);
                state.spec.rejected = listeners.map(|digest| (digest, message.clone()));
                let mut earlier = execution.formerly_accepted.iter().cloned();
                state
                    .memory
                    .change_each(&mut |memory| memory.accepted = earlier.next().flatten());
                messages.push(message);
                return Outcome::Refused;
            }
            FailureKind::InUse => messages.extend(plan.status.if_in_use.iter().cloned()),
            FailureKind::Passing | FailureKind::Rejected => {}
        }
        messages.push(failure.message());
        failure.outcome()
    }

    /// Keeps a rejection that refuses this version tied to its listeners, whatever digest was stored.
    fn renew_rejection(&self, state: &mut BalancerState, look: &SpecLook, plan: &Plan) {
        if let Some((digest, message)) = &mut state.spec.rejected
            && plan.status.messages.contains(message)
            && let Some(desired) = look
                .fact
                .object
                .intent(false, None, self.settings)
                .of_balancer()
            && let Some(listeners) = desired.listeners_digest()
        {
            *digest = listeners;
        }
    }

    fn record_success(
        &self,
        state: &mut BalancerState,
        look: &SpecLook,
        verdict: Verdict,
        plan: &Plan,
        execution: &Execution,
    ) -> Outcome {
        let is_observing = self.settings.mode == Mode::Observe;
        match verdict {
            _ if is_held(plan) => Outcome::Waiting,
            Verdict::Refused => {
                self.renew_rejection(state, look, plan);
                Outcome::Refused
            }
            _ if plan.is_withheld() => Outcome::Waiting,
            Verdict::Accepted if is_observing => Outcome::Planned,
            Verdict::Accepted
                if [
                    Blocker::TargetGroup,
                    Blocker::Replacement,
                    Blocker::Binding,
                    Blocker::Members,
                ]
                .iter()
                .any(|blocker| plan.waits_on(blocker)) =>
            {
                Outcome::Waiting
            }

            Verdict::Accepted => {
                state.spec.rejected = None;
                Outcome::Ready
            }
            Verdict::Removed if !execution.would_do.is_empty() => Outcome::Planned,
            Verdict::Removed => {
                if is_observing {
                    // Another controller has left nothing of it.
                    state.memory = plan.memory.settled.clone();
                }
                let is_second_look = state.spec.cleanup.is_some() && look.is_recheck;
                let is_verified = is_second_look && plan.writes.is_empty();
                state.spec.cleanup = Some(if is_verified {
                    Cleanup::Verified
                } else {
                    Cleanup::Done
                });
                state.spec.rejected = None;
                state.targets.members = None;
                Outcome::Deleted
            }
        }
    }
}

/// Notes what the other controller has made of a load balancer. Once elbow enforces again, a Node's
/// event or an edit can come before its first full look.
fn keep_up(memory: &mut BalancerRecord, plan: &Plan) {
    // To go back to an outdated spec would undo what the other controller has done since.
    let is_current = |spec: &Arc<Subject>| {
        plan.writes.is_empty()
            && plan
                .memory
                .settled
                .each()
                .any(|next| next.accepted.as_ref() == Some(spec))
    };
    memory.change_each(&mut |memory| _ = memory.accepted.take_if(|spec| !is_current(spec)));
    if memory.other.is_some() || plan.memory.settled.other.is_some() {
        return;
    }
    // An outdated selector would take the wrong Nodes out.
    if let (Some(targets), Some(planned)) = (&mut memory.targets, &plan.memory.settled.targets) {
        targets.selector = planned.selector.clone();
    }
    // A target group that loses its listener can be found only by its name.
    let unused = plan.writes.all().filter_map(attachments::at_stake);
    memory.target_groups = plan.memory.settled.target_groups.clone();
    memory.target_groups.extend(unused.map(short_arn));
}

/// Whether a plan stands in for one that waits for an approval.
fn is_held(plan: &Plan) -> bool {
    [Loss::Balancer, Loss::Listeners, Loss::Binding, Loss::Rules]
        .into_iter()
        .any(|loss| plan.waits_on(&Blocker::Protection(loss)))
}

fn known_hostname(state: &BalancerState) -> Option<String> {
    state.spec.report.as_ref()?.hostname.clone()
}

/// It has the last result's time until it is sent.
fn blank_report(state: &BalancerState, fact: &Fact<Subject>, outcome: Outcome) -> Report {
    let time = state.spec.report.as_ref().map_or(0, |report| report.time);
    Report::for_subject(fact, time, outcome)
}

/// Why the last result is `refused` or `failed`, if it is.
pub fn refusal(state: &BalancerState) -> Option<String> {
    let report = state.spec.report.as_ref()?;
    let errors = report.messages.iter().filter(|message| message.is_error());
    matches!(report.outcome, Outcome::Refused | Outcome::Failed)
        .then(|| Vec::from_iter(errors.map(Message::to_string)).join("; "))
        .filter(|reason| !reason.is_empty())
}

/// The result to send now. It is later than any before it, whatever the clock says.
pub fn stamp(state: &mut BalancerState, settings: &Settings, now: Millis) -> Option<Report> {
    let report = state.spec.report.as_mut()?;
    report.time = now.max(report.time + 1);
    let mut report = state.last_report()?;
    if settings.external.enabled && report.kind == Kind::Service {
        report.follows = state
            .pod_families()
            .map(|families| Vec::from_iter(Followed::own_pods(&report, families)));
    }
    if report.kind == Kind::Ingress {
        let is_ignored = report.outcome == Outcome::Ignored;
        report.follows = state
            .spec
            .followed_services
            .clone()
            .or(is_ignored.then(Vec::new));
    }
    if report.kind == Kind::Binding {
        let followed = |families: BTreeSet<_>| {
            state
                .spec
                .followed_service
                .clone()
                .filter(|_| !families.is_empty())
                .map(|service| Followed { service, families })
        };
        report.follows = Some(Vec::from_iter(state.pod_families().and_then(followed)));
    }
    Some(report)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{known_nodes, service, settings};

    fn fact() -> Fact<Subject> {
        Fact {
            version: Default::default(),
            deleted: false,
            object: service(&[]).into(),
        }
    }

    fn conclude(state: &mut BalancerState, failure: Option<FailureKind>) -> Report {
        let (settings, nodes) = (settings(), known_nodes(&[1]));
        let desired = triage::intent(&fact(), state, &settings).unwrap();
        let look = SpecLook {
            fact: fact(),
            desired,
            is_recheck: false,
        };
        let failure = failure.map(|kind| Failure {
            kind,
            text: "AWS said no".into(),
        });
        let execution = Execution {
            failure,
            ..Execution::default()
        };
        let mut conclusions = Conclusions::new(&settings, TargetCheck::new(&nodes), 5);
        let plan = Plan::default();
        conclusions.planned(state, &look, Verdict::Accepted, &plan, &execution);
        stamp(state, &settings, 5).unwrap()
    }

    #[test]
    fn only_a_success_leaves_a_fingerprint_and_ends_the_failing() {
        let mut state = BalancerState::default();
        let failed = conclude(&mut state, Some(FailureKind::Rejected));
        assert_eq!(failed.outcome, Outcome::Failed);
        assert_eq!(state.failing_since, Some(5));
        assert_eq!(state.spec.fingerprint, None);

        let ready = conclude(&mut state, None);
        assert_eq!((ready.outcome, state.failing_since), (Outcome::Ready, None));
        assert!(state.spec.fingerprint.is_some() && ready.time > failed.time);
    }

    #[test]
    fn a_spec_whose_listener_was_put_back_is_refused_from_then_on() {
        let mut state = BalancerState::default();
        let report = conclude(&mut state, Some(FailureKind::RolledBack));
        assert_eq!(report.outcome, Outcome::Refused);
        let desired = triage::intent(&fact(), &state, &settings())
            .unwrap()
            .into_balancer();
        assert!(matches!(
            desired,
            Some(DesiredState::Ensure { latest: Err(_), .. })
        ));
    }
}
