//! Reads all the Nodes, or reuses the last reading while none can have changed.
//!
//! Whoever is about to write a Node first stamps one item with a time by which it will have stopped.
//! A reading that began after that time holds for as long as the stamp is unchanged.

use std::sync::Arc;

use elbow_core::base::{MINUTE, Millis, SECOND};
use elbow_core::event::Fact;
use elbow_core::input::node::Node;
use elbow_core::plan::foreign_instances::index_key;
use elbow_core::plan::nodes::KnownNodes;
use futures::try_join;
use serde::{Deserialize, Serialize};

use super::{Entry, IfDamaged, NODES, SHARED, Store, Stored};
use crate::error::Error;
use crate::runtime::NodeReading;
use crate::world::World;

const STAMP: (&str, &str) = (SHARED, "nodes");
/// A stamp runs this much longer than it has to, so that a burst of writers shares one.
const SLACK: Millis = 10 * SECOND;
/// DynamoDB's expiry and people change items without a stamp.
const READING_LIFE: Millis = MINUTE;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stamp {
    changing_until: Millis,
}

/// The Nodes as they are recorded.
#[derive(Debug)]
pub(crate) struct NodeRecords {
    /// Each with the time at which it last changed, tombstones included.
    pub records: Vec<(Fact<Node>, Millis)>,
    /// Without notices.
    pub known: KnownNodes,
}

impl<W: World> Store<'_, W> {
    /// Call this before any write to a Node's item.
    pub(super) async fn stamp_nodes(&self) -> Result<(), Error> {
        let end = self.lease_end();
        let later = |stored: Option<Stored<Stamp>>| {
            let is_covered = stored.is_some_and(|stored| stored.value.changing_until >= end);
            let changing_until = end + SLACK;
            (!is_covered).then_some((Stamp { changing_until }, None))
        };
        let stamp = async || {
            self.update(STAMP, IfDamaged::Replace, later)
                .await
                .map(drop)
        };
        self.has_stamped.get_or_try_init(stamp).await.copied()
    }

    async fn read_nodes(&self, stamp: Option<String>) -> Result<NodeReading, Error> {
        let read_at = self.runtime.now();
        let stored = self.load_all::<Entry<Node>>(NODES).await?;
        let mut entries: Vec<_> = stored
            .items
            .into_iter()
            .map(|stored| stored.value)
            .collect();
        if !stored.unreadable.is_empty() {
            // A deleted Node says nothing of an instance that has come back as an unreadable one.
            let uids: Vec<_> = stored
                .unreadable
                .iter()
                .map(|item| item.key.as_str())
                .collect();
            let theirs = self.instances_of(&uids).await?;
            let may_be_back = |node: &Node| {
                let key = index_key(node);
                theirs
                    .as_ref()
                    .is_none_or(|theirs| key.is_some_and(|key| theirs.contains(&key)))
            };
            entries.retain(|Entry { fact, .. }| !(fact.deleted && may_be_back(&fact.object)));
        }
        Ok(NodeReading {
            stamp,
            read_at,
            records: entries
                .into_iter()
                .map(|entry| (entry.fact, entry.changed_at))
                .collect(),
            is_all: stored.unreadable.is_empty(),
        })
    }

    async fn reuse_nodes(&self) -> Result<Arc<NodeReading>, Error> {
        let now = self.runtime.now();
        let stamp = self.get::<Stamp>(STAMP.0, STAMP.1).await?;
        let settled = stamp
            .and_then(Result::ok)
            .filter(|stamp| stamp.value.changing_until < now);
        let stamp = settled.map(|stamp| stamp.revision);
        let holds = |last: &Arc<NodeReading>| {
            stamp.is_some() && last.stamp == stamp && now < last.read_at + READING_LIFE
        };
        if let Some(last) = self.runtime.cache().take_nodes().filter(holds) {
            return Ok(self.runtime.cache().keep_nodes(last));
        }
        let reading = self.read_nodes(stamp).await?;
        Ok(self.runtime.cache().keep_nodes(reading.into()))
    }

    pub async fn node_records(&self) -> Result<NodeRecords, Error> {
        // In this order: a snapshot that is complete now had its Nodes recorded before.
        let cluster = self.cluster().await?;
        let NodeReading {
            records, is_all, ..
        } = self.read_nodes(None).await?;
        let known = cluster.known_nodes(&records, is_all, self.runtime.now());
        Ok(NodeRecords { records, known })
    }

    pub async fn known_nodes(&self) -> Result<KnownNodes, Error> {
        let (node_records, notices) = try_join!(self.node_records(), self.notices())?;
        Ok(node_records.known.with_notices(notices))
    }

    /// The same, for work that seldom follows a Node's change.
    pub async fn known_nodes_reused(&self) -> Result<KnownNodes, Error> {
        let (cluster, notices) = try_join!(self.cluster(), self.notices())?;
        let reading = self.reuse_nodes().await?;
        let known = cluster.known_nodes(&reading.records, reading.is_all, self.runtime.now());
        Ok(known.with_notices(notices))
    }
}
