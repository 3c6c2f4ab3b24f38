//! Reads the Nodes' instances while a zone is impaired.
//!
//! DescribeInstances then fails, unless it names only instances in sound zones. That is just when
//! replacement nodes need their routes and their traffic.

use elbow_core::base::ids::InstanceId;
use elbow_core::cloud::ec2::Instances;
use elbow_core::cloud::host::Host;
use elbow_core::plan::nodes::KnownNodes;
use futures::future::join_all;

use super::Reader;
use super::reader::IDS_PER_CALL;
use crate::error::Error;
use crate::world::World;

/// What EC2 would tell of the cluster's instances.
pub(crate) struct Survey {
    pub instances: Instances,
    /// Set if those are only some of them.
    pub outage: Option<Outage>,
}

pub(crate) struct Outage {
    /// The Nodes whose instances were seen.
    pub known: KnownNodes,
    /// Why the rest were not. The work is to be done again.
    pub error: Error,
}

impl Survey {
    /// The Nodes to plan for, out of all that are `known`.
    pub fn nodes<'a>(&'a self, known: &'a KnownNodes) -> &'a KnownNodes {
        self.outage.as_ref().map_or(known, |outage| &outage.known)
    }
}

pub(super) fn may_be_an_outage(error: &Error) -> bool {
    matches!(error, Error::Call { fault, .. } if fault.uncertain)
}

impl<W: World> Reader<'_, W> {
    pub async fn survey(&self, known: &KnownNodes) -> Result<Survey, Error> {
        let error = match self.instances().await {
            Ok(instances) => {
                return Ok(Survey {
                    instances,
                    outage: None,
                });
            }
            Err(error) => error,
        };
        if !may_be_an_outage(&error) {
            return Err(error);
        }
        let found = self
            .zone_by_zone(known.instances_by_zone().into_values())
            .await;
        let instances = self.of_the_cluster(found.into_iter().map(|host| host.instance));
        if instances.is_empty() {
            return Err(error);
        }
        let known = known.only_on(&instances);
        let outage = Some(Outage { known, error });
        Ok(Survey { instances, outage })
    }

    /// Those that EC2 can tell of. Each list has the instances of one zone.
    pub(super) async fn zone_by_zone(
        &self,
        zones: impl Iterator<Item = Vec<InstanceId>>,
    ) -> Vec<Host> {
        let zones = Vec::from_iter(zones);
        let calls = zones.iter().flat_map(|ids| ids.chunks(IDS_PER_CALL));
        join_all(calls.map(|ids| self.named(ids))).await.concat()
    }

    /// Those of these that EC2 can tell of. One that is gone fails a whole call, which is then halved.
    async fn named(&self, ids: &[InstanceId]) -> Vec<Host> {
        let (mut pending, mut found) = (vec![ids], Vec::new());
        while let Some(ids) = pending.pop() {
            let request = async || self.runtime.world.hosts_named(ids).await;
            match self.runtime.read("a zone's instances", request).await {
                Ok(instances) => found.extend(instances),
                Err(Error::Call { fault, .. })
                    if fault.code.starts_with("InvalidInstanceID") && ids.len() > 1 =>
                {
                    pending.extend(ids.chunks(ids.len().div_ceil(2)));
                }
                Err(_) => {}
            }
        }
        found
    }
}
