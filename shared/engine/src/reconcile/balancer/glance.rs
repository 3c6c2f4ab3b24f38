//! Ends the looks that held no lease. Most of them have nothing to store but their time.

use elbow_core::base::Millis;
use elbow_core::plan::glance::{self, Finding};
use elbow_core::plan::state::BalancerState;

use super::{Concluded, Progress, finish};
use crate::reconcile::Context;
use crate::store::Checks;
use crate::world::World;

/// `opened_at` is a time before the states were read.
pub(super) async fn end(
    cx: &Context<'_, impl World>,
    batch: Vec<(BalancerState, Concluded)>,
    opened_at: Millis,
) -> Progress {
    let (mut checks, mut news, mut quiet) = (Checks::default(), Vec::new(), Vec::new());
    for (before, mut one) in batch {
        let lease = &one.leased.lease;
        match glance::finding(&before, &lease.state) {
            Finding::Nothing if !lease.is_held() => {}
            Finding::Confirmed(time) if !lease.is_held() => checks.insert(&one.leased.key, time),
            _ => {
                news.push(one);
                continue;
            }
        }
        // Whoever has taken the lease since then has the last word with the relay.
        let stored_time = before.spec.report.map_or(0, |report| report.time);
        if let Some(report) = &mut one.report {
            report.time = opened_at.max(stored_time);
        }
        quiet.push(one);
    }
    let mut progress = finish::release(cx, news).await;
    let reports = quiet
        .iter_mut()
        .filter_map(|one| one.report.take())
        .collect();
    let recorded = cx.store.record_checks(checks).await;
    let ended = cx.runtime.report(reports).await.and(recorded);
    progress.extend(
        quiet
            .into_iter()
            .map(|one| (one.leased.key, one.error.map_or(ended.clone(), Err))),
    );
    progress
}
