//! Removes all that a cluster that is gone has left behind.

use elbow_core::base::Millis;
use elbow_core::base::message::Message;
use elbow_core::event::{Fact, Version};
use elbow_core::input::binding::Binding;
use elbow_core::input::ingress::Ingress;
use elbow_core::input::kops::Manifest;
use elbow_core::input::node::Node;
use elbow_core::input::service::Service;
use elbow_core::input::subject::Subject;
use elbow_core::plan::application::Asked;
use elbow_core::plan::nodes::{KnownNodes, RemovalGuard};
use elbow_core::plan::orphans::Orphan;
use elbow_core::plan::triage::Occasion;
use futures::try_join;

use super::preview::{self, Preview, RoutesPreview};
use crate::cloud::Run;
use crate::error::Error;
use crate::reconcile::balancer::spec::{self, SpecRequest};
use crate::reconcile::{Context, orphans};
use crate::world::World;

const CAUSE: &str = "elbow teardown";

/// What is left to remove of a cluster that is gone.
#[derive(Debug)]
pub struct Teardown {
    pub balancers: Vec<Preview>,
    pub orphans: Vec<Orphan>,
    pub routes: RoutesPreview,
    /// About orphans that have to stay.
    pub kept: Vec<Message>,
}

fn no_nodes() -> KnownNodes {
    KnownNodes {
        removals: RemovalGuard::Approved,
        ..KnownNodes::default()
    }
}

/// The recorded load balancers that may still have something in AWS, as tombstones.
async fn doomed(cx: &Context<'_, impl World>) -> Result<Vec<Fact<Subject>>, Error> {
    let (mut subjects, states) = try_join!(cx.store.subjects(), cx.store.balancer_states())?;
    subjects.retain(|fact| !states.is_finished(&fact.object.key()));
    for fact in &mut subjects {
        fact.deleted = true;
    }
    Ok(subjects)
}

pub(crate) async fn preview(cx: &Context<'_, impl World>) -> Result<Teardown, Error> {
    let balancers = preview::balancers(cx, &doomed(cx).await?, &no_nodes()).await?;
    let (orphans, kept) = removable_orphans(cx).await?;
    Ok(Teardown {
        balancers,
        orphans,
        routes: preview::routes(cx, &no_nodes()).await?,
        kept,
    })
}

/// Those that may go, and why the others may not.
async fn removable_orphans(
    cx: &Context<'_, impl World>,
) -> Result<(Vec<Orphan>, Vec<Message>), Error> {
    let mut orphans = orphans::find_for_teardown(cx).await?;
    let removals = orphans.iter().map(|orphan| &orphan.removal);
    let attachments = cx.reader.attachments(removals).await?;
    let kept = orphans
        .iter()
        .filter_map(|orphan| attachments.objection(&orphan.removal))
        .collect();
    orphans.retain(|orphan| attachments.objection(&orphan.removal).is_none());
    Ok((orphans, kept))
}

pub(crate) async fn attempt(cx: &Context<'_, impl World>) -> Result<(), Error> {
    bury_everything(cx).await?;
    let request = SpecRequest {
        cause: CAUSE,
        since: Some(cx.now()),
        occasion: Occasion::Demand,
        asked: Asked::default(),
        may_yield: false,
    };
    let requests = doomed(cx)
        .await?
        .iter()
        .map(|fact| (fact.object.key(), request))
        .collect();
    let mut results: Vec<_> = spec::reconcile(cx, requests).await.into_values().collect();

    // One that will not go keeps no other from going.
    let run = Run::new("teardown", CAUSE);
    for removal in preview::routes(cx, &no_nodes()).await?.actions {
        results.push(cx.writer.run_chain(&run, &[removal]).await);
    }
    let (orphans, _) = removable_orphans(cx).await?;
    for orphan in orphans {
        results.push(cx.writer.run_chain(&run, &[orphan.removal]).await);
    }
    results.into_iter().collect()
}

/// With tombstones in the table, a stack that is still deployed puts nothing back.
async fn bury_everything(cx: &Context<'_, impl World>) -> Result<(), Error> {
    fn later_than<T>(facts: &[Fact<T>]) -> Millis {
        let epochs = facts.iter().map(|fact| fact.version.epoch + 1);
        epochs.max().unwrap_or(0)
    }
    let store = &cx.store;
    let (ingresses, bindings, services, nodes, api) = try_join!(
        store.facts::<Ingress>(),
        store.facts::<Binding>(),
        store.facts::<Service>(),
        store.facts::<Node>(),
        store.facts::<Manifest>()
    )?;
    let epochs = [
        later_than(&ingresses),
        later_than(&bindings),
        later_than(&services),
        later_than(&nodes),
        later_than(&api),
    ];
    let version = Version {
        epoch: epochs.into_iter().fold(cx.now(), Millis::max),
        resource_version: 0,
    };
    // No relay is left to list the cluster, and it has nothing that these do not account for.
    let listed = store.update_cluster(|cluster| {
        cluster.ingresses_listed_at = Some(cx.now());
        cluster.absent.ingresses.clear();
    });
    if !ingresses.is_empty() {
        listed.await?;
    }
    try_join!(
        store.bury(&ingresses, version),
        store.bury(&bindings, version),
        store.bury(&services, version),
        store.bury(&nodes, version),
        store.bury(&api, version)
    )
    .map(drop)
}
