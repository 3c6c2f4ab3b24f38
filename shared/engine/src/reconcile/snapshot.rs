//! Stores a snapshot's parts, and carries out what is decided once it is whole.

use std::collections::BTreeSet;

use elbow_core::base::Millis;
use elbow_core::base::ids::Uid;
use elbow_core::base::message::Message;
use elbow_core::base::mode::Mode;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::event::{Fact, Listed, RECONCILE_REQUESTED, Snapshot, Version};
use elbow_core::input::binding::Binding;
use elbow_core::input::ingress::Ingress;
use elbow_core::input::node::Node;
use elbow_core::input::service::Service;
use elbow_core::input::subject::Key;
use elbow_core::input::subject::Subject;
use elbow_core::plan::listing::{ClusterState, Objects};
use elbow_core::plan::snapshot;
use elbow_core::plan::snapshot::Holdings;
use elbow_core::plan::snapshot::{Conclusion, Record, Records, Sample};
use elbow_core::plan::sweep::{self, node_requests};
use futures::future::try_join_all;
use futures::try_join;

use super::Context;
use crate::error::Error;
use crate::store::{Entry, NODES, Partition, Recorded, SERVICES};
use crate::world::World;

/// The objects travel through other queues, and are usually only a moment behind their snapshot.
const PAUSES: [Millis; 3] = [150, 300, 600];

type Facts<T> = Partition<Entry<T>>;

fn records<T>(facts: &Facts<T>, matters: impl Fn(&T) -> bool) -> Records {
    let readable = facts.items.iter().map(|stored| {
        let fact = &stored.value.fact;
        let record = if fact.deleted {
            Record::Deleted(fact.version)
        } else {
            Record::Present {
                version: fact.version,
                known_since: stored.value.known_since,
                matters: matters(&fact.object),
            }
        };
        (stored.key.as_str().into(), record)
    });
    let unreadable = facts.unreadable.iter();
    let unreadable = unreadable.map(|item| (item.key.as_str().into(), Record::Unreadable));
    readable.chain(unreadable).collect()
}

fn those<T: Recorded>(facts: Facts<T>, is_chosen: impl Fn(&Uid, &Fact<T>) -> bool) -> Vec<Fact<T>> {
    let all = facts.items.into_iter().map(|stored| stored.value.fact);
    all.filter(|fact| is_chosen(&fact.object.key().as_str().into(), fact))
        .collect()
}

pub(crate) async fn take_snapshot(
    cx: &Context<'_, impl World>,
    part: &Snapshot,
) -> Result<(), Error> {
    let store = cx.store.record_part(part);
    let heard = cx
        .store
        .update_cluster(|cluster| cluster.hear_snapshot(part.epoch, cx.now()));
    try_join!(store, heard)?;
    conclude_snapshot(cx, part.epoch).await
}

/// Has everything that is held decided again, now that an approval is recorded.
pub(crate) async fn act_on_approval(cx: &Context<'_, impl World>) -> Result<(), Error> {
    if let Some(epoch) = cx.store.cluster().await?.snapshot_to_approve() {
        conclude_snapshot(cx, epoch).await?;
    }
    let states = cx.store.balancer_states().await?.slots.into_iter();
    let waiting = states.filter_map(|(key, slot)| {
        let mut memories = slot.state.memory.each();
        let is_waiting =
            slot.state.targets.held || memories.any(|memory| !memory.awaiting_approval.is_empty());
        (is_waiting && key != Key::Api).then_some(key)
    });
    let requests = [sweep::requests(waiting, Some(cx.now())), node_requests()].concat();
    cx.runtime.publish(RECONCILE_REQUESTED, &requests).await
}

/// Does nothing until every part is there. Whoever stores the last one sees them all.
async fn conclude_snapshot(cx: &Context<'_, impl World>, epoch: Millis) -> Result<(), Error> {
    let parts = cx.store.parts(epoch).await?;
    if !snapshot::is_whole(&parts) {
        let text = format!("the snapshot of epoch {epoch} has more parts to come");
        cx.runtime.note(text);
        return Ok(());
    }
    // The Services of a first listing are worked on before it is complete.
    let mut cluster = cx.store.cluster().await?;
    let nodes = parts.iter().map(|part| part.nodes.len()).sum();
    if cluster.horizon <= Some(epoch) && cluster.node_count != nodes {
        cluster = cx
            .store
            .update_cluster(|cluster| cluster.node_count = nodes)
            .await?;
    }
    let mut pauses = PAUSES.into_iter();
    let mut wait = async |reason: String| {
        let pause = pauses.next().ok_or(Error::NotYet {
            reason,
            until: None,
        })?;
        cx.runtime.world.sleep(pause).await;
        Ok::<_, Error>(())
    };
    let sample = Sample::of(epoch, &parts, &cluster, cx.now());
    while !(has_arrived::<Service>(cx, epoch, &sample.services).await?
        && has_arrived::<Node>(cx, epoch, &sample.nodes).await?)
    {
        wait("some objects in the snapshot are not recorded yet".into()).await?;
    }
    let (lists_bindings, lists_ingresses) = (
        snapshot::lists_bindings(&parts),
        snapshot::lists_ingresses(&parts),
    );
    let (outcome, message) = loop {
        let (services, nodes): (Facts<Service>, Facts<Node>) =
            try_join!(cx.store.load_all(SERVICES), cx.store.load_all(NODES))?;
        let (bindings, ingresses): (Facts<Binding>, Facts<Ingress>) = try_join!(
            if_listed(cx, lists_bindings),
            if_listed(cx, lists_ingresses)
        )?;
        let holdings = Holdings {
            services: records(&services, |service| !service.is_unwanted()),
            nodes: records(&nodes, |_| true),
            bindings: records(&bindings, |binding| !binding.is_unwanted()),
            ingresses: records(&ingresses, |ingress| !ingress.is_unwanted()),
        };
        match snapshot::conclude(epoch, &parts, &holdings, &cluster, cx.now()) {
            Conclusion::Incomplete { awaited } => {
                let reason = format!("{awaited} objects in the snapshot are not recorded yet");
                wait(reason).await?;
            }
            Conclusion::Overtaken => {
                let message = Message::info("a later snapshot is complete");
                break (Outcome::Ignored, Some(message));
            }
            Conclusion::Held(hold) => {
                tracing::warn!("{}", hold.reason);
                cx.runtime.count("HeldRemovals", 1);
                cx.store
                    .update_cluster(|cluster| cluster.hold_snapshot(&hold))
                    .await?;
                break (Outcome::Waiting, Some(Message::warning("", hold.reason)));
            }
            Conclusion::Complete {
                bury,
                absent,
                approved,
            } => {
                let present = nodes.items.iter().map(|stored| &stored.value.fact);
                let present = present.filter(|fact| !fact.deleted);
                cx.store.index_all(present.map(|fact| &fact.object)).await?;
                cx.store
                    .update_cluster(|cluster| {
                        cluster.complete_snapshot(epoch, approved, &absent);
                        cluster.note_listing(cx.settings, cx.now());
                        if cluster.horizon == Some(epoch) {
                            cluster.has_listed_bindings = lists_bindings;
                            cluster.ingresses_listed_at = lists_ingresses.then(|| cx.now());
                        }
                    })
                    .await?;
                // Each was planned without those that came after it. If elbow only observes, nothing else puts that right.
                let is_first =
                    cluster.ingresses_listed_at.is_none() && cx.settings.mode == Mode::Observe;
                let unsure = ingresses
                    .items
                    .iter()
                    .filter(|_| is_first)
                    .map(|stored| Key::Ingress(stored.key.as_str().into()));
                cx.runtime
                    .publish(
                        RECONCILE_REQUESTED,
                        &sweep::requests(unsure, Some(cx.now())),
                    )
                    .await?;
                remove_missing(cx, epoch, &bury, (services, bindings, ingresses), nodes).await?;
                break (Outcome::Ready, None);
            }
        }
    };
    answer(cx, epoch, &cluster, outcome, message).await
}

/// A snapshot says nothing of a kind that the relay does not list.
async fn if_listed<T: Recorded>(
    cx: &Context<'_, impl World>,
    is_listed: bool,
) -> Result<Facts<T>, Error> {
    if is_listed {
        cx.store.load_all(T::PARTITION).await
    } else {
        Ok(Partition {
            items: Vec::new(),
            unreadable: Vec::new(),
        })
    }
}

async fn answer(
    cx: &Context<'_, impl World>,
    epoch: Millis,
    cluster: &ClusterState,
    outcome: Outcome,
    message: Option<Message>,
) -> Result<(), Error> {
    let report = Report {
        takes_digests: outcome == Outcome::Ready,
        ..Report::for_snapshot(epoch, cx.now(), outcome)
    };
    // The relay logs what a snapshot's result says.
    let mismatch = cluster.relay_mismatch(cx.settings);
    let mismatch = mismatch.map(|text| Message::warning("", text));
    let messages = message.into_iter().chain(mismatch).collect();
    cx.runtime.report_one(report, messages).await
}

/// Whether each of these has been recorded in this epoch or a later one, or cannot be read.
async fn has_arrived<T: Recorded>(
    cx: &Context<'_, impl World>,
    epoch: Millis,
    sample: &[&Listed],
) -> Result<bool, Error> {
    let one = async |listed: &&Listed| match cx.store.fact::<T>(listed.uid.as_str()).await {
        Err(Error::Unreadable { .. }) => Ok::<_, Error>(true),
        fact => Ok(fact?.is_some_and(|fact| fact.version.epoch >= epoch)),
    };
    let arrived: Vec<bool> = try_join_all(sample.iter().map(one)).await?;
    Ok(!arrived.contains(&false))
}

async fn remove_missing(
    cx: &Context<'_, impl World>,
    epoch: Millis,
    missing: &Objects,
    (services, bindings, ingresses): (Facts<Service>, Facts<Binding>, Facts<Ingress>),
    nodes: Facts<Node>,
) -> Result<(), Error> {
    let version = Version {
        epoch,
        resource_version: 0,
    };
    let nodes = those(nodes, |uid, _| missing.nodes.contains(uid));
    let (services, bindings, ingresses, ()) = try_join!(
        bury(cx, services, &missing.services, version),
        bury(cx, bindings, &missing.bindings, version),
        bury(cx, ingresses, &missing.ingresses, version),
        cx.store.bury(&nodes, version)
    )?;
    let requests = [
        sweep::requests([services, bindings, ingresses].concat(), None),
        node_requests(),
    ]
    .concat();
    cx.runtime.publish(RECONCILE_REQUESTED, &requests).await
}

/// An earlier attempt may have buried some, and stopped before it could say so. Their keys are returned too.
async fn bury<T: Recorded + Into<Subject>>(
    cx: &Context<'_, impl World>,
    facts: Facts<T>,
    missing: &BTreeSet<Uid>,
    version: Version,
) -> Result<Vec<Key>, Error> {
    let gone = those(facts, |uid, fact| {
        missing.contains(uid) || (fact.deleted && fact.version == version)
    });
    cx.store.bury(&gone, version).await?;
    Ok(gone
        .into_iter()
        .map(|fact| fact.object.into().key())
        .collect())
}
