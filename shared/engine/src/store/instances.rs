//! The index of the Nodes' instances.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::Millis;
use elbow_core::base::ids::InstanceId;
use elbow_core::input::node::Node;
use elbow_core::plan::foreign_instances;
use elbow_core::plan::foreign_instances::{Entry, UNNAMED};
use futures::future::try_join_all;
use futures::try_join;
use serde::de::IgnoredAny;

use super::{IfDamaged, Store, Stored};
use crate::error::Error;
use crate::world::World;

const INSTANCES: &str = "instance";

impl<W: World> Store<'_, W> {
    /// Call this before a Node is recorded.
    pub async fn index(&self, node: &Node) -> Result<(), Error> {
        match foreign_instances::index_key(node) {
            Some(key) => self.keep_entry(&key, node).await,
            None => Ok(()),
        }
    }

    /// Adds whichever of these Nodes the index lacks, and renews old entries.
    pub async fn index_all(&self, nodes: impl Iterator<Item = &Node>) -> Result<(), Error> {
        let stored = self.load_all::<Entry>(INSTANCES).await?.items.into_iter();
        let stored: BTreeMap<_, _> = stored.map(|entry| (entry.key.clone(), entry)).collect();
        let keyed = nodes.filter_map(|node| Some((foreign_instances::index_key(node)?, node)));
        let due = keyed.filter(|(key, node)| self.renewed(stored.get(key), node).is_some());
        let due: Vec<_> = due.collect();
        let kept = due.iter().map(|(key, node)| self.keep_entry(key, node));
        try_join_all(kept).await.map(drop)
    }

    /// The instances that these Nodes have named, unless the index lacks one of them. Their own items
    /// need not be readable.
    pub(super) async fn instances_of(
        &self,
        uids: &[&str],
    ) -> Result<Option<BTreeSet<String>>, Error> {
        let mut entries = self.load_all::<Entry>(INSTANCES).await?.items;
        entries.retain(|entry| uids.iter().any(|uid| entry.value.names(uid)));
        let is_found = |uid: &&str| entries.iter().any(|entry| entry.value.names(uid));
        let are_found = uids.iter().all(is_found);
        Ok(are_found.then(|| entries.into_iter().map(|entry| entry.key).collect()))
    }

    fn renewed(
        &self,
        stored: Option<&Stored<Entry>>,
        node: &Node,
    ) -> Option<(Entry, Option<Millis>)> {
        let (entry, expires) = stored
            .map(|stored| (stored.value.clone(), stored.expires))
            .unwrap_or_default();
        let (entry, expires) = entry.renewed(node, expires, self.runtime.now())?;
        Some((entry, Some(expires)))
    }

    async fn keep_entry(&self, key: &str, node: &Node) -> Result<(), Error> {
        let renewed = |stored: Option<Stored<Entry>>| self.renewed(stored.as_ref(), node);
        let written = self.update((INSTANCES, key), IfDamaged::Replace, renewed);
        match written.await {
            // A later release's entry is an entry too.
            Ok(_) | Err(Error::Unreadable { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Those of these instances that may be a Node's, or have been lately.
    pub async fn indexed<'i>(
        &self,
        instances: &BTreeSet<&'i InstanceId>,
    ) -> Result<BTreeSet<&'i InstanceId>, Error> {
        let has = async |key: &str| Ok(self.get::<IgnoredAny>(INSTANCES, key).await?.is_some());
        // The snapshot first: the entries that it vouches for were written before it.
        let is_whole =
            foreign_instances::is_index_whole(&self.cluster().await?, self.runtime.now());
        let each = try_join_all(instances.iter().map(|id| has(id.as_str())));
        let (has_unnamed, found): (bool, Vec<bool>) = try_join!(has(UNNAMED), each)?;
        let chosen = instances.iter().zip(found);
        let chosen = chosen.filter(|&(_, found)| found || has_unnamed || !is_whole);
        Ok(chosen.map(|(&id, _)| id).collect())
    }
}
