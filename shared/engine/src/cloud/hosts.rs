//! Asks EC2 where pods' addresses are.

use std::net::IpAddr;

use elbow_core::base::ids::InstanceId;
use elbow_core::cloud::host::Host;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::plan::pods::whereabouts::Whereabouts;
use futures::future::try_join_all;

use super::Reader;
use super::reader::IDS_PER_CALL;
use super::zones::may_be_an_outage;
use crate::error::Error;
use crate::world::World;

impl<W: World> Reader<'_, W> {
    pub fn expect_searches(&self, count: usize) {
        self.searches.expect(count);
    }

    /// While a zone is impaired, it finds only the pods in the others, and says why with an error.
    pub async fn locate(
        &self,
        mut found: Whereabouts,
    ) -> Result<(Whereabouts, Option<Error>), Error> {
        let error = match self.search(&mut found).await {
            Ok(()) => return Ok((found, None)),
            Err(error) if may_be_an_outage(&error) => error,
            Err(error) => return Err(error),
        };
        let (claimed, known) = (
            found.claimed_instances(),
            self.store.node_records().await?.known,
        );
        let zones = known.instances_by_zone().into_values().map(|mut ids| {
            ids.retain(|id| claimed.contains(id));
            ids
        });
        found.add_hosts(self.zone_by_zone(zones).await);
        found.is_partial = true;
        Ok((found, Some(error)))
    }

    /// One call is enough for pods that are where the cluster says. It looks further for the rest.
    async fn search(&self, found: &mut Whereabouts) -> Result<(), Error> {
        let settings = self.runtime.settings;
        found.add_hosts(self.claimed_hosts(found.claimed_instances()).await?);

        let unplaced = found.unplaced(settings).into_iter();
        let (v4, v6): (Vec<_>, Vec<_>) = unplaced.partition(IpAddr::is_ipv4);
        let calls = v4.chunks(IDS_PER_CALL).chain(v6.chunks(IDS_PER_CALL));
        let branches = try_join_all(calls.map(|addresses| {
            let request = async |token| self.runtime.world.branches(addresses, token).await;
            self.runtime.read_all("the pods' interfaces", request)
        }));
        found.add_branches(branches.await?.into_iter().flatten());

        if !found.unplaced(settings).is_empty() {
            found.add_hosts(self.hosts(&[]).await?);
        }
        Ok(())
    }

    async fn claimed_hosts(&self, own: InstanceIds) -> Result<Vec<Host>, Error> {
        let read = async |ids: InstanceIds| {
            let ids = Vec::from_iter(ids);
            Ok(
                try_join_all(ids.chunks(IDS_PER_CALL).map(|ids| self.hosts(ids)))
                    .await?
                    .concat(),
            )
        };
        self.searches.share(self.runtime.world, own, read).await
    }

    async fn hosts(&self, ids: &[InstanceId]) -> Result<Vec<Host>, Error> {
        let request = async |token| self.runtime.world.hosts(ids, token).await;
        self.runtime.read_all("the pods' instances", request).await
    }
}
