//! Compares load balancers with AWS now, for a person who will not take the table's word.

use std::collections::BTreeSet;

use elbow_core::cloud::action::Action;
use elbow_core::cloud::rules::Peer;
use elbow_core::plan::balancer::Verdict;

use super::preview::{self, Preview};
use super::status::{BalancerStatus, Comparison};
use crate::error::Error;
use crate::reconcile::Context;
use crate::world::World;

/// Puts what AWS says now in place of what is stored. It writes nothing, anywhere.
pub(crate) async fn refresh(
    cx: &Context<'_, impl World>,
    rows: &mut [BalancerStatus],
) -> Result<(), Error> {
    let (mut facts, known) = futures::try_join!(cx.store.subjects(), cx.store.known_nodes())?;
    // A load balancer whose deletion is held still serves.
    let is_there = |row: &BalancerStatus| !row.is_going || row.layout.is_some();
    facts.retain(|fact| {
        rows.iter()
            .any(|row| row.key == fact.object.key().to_string() && is_there(row))
    });

    for (fact, preview) in facts
        .iter()
        .zip(preview::balancers(cx, &facts, &known).await?)
    {
        let key = fact.object.key().to_string();
        if let Some(row) = rows.iter_mut().find(|row| {
            row.key == key
                && preview
                    .verdict
                    .is_some_and(|verdict| verdict != Verdict::Removed)
        }) {
            compare(row, preview);
        }
    }
    Ok(())
}

fn compare(row: &mut BalancerStatus, preview: Preview) {
    let is_about_targets = |action: &Action| {
        matches!(
            action,
            Action::Register { .. }
                | Action::Deregister { .. }
                | Action::RegisterPods(_)
                | Action::DeregisterPods(_)
        )
    };
    let clients =
        |(port, peers): (_, BTreeSet<_>)| (port, peers.iter().map(Peer::to_string).collect());

    row.live = Some(Comparison {
        differences: preview.actions.iter().map(Action::to_string).collect(),
        is_only_targets: preview.actions.iter().all(is_about_targets),
        admitted: preview.admitted.into_iter().map(clients).collect(),
        old_defaults: preview.old_defaults,
        hazard: preview.hazard,
    });
    (row.health, row.layout) = (preview.health, preview.layout);
}
