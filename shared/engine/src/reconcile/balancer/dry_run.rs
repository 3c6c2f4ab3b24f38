//! Plays a plan without writing, together with what would follow for its pods.

use elbow_core::base::message::Message;
use elbow_core::cloud::action::{Action, Step};
use elbow_core::input::subject::Key;
use elbow_core::model::binding::Standing;
use elbow_core::plan::balancer::Plan;
use elbow_core::plan::dry_run::DryRun;

use crate::error::Error;
use crate::reconcile::{Context, pods};
use crate::world::World;

/// Returns the writes, and adds to the plan what is to be said of its pods.
pub(crate) async fn play(
    cx: &Context<'_, impl World>,
    dry_run: &mut DryRun<'_>,
    key: &Key,
    plan: &mut Plan,
) -> Result<Vec<Action>, Error> {
    // A binding that is leaving has its pods taken out first.
    let is_leaving = plan
        .memory
        .opening
        .pods
        .as_ref()
        .is_some_and(|pods| pods.standing() == Standing::Leaving);
    let memory = if is_leaving {
        &plan.memory.opening
    } else {
        &plan.memory.settled
    };
    if memory.pod_groups().is_empty() {
        return Ok(dry_run.play(plan));
    }

    let Some(pods) = pods::preview(cx, key, memory).await? else {
        let text =
            "its pods and their node rules are not compared, because the relay has not sent them";
        plan.status.target_messages.push(Message::warning("", text));
        return Ok(dry_run.play(plan));
    };
    let mut actions = dry_run.play_with_pods(plan, &pods.memory.ingresses);
    let place = if is_leaving { 0 } else { actions.len() };
    actions.splice(
        place..place,
        pods.steps.iter().flat_map(Step::actions).cloned(),
    );
    plan.status.target_messages.extend(pods.messages);
    Ok(actions)
}
