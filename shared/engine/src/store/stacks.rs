//! The lease on what the members of an Application Load Balancer share, and its record.

use std::collections::BTreeMap;

use elbow_core::base::{DAY, SECOND};
use elbow_core::model::application::StackId;
use elbow_core::plan::application::StackRecord;

use super::{IfDamaged, Lease, Slot, Store};
use crate::error::Error;
use crate::world::World;

const STACKS: &str = "stack";

impl<W: World> Store<'_, W> {
    /// Without its record, a load balancer is adopted again. So a damaged one is replaced.
    pub async fn lease_stack(&self, stack: &StackId) -> Result<Lease<StackRecord>, Error> {
        self.acquire(STACKS, &stack.to_string(), SECOND, IfDamaged::Replace)
            .await
    }

    pub async fn release_stack(&self, mut lease: Lease<StackRecord>) -> Result<(), Error> {
        lease.expires = lease
            .state
            .origin
            .is_none()
            .then(|| self.runtime.now() + DAY);
        self.release(lease).await
    }

    pub async fn stack_record(&self, stack: &StackId) -> Result<StackRecord, Error> {
        let (_, stored) = self
            .load_to_replace::<Slot<StackRecord>>((STACKS, &stack.to_string()), IfDamaged::Replace)
            .await?;
        Ok(stored.map(|stored| stored.value.state).unwrap_or_default())
    }

    /// By their names, without those that cannot be read.
    pub async fn stacks(&self) -> Result<BTreeMap<String, Slot<StackRecord>>, Error> {
        Ok(self
            .load_all(STACKS)
            .await?
            .items
            .into_iter()
            .map(|stored| (stored.key, stored.value))
            .collect())
    }
}
