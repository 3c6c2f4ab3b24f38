//! A look at a load balancer that holds no lease, and writes nothing if it finds nothing.
//!
//! Nearly every look that a sweep asks for ends so. Only its time is stored, in one item for the
//! whole batch. A glance that finds work is dropped, and done again under a lease.

use crate::base::Millis;
use crate::base::digest::Digest;
use crate::event::Fact;
use crate::input::subject::Subject;
use crate::model::managed::ManagedState;
use crate::plan::balancer::Plan;
use crate::plan::conclusion::{Conclusions, Execution};
use crate::plan::state::{BalancerState, Cleanup};
use crate::plan::triage::{MemberSets, TargetCheck};

/// Whether a look is likely to find nothing, so that a glance is worth trying.
pub fn is_promising(fact: &Fact<Subject>, state: &BalancerState) -> bool {
    let is_answered = state
        .spec
        .report
        .as_ref()
        .is_some_and(|report| report.answers(fact.version));
    is_answered
        && state.failing_since.is_none()
        && !state.rules_pending
        && state.memory.other.is_none()
        && state.spec.cleanup != Some(Cleanup::Done)
}

/// Whether a plan can be carried out without a lease: it changes neither AWS nor what is remembered.
pub fn finds_no_work(plan: &Plan, memory: &ManagedState) -> bool {
    let memories = [
        &plan.memory.opening,
        &plan.memory.closing,
        &plan.memory.settled,
    ];
    plan.writes.is_empty() && memories.into_iter().all(|next| next == memory)
}

/// Whether a load balancer's targets are due only because EC2 may have changed, which it often has not
/// in any way that matters: an event has come again, or a Node's instance is still stopped.
pub fn may_have_right_targets(
    state: &BalancerState,
    check: &mut TargetCheck<'_>,
    sets: &MemberSets,
) -> bool {
    let members = state
        .targets
        .members
        .as_ref()
        .and_then(|digest| sets.get(digest));
    let (Some(targets), Some(members)) = (&state.memory.targets, members) else {
        return false;
    };
    let follows_the_nodes = |digest: &Digest| *digest == check.digest(&targets.selector);
    state.targets.nodes.as_ref().is_none_or(follows_the_nodes)
        && members.is_disjoint(&check.nodes.draining)
        && !state.rules_pending
}

/// Whether carrying out a plan for the targets would leave AWS and the state as they are.
pub fn has_right_targets(
    state: &BalancerState,
    plan: &Plan,
    conclusions: &mut Conclusions<'_>,
) -> bool {
    if !finds_no_work(plan, &state.memory) {
        return false;
    }
    let mut after = state.clone();
    after.open(plan);
    conclusions.retargeted(&mut after, plan, &Execution::default());
    finding(state, &after) == Finding::Nothing
}

/// Notes that AWS and its health checks were found, at `time`, to be as the state says.
pub fn confirm(state: &mut BalancerState, time: Millis) {
    if state.spec.report.is_none() {
        return;
    }
    state.spec.checked_at = state.spec.checked_at.max(time);
    if let Some(checkup) = &mut state.checkup {
        checkup.summary.checked_at = checkup.summary.checked_at.max(time);
    }
}

/// What a glance has done to a state.
#[derive(Debug, PartialEq, Eq)]
pub enum Finding {
    /// It has not even read AWS.
    Nothing,
    /// [`confirm`] with this time does the same.
    Confirmed(Millis),
    /// The state has to be stored.
    News,
}

pub fn finding(before: &BalancerState, after: &BalancerState) -> Finding {
    let (mut expected, checked_at) = (before.clone(), after.spec.checked_at);
    let mut finding = Finding::Nothing;
    if checked_at > before.spec.checked_at {
        confirm(&mut expected, checked_at);
        finding = Finding::Confirmed(checked_at);
    }
    if let (Some(old), Some(new)) = (&mut expected.spec.report, &after.spec.report) {
        old.time = new.time;
    }
    if Digest::of(&expected) == Digest::of(after) {
        finding
    } else {
        Finding::News
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::report::{Outcome, Report};
    use crate::model::health::Checkup;

    fn checked() -> BalancerState {
        let mut state = BalancerState {
            checkup: Some(Checkup::default()),
            ..BalancerState::default()
        };
        state.spec.report = Some(Report::for_snapshot(1, 1, Outcome::Ready));
        confirm(&mut state, 10);
        state
    }

    #[test]
    fn only_a_change_of_times_can_go_unstored() {
        let mut after = checked();
        assert_eq!(finding(&checked(), &after), Finding::Nothing);
        confirm(&mut after, 20);
        assert_eq!(finding(&checked(), &after), Finding::Confirmed(20));
        after.checkup.as_mut().unwrap().summary.healthy = 1;
        assert_eq!(finding(&checked(), &after), Finding::News);
    }

    #[test]
    fn health_that_was_not_read_is_not_confirmed() {
        let mut after = checked();
        after.spec.checked_at = 20;
        assert_eq!(finding(&checked(), &after), Finding::News);
    }
}
