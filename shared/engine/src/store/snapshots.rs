//! The parts of snapshots, kept until all of one have arrived.

use elbow_core::base::{DAY, Millis};
use elbow_core::event::Snapshot;

use super::{IfDamaged, Store, Stored};
use crate::error::Error;
use crate::world::World;

fn partition(epoch: Millis) -> String {
    format!("snapshot/{epoch}")
}

impl<W: World> Store<'_, W> {
    pub async fn record_part(&self, part: &Snapshot) -> Result<(), Error> {
        let (partition, key) = (partition(part.epoch), part.part.to_string());
        let replace =
            |_: Option<Stored<Snapshot>>| Some((part.clone(), Some(self.runtime.now() + DAY)));
        self.update((&partition, &key), IfDamaged::Replace, replace)
            .await
            .map(drop)
    }

    pub async fn parts(&self, epoch: Millis) -> Result<Vec<Snapshot>, Error> {
        Ok(self.load_all(&partition(epoch)).await?.into_values())
    }
}
