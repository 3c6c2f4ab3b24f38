//! Stores a snapshot's parts, and carries out what is decided once it is whole.

use elbow_core::base::Millis;
use elbow_core::base::ids::Uid;
use elbow_core::base::message::Message;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::event::{Fact, Function, RECONCILE_REQUESTED, ReconcileRequest, Snapshot, Version};
use elbow_core::input::node::Node;
use elbow_core::input::service::{Claim, Service};
use elbow_core::plan::listing::Objects;
use elbow_core::plan::snapshot::{self, Conclusion, Record, Records};
use futures::future::try_join_all;
use futures::try_join;

use crate::store::{Entry, IfDamaged, NODES, Partition, Recorded, SERVICES, Stored};
use crate::sweep::service_nudges;
use crate::world::World;
use crate::{DAY, Engine, Error};

/// The objects travel through other queues, and are usually only a moment behind their snapshot.
const PAUSES: [Millis; 3] = [150, 300, 600];

type Facts<T> = Partition<Entry<T>>;

fn partition(epoch: Millis) -> String {
    format!("snapshot/{epoch}")
}

fn records<T>(facts: &Facts<T>, matters: impl Fn(&T) -> bool) -> Records {
    let readable =
        facts.items.iter().map(|Stored { key, value: Entry { fact, known_since, .. }, .. }| {
            let record = if fact.deleted {
                Record::Deleted(fact.version)
            } else {
                Record::Present {
                    version: fact.version,
                    known_since: *known_since,
                    matters: matters(&fact.object),
                }
            };
            (key.as_str().into(), record)
        });
    let unreadable = facts.unreadable.iter().map(|item| (item.key.as_str().into(), Record::Unreadable));
    readable.chain(unreadable).collect()
}

fn those<T: Recorded>(facts: Facts<T>, is_chosen: impl Fn(&Uid, &Fact<T>) -> bool) -> Vec<Fact<T>> {
    let all = facts.items.into_iter().map(|stored| stored.value.fact);
    all.filter(|fact| is_chosen(&fact.object.key().into(), fact)).collect()
}

impl<W: World> Engine<'_, W> {
    pub(crate) async fn take_snapshot(&self, part: &Snapshot) -> Result<(), Error> {
        let (partition, key) = (partition(part.epoch), part.part.to_string());
        let store = self.update((&partition, &key), IfDamaged::Replace, |_: Option<Stored<Snapshot>>| {
            Some((part.clone(), Some(self.now() + DAY)))
        });
        let heard = self.update_cluster(|cluster| cluster.hear_snapshot(part.epoch, self.now()));
        try_join!(store, heard)?;
        self.conclude_snapshot(part.epoch).await
    }

    /// Has everything that is held decided again, now that an approval is recorded.
    pub(crate) async fn act_on_approval(&self) -> Result<(), Error> {
        if let Some(epoch) = self.cluster().await?.snapshot_to_approve() {
            self.conclude_snapshot(epoch).await?;
        }
        self.publish(RECONCILE_REQUESTED, &node_nudges()).await
    }

    pub(crate) fn snapshot_report(
        &self,
        epoch: Millis,
        outcome: Outcome,
        message: Option<Message>,
    ) -> Report {
        let version = Version { epoch, resource_version: 0 };
        Report::new(Kind::Snapshot, &"".into(), "snapshot", version, self.now(), outcome)
            .with_messages(message.into_iter().collect())
    }

    /// Does nothing until every part is there. Whoever stores the last one sees them all.
    async fn conclude_snapshot(&self, epoch: Millis) -> Result<(), Error> {
        let stored = self.load_all::<Snapshot>(&partition(epoch)).await?;
        let parts: Vec<_> = stored.items.into_iter().map(|stored| stored.value).collect();
        if !snapshot::is_whole(&parts) {
            self.note(format!("the snapshot of epoch {epoch} has more parts to come"));
            return Ok(());
        }
        let cluster = self.cluster().await?;
        let mut pauses = PAUSES.into_iter();
        let (outcome, message) = loop {
            let (services, nodes): (Facts<Service>, Facts<Node>) =
                try_join!(self.load_all(SERVICES), self.load_all(NODES))?;
            let is_wanted = |service: &Service| service.claim(None) != Claim::Unwanted;
            let known = (records(&services, is_wanted), records(&nodes, |_| true));
            match snapshot::conclude(epoch, &parts, &known.0, &known.1, &cluster, self.now()) {
                Conclusion::Incomplete { awaited } => {
                    let Some(pause) = pauses.next() else {
                        let reason = format!("{awaited} objects in the snapshot are not recorded yet");
                        return Err(Error::NotYet { reason, until: None });
                    };
                    self.world.sleep(pause).await;
                }
                Conclusion::Overtaken => {
                    break (Outcome::Ignored, Some(Message::info("a later snapshot is complete")));
                }
                Conclusion::Held(hold) => {
                    tracing::warn!("{}", hold.reason);
                    self.count("HeldRemovals", 1);
                    self.update_cluster(|cluster| cluster.hold_snapshot(&hold)).await?;
                    break (Outcome::Waiting, Some(Message::warning("", hold.reason)));
                }
                Conclusion::Complete { bury, absent, approved } => {
                    self.update_cluster(|cluster| cluster.complete_snapshot(epoch, approved, &absent))
                        .await?;
                    self.remove_missing(epoch, &bury, services, nodes).await?;
                    break (Outcome::Ready, None);
                }
            }
        };
        self.report(vec![self.snapshot_report(epoch, outcome, message)]).await
    }

    async fn remove_missing(
        &self,
        epoch: Millis,
        missing: &Objects,
        services: Facts<Service>,
        nodes: Facts<Node>,
    ) -> Result<(), Error> {
        let version = Version { epoch, resource_version: 0 };
        // An earlier attempt may have buried some, and stopped before it could say so.
        let services = those(services, |uid, fact| {
            missing.services.contains(uid) || (fact.deleted && fact.version == version)
        });
        let nodes = those(nodes, |uid, _| missing.nodes.contains(uid));
        try_join!(self.bury(&services, version), self.bury(&nodes, version))?;
        let uids = services.into_iter().map(|fact| fact.object.metadata.uid);
        self.publish(RECONCILE_REQUESTED, &[service_nudges(uids, None), node_nudges().into()].concat()).await
    }

    pub(crate) async fn bury<T: Recorded>(&self, facts: &[Fact<T>], version: Version) -> Result<(), Error> {
        let tombstones: Vec<_> =
            facts.iter().map(|fact| Fact { version, deleted: true, object: fact.object.clone() }).collect();
        try_join_all(tombstones.iter().map(|tombstone| self.record(tombstone, IfDamaged::Skip)))
            .await
            .map(drop)
    }
}

/// Fingerprints make these free unless something has changed.
fn node_nudges() -> [ReconcileRequest; 2] {
    [Function::InstanceLaunched, Function::RouteNeeded].map(|function| ReconcileRequest {
        function,
        services: Vec::new(),
        since: None,
    })
}
