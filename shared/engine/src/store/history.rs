//! The history, and the receipts that `elbow sync` waits for. Both are only ever added to.

use elbow_core::base::{DAY, HOUR, Millis};
use elbow_core::model::history::{Entry, HISTORY_LIFE, Receipt};
use futures::future::try_join_all;
use serde::Serialize;

use super::Store;
use crate::error::Error;
use crate::world::World;

/// So many fit in an item, however long they are.
const ENTRIES_PER_ITEM: usize = 40;

fn of_day(time: Millis) -> String {
    format!("history/{}", time / DAY)
}

fn of_sync(id: &str) -> String {
    format!("sync/{id}")
}

impl<W: World> Store<'_, W> {
    async fn append(
        &self,
        partition: &str,
        value: &impl Serialize,
        life: Millis,
    ) -> Result<(), Error> {
        let now = self.runtime.now();
        let key = format!("{now}-{:016x}", self.runtime.world.random());
        self.swap_item((partition, &key), None, value, Some(now + life))
            .await
            .map(drop)
    }

    pub async fn add_to_history(&self, entries: &[Entry]) -> Result<(), Error> {
        let partition = of_day(self.runtime.now());
        let parts = Vec::from_iter(entries.chunks(ENTRIES_PER_ITEM));
        try_join_all(
            parts
                .iter()
                .map(|part| self.append(&partition, part, HISTORY_LIFE)),
        )
        .await
        .map(drop)
    }

    /// The entries that were stored on the day of this time.
    pub async fn history_of_day(&self, time: Millis) -> Result<Vec<Entry>, Error> {
        Ok(self
            .load_all::<Vec<Entry>>(&of_day(time))
            .await?
            .into_values()
            .concat())
    }

    pub async fn add_receipt(&self, id: &str, receipt: &Receipt) -> Result<(), Error> {
        self.append(&of_sync(id), receipt, HOUR).await
    }

    /// The oldest first.
    pub async fn receipts(&self, id: &str) -> Result<Vec<Receipt>, Error> {
        Ok(self.load_all(&of_sync(id)).await?.into_values())
    }
}
