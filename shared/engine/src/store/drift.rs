//! The index of the resources that elbow keeps, and what others have lately done to them.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::message::Message;
use elbow_core::cloud::resource::ResourceId;
use elbow_core::plan::drift::{DriftRecord, KeptResources};

use super::{IfDamaged, SHARED, Store, Stored};
use crate::error::Error;
use crate::world::World;

const KEPT: (&str, &str) = (SHARED, "kept");
const DRIFT: &str = "drift";

/// The index as it was before the states were read from which it is built again.
pub(crate) struct KeptVersion {
    revision: Option<String>,
    kept: KeptResources,
}

impl<W: World> Store<'_, W> {
    pub async fn kept(&self) -> Result<KeptResources, Error> {
        Ok(self.kept_version().await?.kept)
    }

    pub async fn kept_version(&self) -> Result<KeptVersion, Error> {
        let (revision, stored) = self.load_to_replace(KEPT, IfDamaged::Replace).await?;
        let kept = stored.map(|stored| stored.value).unwrap_or_default();
        Ok(KeptVersion { revision, kept })
    }

    /// If this fails, changes to these are left to the sweep, which also mends the index.
    pub async fn keep(&self, resources: BTreeSet<ResourceId>) {
        let if_lacking = |stored: Option<Stored<KeptResources>>| {
            let kept = stored.map(|stored| stored.value).unwrap_or_default();
            let is_lacking = resources.iter().any(|resource| !kept.may_have(resource));
            is_lacking.then(|| (kept.with(&resources), None))
        };

        if !resources.is_empty()
            && let Err(error) = self.update(KEPT, IfDamaged::Replace, if_lacking).await
        {
            tracing::warn!(%error, "left to the next sweep");
        }
    }

    /// Does nothing if the index has been added to meanwhile, because `all` may lack that.
    pub async fn keep_only(
        &self,
        all: &BTreeSet<ResourceId>,
        before: KeptVersion,
    ) -> Result<(), Error> {
        let kept = KeptResources::default().with(all);
        if kept != before.kept {
            self.swap_item(KEPT, before.revision.as_deref(), &kept, None)
                .await?;
        }
        Ok(())
    }

    pub async fn drift(&self, key: &str) -> Result<DriftRecord, Error> {
        Ok(self.load_cached(DRIFT, key).await?.unwrap_or_default())
    }

    pub async fn update_drift(
        &self,
        key: &str,
        change: impl Fn(&mut DriftRecord),
    ) -> Result<(), Error> {
        let if_changed = |stored: Option<Stored<DriftRecord>>| {
            let earlier = stored.map(|stored| stored.value).unwrap_or_default();
            let mut record = earlier.clone();
            change(&mut record);
            (record != earlier).then(|| (record, Some(self.runtime.now() + DriftRecord::LIFE)))
        };
        self.update((DRIFT, key), IfDamaged::Replace, if_changed)
            .await
            .map(drop)
    }

    /// For each key that has any, what there is to say of the principals that elbow has backed off from.
    pub async fn contests(&self) -> Result<BTreeMap<String, Vec<Message>>, Error> {
        let all = self.load_all::<DriftRecord>(DRIFT).await?.items.into_iter();
        let contests = all.map(|stored| (stored.key, stored.value.contests(self.runtime.now())));
        Ok(contests
            .filter(|(_, messages)| !messages.is_empty())
            .collect())
    }
}
