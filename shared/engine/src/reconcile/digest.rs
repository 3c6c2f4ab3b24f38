//! Compares the relay's digest of the cluster with the table, and says where they differ.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::ids::Uid;
use elbow_core::base::message::Message;
use elbow_core::event::Version;
use elbow_core::event::digest::{Buckets, ClusterDigest};
use elbow_core::event::report::{Outcome, Report};
use elbow_core::event::{Fact, RECONCILE_REQUESTED};
use elbow_core::input::binding::Binding;
use elbow_core::input::endpoints::PodSet;
use elbow_core::input::ingress::Ingress;
use elbow_core::input::service::Service;
use elbow_core::input::subject::Key;
use elbow_core::input::subject::Subject;
use elbow_core::plan::sweep::{self, node_requests};
use futures::try_join;

use super::{Context, routes};
use crate::error::Error;
use crate::store::{NodeRecords, Recorded};
use crate::world::World;

pub(crate) async fn compare(
    cx: &Context<'_, impl World>,
    digest: &ClusterDigest,
) -> Result<(), Error> {
    let cluster = cx.store.cluster().await?;
    let (services, NodeRecords { records, .. }) =
        try_join!(cx.store.facts::<Service>(), cx.store.node_records())?;
    let (bindings, ingresses) = try_join!(
        listed::<Binding>(cx, digest.has_bindings),
        listed::<Ingress>(cx, digest.has_ingresses)
    )?;
    let subjects = BTreeMap::from_iter(
        present(services)
            .chain(present(bindings))
            .chain(present(ingresses)),
    );
    let mut objection = cluster.objection_to_digest(digest.epoch, cx.settings);

    if objection.is_none() && lacks_pods(cx, digest).await? {
        objection = Some("a set of pods in the table is damaged or out of date");
    }
    if let Some(reason) = objection {
        let report = Report::for_digest(digest.version(), cx.now(), Outcome::Waiting);
        let messages = vec![Message::info(reason)];
        return cx.runtime.report_one(report, messages).await;
    }

    let nodes = || records.iter().filter(|(fact, _)| !fact.deleted);
    let of_subjects = subjects.iter().map(|(uid, &(_, version))| (uid, version));
    let of_nodes = nodes().map(|(fact, _)| (&fact.object.metadata.uid, fact.version));
    let recorded = Buckets::of(of_subjects.chain(of_nodes));

    // The result that told of a Node's new route may have been lost.
    let doubted: BTreeSet<_> = digest.unrouted.iter().collect();
    let doubted = nodes().filter(|(fact, _)| doubted.contains(&fact.object.metadata.uid));
    routes::reassure(cx, doubted).await?;

    // Work on a table that may lack Nodes would take them out of service.
    let differing = digest.buckets.differing(&recorded);
    if differing.is_empty() {
        let count = nodes().count();
        if cluster.node_count != count {
            cx.store
                .update_cluster(|cluster| cluster.node_count = count)
                .await?;
        }
        let unsettled = digest
            .unsettled
            .iter()
            .filter_map(|uid| Some(subjects.get(uid)?.0.clone()));
        let requests = [sweep::requests(unsettled, None), node_requests()].concat();
        cx.runtime.publish(RECONCILE_REQUESTED, &requests).await?;
    }

    let mismatch = cluster.relay_mismatch(cx.settings);
    let report = Report {
        differing,
        ..Report::for_digest(digest.version(), cx.now(), Outcome::Ready)
    };
    let warnings = Vec::from_iter(mismatch.map(|text| Message::warning("", text)));
    cx.runtime.report_one(report, warnings).await
}

async fn listed<T: Recorded>(
    cx: &Context<'_, impl World>,
    is_listed: bool,
) -> Result<Vec<Fact<T>>, Error> {
    if is_listed {
        cx.store.facts().await
    } else {
        Ok(Vec::new())
    }
}

fn present<T: Into<Subject>>(facts: Vec<Fact<T>>) -> impl Iterator<Item = (Uid, (Key, Version))> {
    facts.into_iter().filter(|fact| !fact.deleted).map(|fact| {
        let key = fact.object.into().key();
        (key.uid(), (key, fact.version))
    })
}

/// Whether the table has lost a set of pods, or has an older one than it once had.
async fn lacks_pods(cx: &Context<'_, impl World>, digest: &ClusterDigest) -> Result<bool, Error> {
    if !cx.settings.follows_pods() {
        return Ok(false);
    }
    let sets = cx.store.load_all::<Fact<PodSet>>(PodSet::PARTITION).await?;
    // A damaged one counts as lost. That matters only while the relay has pods to send for its Service.
    let stored = sets
        .items
        .iter()
        .map(|set| (Key::with_pods_at(&set.key).uid(), set.value.version));
    Ok(digest.has_newer_pods(&stored.collect()))
}
