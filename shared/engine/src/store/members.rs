//! The members of load balancers, stored once under their digest.
//!
//! Most load balancers have the same members. Were the list in each one's item, a node change would
//! cost writes in proportion to nodes times load balancers. A set that has expired costs only a
//! read of AWS.

use std::collections::BTreeSet;

use elbow_core::base::DAY;
use elbow_core::base::digest::Digest;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::plan::triage::MemberSets;
use futures::future::try_join_all;

use super::{IfDamaged, Store, Stored};
use crate::error::Error;
use crate::world::World;

const MEMBERS: &str = "members";

impl<W: World> Store<'_, W> {
    pub async fn member_sets(
        &self,
        digests: impl Iterator<Item = &Digest>,
    ) -> Result<MemberSets, Error> {
        let load = async |digest: &Digest| {
            let item = self.get::<InstanceIds>(MEMBERS, digest.as_str()).await?;
            let stored = item.and_then(Result::ok);
            Ok::<_, Error>(stored.map(|stored| (digest.clone(), stored.value)))
        };
        let sets = try_join_all(BTreeSet::from_iter(digests).into_iter().map(load)).await?;
        Ok(sets.into_iter().flatten().collect())
    }

    /// Makes sure that each set is there for another day at least.
    pub async fn keep_member_sets(&self, sets: BTreeSet<&InstanceIds>) -> Result<(), Error> {
        let keep = async |members: &InstanceIds| {
            let renewed = |stored: Option<Stored<InstanceIds>>| {
                let fresh = stored
                    .and_then(|stored| stored.expires)
                    .is_some_and(|expires| expires > self.runtime.now() + DAY);
                (!fresh).then(|| (members.clone(), Some(self.runtime.now() + 2 * DAY)))
            };
            let key = Digest::of(members);
            self.update((MEMBERS, key.as_str()), IfDamaged::Replace, renewed)
                .await
        };
        try_join_all(sets.into_iter().map(keep)).await.map(drop)
    }
}
