//! Plays a plan without writing, together with what would follow for its pods.

use elbow_core::base::message::Message;
use elbow_core::cloud::action::{Action, Step};
use elbow_core::input::subject::Key;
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
    let uid = match key {
        Key::Service(uid) if !plan.memory.settled.pod_groups().is_empty() => uid,
        _ => return Ok(dry_run.play(plan)),
    };
    let Some(pods) = pods::preview(cx, uid, &plan.memory.settled).await? else {
        let text =
            "its pods and their node rules are not compared, because the relay has not sent them";
        plan.status.target_messages.push(Message::warning("", text));
        return Ok(dry_run.play(plan));
    };
    let mut actions = dry_run.play_with_pods(plan, &pods.memory.ingresses);
    actions.extend(pods.steps.iter().flat_map(Step::actions).cloned());
    plan.status.target_messages.extend(pods.messages);
    Ok(actions)
}
