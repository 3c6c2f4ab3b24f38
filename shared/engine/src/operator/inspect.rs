//! Reads one load balancer's health now, for a person who cannot wait for the next sweep.

use elbow_core::input::subject::Key;
use elbow_core::plan::triage;

use super::status::BalancerStatus;
use crate::error::Error;
use crate::reconcile::Context;
use crate::reconcile::balancer::planning::{self, Wanted};
use crate::world::World;

/// Puts what AWS says now in place of what is stored. It writes nothing, anywhere.
pub(crate) async fn refresh(
    cx: &Context<'_, impl World>,
    row: &mut BalancerStatus,
) -> Result<(), Error> {
    let Some(key) = Key::parse(&row.key) else {
        return Ok(());
    };
    let Some(fact) = cx.store.subject(&key).await? else {
        return Ok(());
    };
    let state = cx.store.balancer_state(&key).await?.unwrap_or_default();
    let Some(desired) = triage::desired_state(&fact, &state, cx.settings) else {
        return Ok(());
    };
    let wanted = Wanted {
        subject: &fact.object,
        desired: &desired,
        state: &state,
        only_repairs: false,
        with_health: true,
    };
    let known = cx.store.known_nodes().await?;
    let mut batch = planning::plan(cx, &[wanted], &known, planning::View::Own).await?;
    let planned = batch.plans.pop().transpose()?;
    let found = planned.and_then(|(_, plan)| plan.status.inspection);
    row.health = found
        .as_ref()
        .and_then(|found| found.checkup(state.checkup.as_ref(), state.wrote_at, cx.now()));
    row.layout = found.map(|found| found.layout);
    Ok(())
}
