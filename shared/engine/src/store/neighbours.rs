//! Reads what the other bindings of a target group want.

use elbow_core::base::ids::Uid;
use elbow_core::event::Fact;
use elbow_core::input::binding::Binding;
use elbow_core::input::subject::Key;
use elbow_core::plan::listing::ClusterState;
use elbow_core::plan::neighbours::{Neighbour, Neighbours};
use futures::future::try_join_all;
use futures::try_join;

use super::{BINDINGS, Partition, Store};
use crate::error::Error;
use crate::world::World;

/// Every binding on record.
pub(crate) struct Bindings {
    facts: Partition<Fact<Binding>>,
    cluster: ClusterState,
}

impl<W: World> Store<'_, W> {
    /// Read this after the targets: a binding is recorded, and so is its set, before it registers any.
    pub async fn bindings(&self) -> Result<Bindings, Error> {
        let (facts, cluster) = try_join!(self.load_all(BINDINGS), self.cluster())?;
        Ok(Bindings { facts, cluster })
    }

    pub async fn neighbours(
        &self,
        all: &Bindings,
        own: &Uid,
        group: &str,
    ) -> Result<Neighbours, Error> {
        let facts = all.facts.items.iter().map(|stored| &stored.value);
        let facts = facts.filter(|fact| {
            fact.object.metadata.uid != *own && fact.object.group_names().any(|name| name == group)
        });
        let others = match try_join_all(facts.map(|fact| self.neighbour(fact, &all.cluster))).await
        {
            Err(Error::Unreadable { .. }) => return Ok(Neighbours::default()),
            others => others?,
        };
        Ok(Neighbours::of(
            group,
            &others,
            all.cluster.knows_all_bindings() && all.facts.unreadable.is_empty(),
        ))
    }

    async fn neighbour(
        &self,
        fact: &Fact<Binding>,
        cluster: &ClusterState,
    ) -> Result<Neighbour, Error> {
        let key = Key::Binding(fact.object.metadata.uid.clone());
        let (state, set, pods) = try_join!(
            self.balancer_state(&key),
            self.pod_set(&key),
            self.pod_state(&key)
        )?;
        let set = set
            .map(|stored| stored.value.fact)
            .map(|set| (set.object, Some(set.version.epoch) >= cluster.horizon));
        Ok(Neighbour {
            fact: fact.clone(),
            state: state.unwrap_or_default(),
            set,
            registered: pods.memory.shares.registered().cloned(),
        })
    }
}
