//! Lets a drain go first, notes that it is through, and completes its lifecycle hook.

use elbow_core::base::ids::InstanceId;
use elbow_core::base::settings::Mode;
use elbow_core::base::{Millis, SECOND};
use elbow_core::cloud::action::Action;
use elbow_core::cloud::hook::Hook;
use elbow_core::event::TERMINATE_HOOK;

use super::Context;
use crate::cloud::Run;
use crate::error::Error;
use crate::world::World;

/// How long work that gives way to a drain waits before it asks again.
const YIELD: Millis = 5 * SECOND;

/// Fails while a drain is under way: ELB's rate limits are the account's, and a Spot instance has
/// only two minutes.
pub(crate) async fn give_way(cx: &Context<'_, impl World>) -> Result<(), Error> {
    if cx.store.is_draining().await == Ok(true) {
        let reason = "a node is being drained first";
        return Err(Error::not_before(cx.now() + YIELD, reason));
    }
    Ok(())
}

/// Ends the priority of a drain that is through. If this fails, other work only waits a little longer.
pub(crate) async fn note_drained(cx: &Context<'_, impl World>, instance: &InstanceId) {
    if let Ok(Some(mut stored)) = cx.store.notice(instance).await
        && stored.value.deregistered_at.is_none()
    {
        stored.value.deregistered_at = Some(cx.now());
        cx.store.amend_notice(&stored).await.ok();
    }
}

/// Lets Auto Scaling go on once connections have had their time, or at the deadline whatever
/// came of `deregistering`. Any hook but the configured one is someone else's to complete.
pub(crate) async fn complete_hook(
    cx: &Context<'_, impl World>,
    hook: &Hook,
    deregistering: Result<(), Error>,
) -> Result<(), Error> {
    if cx.settings.lifecycle_hook.as_ref() != Some(&hook.name) || cx.settings.mode == Mode::Observe
    {
        return deregistering;
    }
    let Some(mut stored) = cx.store.notice(&hook.instance).await? else {
        return deregistering;
    };
    let notice = &mut stored.value;
    if !notice.verified && !cx.reader.instances().await?.contains_key(&hook.instance) {
        cx.runtime.note(format!(
            "{} is not this cluster's, so its lifecycle hook is left alone",
            hook.instance
        ));
        return deregistering;
    }
    notice.verified = true;
    notice.deregistered_at = notice
        .deregistered_at
        .or(deregistering.is_ok().then(|| cx.now()));
    cx.store.amend_notice(&stored).await?;

    let states = cx.store.balancer_states().await?;
    let longest = states.all().map(|state| state.memory.drain_seconds()).max();
    let (longest, deadline) = (longest.unwrap_or(0), cx.settings.drain_deadline_seconds);
    if let Some(until) = stored.value.hook_waits_until(longest, deadline, cx.now()) {
        let reason = match deregistering {
            Ok(()) => format!("{} is draining", hook.instance),
            Err(error) => error.to_string(),
        };
        return Err(Error::not_before(until, reason));
    }
    let run = Run::new(format!("draining/{}", hook.instance), TERMINATE_HOOK.1);
    let actions = [Action::CompleteHook(hook.clone())];
    cx.writer.run_chain(&run, &actions).await.and(deregistering)
}
