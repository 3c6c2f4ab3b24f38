//! Reads the target groups that bindings name.

use std::collections::BTreeSet;

use elbow_core::cloud::network::TargetGroup;
use elbow_core::cloud::target::BackendPool;
use futures::future::join_all;
use futures::try_join;

use super::Reader;
use crate::error::Error;
use crate::world::World;

impl<W: World> Reader<'_, W> {
    /// Those that AWS has, each with the trouble of reading its details. Only one that has the consent tag gets any.
    pub async fn bound_groups(
        &self,
        names: &BTreeSet<&str>,
    ) -> Result<Vec<(TargetGroup, Option<Error>)>, Error> {
        let mut groups = self.target_groups().await?;
        groups.retain(|group| names.contains(group.name.as_str()));
        let groups = self.with_tags(groups).await?;

        let key = self.runtime.settings.cluster.consent_key();
        let with_details = async |mut group: TargetGroup| {
            let is_open = group.tags.contains_key(&key) && group.other_type.is_none();
            let error = if is_open {
                let pool = BackendPool::Shared(group.arn.clone(), group.port);
                self.fill_target_group(&mut group, &pool).await.err()
            } else {
                None
            };
            (group, error)
        };
        Ok(join_all(groups.into_iter().map(with_details)).await)
    }

    /// Without those that have gone since they were listed.
    pub(super) async fn with_tags(
        &self,
        mut groups: Vec<TargetGroup>,
    ) -> Result<Vec<TargetGroup>, Error> {
        let mut tags = self
            .network_tags(groups.iter().map(|group| group.arn.clone()).collect())
            .await?;
        groups.retain_mut(|group| {
            tags.remove(&group.arn)
                .map(|tags| group.tags = tags)
                .is_some()
        });
        Ok(groups)
    }

    /// Reads its attributes, and the health of all its targets.
    pub(super) async fn fill_target_group(
        &self,
        group: &mut TargetGroup,
        pool: &BackendPool,
    ) -> Result<(), Error> {
        let request = async || self.runtime.world.target_group_attributes(&group.arn).await;
        let (attributes, health) = try_join!(
            self.runtime
                .read_if_found("a target group's attributes", request),
            self.whole_health(pool)
        )?;
        (group.attributes, group.health) =
            (attributes.unwrap_or_default(), health.unwrap_or_default());
        Ok(())
    }
}
