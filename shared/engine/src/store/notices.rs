//! Spot and scale-in notices: facts that keep an instance out of every load balancer for a while.

use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::base::ids::InstanceId;
use elbow_core::plan::drain::Notice;

use super::{DRAINING, IfDamaged, Store, Stored};
use crate::error::Error;
use crate::world::World;

impl<W: World> Store<'_, W> {
    pub async fn record_notice(
        &self,
        instance: &InstanceId,
        time: Millis,
        life: Millis,
    ) -> Result<(), Error> {
        let noticed = |stored: Option<Stored<Notice>>| {
            let earlier = stored.as_ref().map(|stored| &stored.value);
            let notice = Notice::given(time, life, earlier, self.runtime.now())?;
            Some((notice.clone(), Some(notice.until)))
        };
        let written = self.update((DRAINING, instance.as_str()), IfDamaged::Replace, noticed);
        if written.await?.is_none() {
            let text = format!("the notice for {instance} has lapsed, or is already recorded");
            self.runtime.note(text);
        }
        Ok(())
    }

    pub async fn withdraw_notice(
        &self,
        instance: &InstanceId,
        started: Millis,
    ) -> Result<(), Error> {
        let withdrawn = |stored: Option<Stored<Notice>>| {
            let stored = stored?;
            Some((stored.value.withdrawn(started)?, stored.expires))
        };
        let written = self.update((DRAINING, instance.as_str()), IfDamaged::Skip, withdrawn);
        match written.await {
            // A notice that cannot be read drains nothing, so there is nothing to withdraw.
            Err(Error::Unreadable { .. }) => Ok(()),
            withdrawn => withdrawn.map(drop),
        }
    }

    /// When each notice that holds was given.
    pub async fn notices(&self) -> Result<BTreeMap<InstanceId, Millis>, Error> {
        let stored = self.load_all::<Notice>(DRAINING).await?.items;
        let holding = stored
            .iter()
            .filter(|stored| stored.value.holds(self.runtime.now()));
        Ok(holding
            .map(|stored| (stored.key.as_str().into(), stored.value.since))
            .collect())
    }

    /// Whether an instance is being taken out of the load balancers just now.
    pub async fn is_draining(&self) -> Result<bool, Error> {
        let stored = self.load_all::<Notice>(DRAINING).await?.items;
        let now = self.runtime.now();
        Ok(stored.iter().any(|stored| stored.value.has_priority(now)))
    }

    pub async fn notice(&self, instance: &InstanceId) -> Result<Option<Stored<Notice>>, Error> {
        self.load(DRAINING, instance.as_str()).await
    }

    /// Stores a change to a notice, unless it has been replaced since it was read.
    pub async fn amend_notice(&self, notice: &Stored<Notice>) -> Result<(), Error> {
        let item = (DRAINING, notice.key.as_str());
        let swapped = self.swap_item(item, Some(&notice.revision), &notice.value, notice.expires);
        swapped.await.map(drop)
    }
}
