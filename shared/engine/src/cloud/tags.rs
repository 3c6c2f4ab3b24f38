//! Reads the tags of load balancers, listeners and target groups, many in one call.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::ids::Arn;
use elbow_core::base::tags::Tags;
use elbow_core::cloud::observed::ObservedBalancers;
use futures::future::try_join_all;
use futures::try_join;

use super::Reader;
use crate::error::Error;
use crate::world::{Reply, World};

const TAGS_PER_CALL: usize = 20;

impl<W: World> Reader<'_, W> {
    /// Reads the tags of load balancers and target groups, and drops those that have just gone.
    pub async fn fill_tags(&self, all: &mut [ObservedBalancers]) -> Result<(), Error> {
        let classic = all.iter().flat_map(|observed| &observed.classic);
        let names = classic.map(|found| found.name.clone());
        let network = all.iter().flat_map(|observed| &observed.network);
        let balancers = network.map(|found| found.arn.clone());
        let groups = all.iter().flat_map(|observed| &observed.target_groups);
        let groups = groups.map(|group| group.arn.clone());
        let classic_tags = async |names: &[String]| self.runtime.world.classic_tags(names).await;
        // AWS does not say that one call may name resources of several kinds.
        let (classic, network, groups) = try_join!(
            self.tags(names.collect(), classic_tags),
            self.network_tags(balancers.collect()),
            self.network_tags(groups.collect()),
        )?;
        let fill = |tags: &mut Tags, read: Option<&Tags>| {
            read.inspect(|read| tags.clone_from(read)).is_some()
        };
        for observed in all {
            observed
                .classic
                .retain_mut(|found| fill(&mut found.tags, classic.get(&found.name)));
            observed
                .network
                .retain_mut(|found| fill(&mut found.tags, network.get(&found.arn)));
            observed
                .target_groups
                .retain_mut(|group| fill(&mut group.tags, groups.get(&group.arn)));
        }
        Ok(())
    }

    pub(super) async fn network_tags(
        &self,
        arns: BTreeSet<Arn>,
    ) -> Result<BTreeMap<Arn, Tags>, Error> {
        let request = async |arns: &[Arn]| self.runtime.world.network_tags(arns).await;
        self.tags(arns, request).await
    }

    /// One resource that is gone fails a whole call, which is then made for each by itself.
    async fn tags<K: Clone + Ord>(
        &self,
        keys: BTreeSet<K>,
        request: impl AsyncFn(&[K]) -> Reply<BTreeMap<K, Tags>>,
    ) -> Result<BTreeMap<K, Tags>, Error> {
        let read = async |keys: &[K]| {
            let call = async || request(keys).await;
            let found = self.runtime.read_if_found("tags", call).await?;
            Ok::<_, Error>(found.map(|tags| {
                // AWS may leave out a resource that has no tags.
                let tagged = |key: &K| (key.clone(), tags.get(key).cloned().unwrap_or_default());
                keys.iter().map(tagged).collect::<Vec<_>>()
            }))
        };
        let chunk = async |keys: &[K]| match read(keys).await? {
            None if keys.len() > 1 => {
                let each = try_join_all(keys.chunks(1).map(&read)).await?;
                Ok::<_, Error>(each.into_iter().flatten().flatten().collect())
            }
            tags => Ok(tags.unwrap_or_default()),
        };
        let keys: Vec<_> = keys.into_iter().collect();
        let chunks = try_join_all(keys.chunks(TAGS_PER_CALL).map(chunk)).await?;
        Ok(chunks.into_iter().flatten().collect())
    }
}
