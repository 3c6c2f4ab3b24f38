//! The members of load balancers, stored once under their digest.
//!
//! Most load balancers have the same members. Were the list in each one's item, a node change would
//! cost writes in proportion to nodes times load balancers. A set that has expired costs only a
//! read of AWS.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::digest::Digest;
use elbow_core::cloud::target::InstanceIds;
use futures::future::try_join_all;

use super::{IfDamaged, Stored};
use crate::world::World;
use crate::{DAY, Engine, Error};

const MEMBERS: &str = "members";

pub(crate) type MemberSets = BTreeMap<Digest, InstanceIds>;

impl<W: World> Engine<'_, W> {
    pub(crate) async fn member_sets(
        &self,
        digests: impl Iterator<Item = &Digest>,
    ) -> Result<MemberSets, Error> {
        let load = async |digest: &Digest| {
            let stored = self.get::<InstanceIds>(MEMBERS, digest.as_str()).await?.and_then(Result::ok);
            Ok::<_, Error>(stored.map(|stored| (digest.clone(), stored.value)))
        };
        Ok(try_join_all(digests.collect::<BTreeSet<_>>().into_iter().map(load))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Makes sure that each set is there for another day at least.
    pub(crate) async fn keep_member_sets(&self, sets: BTreeSet<&InstanceIds>) -> Result<(), Error> {
        let keep = async |members: &InstanceIds| {
            let renewed = |stored: Option<Stored<InstanceIds>>| {
                let fresh = stored
                    .and_then(|stored| stored.expires)
                    .is_some_and(|expires| expires > self.now() + DAY);
                (!fresh).then(|| (members.clone(), Some(self.now() + 2 * DAY)))
            };
            self.update((MEMBERS, Digest::of(members).as_str()), IfDamaged::Replace, renewed).await
        };
        try_join_all(sets.into_iter().map(keep)).await.map(drop)
    }
}
