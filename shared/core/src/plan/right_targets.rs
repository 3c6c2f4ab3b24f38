//! Tells, without a lease, that a load balancer's targets need no work.
//!
//! One Node's joining brings several events, and each could concern every load balancer. Only the
//! first finds work. Leasing them all again for the others would multiply the table's writes.

use crate::base::digest::Digest;
use crate::plan::balancer::Plan;
use crate::plan::conclusion::{Conclusions, Execution};
use crate::plan::state::BalancerState;
use crate::plan::triage::{MemberSets, TargetCheck};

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
    let memories = [
        &plan.memory.opening,
        &plan.memory.closing,
        &plan.memory.settled,
    ];
    if !plan.writes.is_empty() || memories.iter().any(|&next| *next != state.memory) {
        return false;
    }
    let mut after = state.clone();
    after.open(plan);
    conclusions.retargeted(&mut after, plan, &Execution::default());
    Digest::of(state) == Digest::of(&after)
}
