//! The cluster and VPC that the table belongs to.

use elbow_core::plan::tenant::Tenant;

use super::{IfDamaged, SHARED, Store, Stored};
use crate::error::Error;
use crate::world::World;

const TENANT: &str = "tenant";

impl<W: World> Store<'_, W> {
    pub async fn tenant(&self) -> Result<Option<Tenant>, Error> {
        self.load_cached(SHARED, TENANT).await
    }

    /// Whether the table has been given a tenant, even if that cannot be read any more.
    pub async fn has_had_tenant(&self) -> Result<bool, Error> {
        Ok(self.get::<Tenant>(SHARED, TENANT).await?.is_some())
    }

    pub async fn set_tenant(&self, tenant: &Tenant) -> Result<(), Error> {
        let if_other = |stored: Option<Stored<Tenant>>| {
            let is_other = stored.is_none_or(|stored| stored.value != *tenant);
            is_other.then(|| (tenant.clone(), None))
        };
        self.update((SHARED, TENANT), IfDamaged::Replace, if_other)
            .await
            .map(drop)
    }
}
