//! Reads AWS: each kind of resource once, for a whole batch.

use std::cell::{Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::Millis;
use elbow_core::base::ids::InstanceId;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::{Groups, Instance, InstanceState, Instances, RouteTable, Vpc};
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::cloud::rules::PrefixListSizes;
use elbow_core::cloud::target::{BackendPool, PoolHealth};
use elbow_core::cloud::{classic, network};
use elbow_core::plan::attachments::{self, Attachments};
use elbow_core::plan::lag::Seen;
use futures::future::try_join_all;
use futures::try_join;

use super::searches::Searches;
use crate::error::Error;
use crate::runtime::Runtime;
use crate::store::Store;
use crate::world::World;

/// EC2 takes 200 values in all of a request's filters together, and ids are never the only filter.
pub(super) const IDS_PER_CALL: usize = 150;

/// The state of each of the cluster's instances, and when it had last started.
#[derive(PartialEq, Eq)]
pub(crate) struct Reading(BTreeMap<InstanceId, (InstanceState, Millis)>);

impl Reading {
    pub fn seen(&self, instance: &InstanceId) -> Seen {
        let found = self.0.get(instance);
        found.map_or(Seen::Absent, |&(state, _)| Seen::As(state))
    }
}

pub(crate) struct Reader<'a, W> {
    pub(super) runtime: &'a Runtime<'a, W>,
    /// Only for the size of the cluster.
    pub(super) store: Store<'a, W>,
    /// One for each time that EC2 has said something else. A later read can be the staler one.
    readings: RefCell<Vec<Reading>>,
    pub(super) searches: Searches,
}

impl<'a, W: World> Reader<'a, W> {
    pub fn new(runtime: &'a Runtime<'a, W>) -> Self {
        Self {
            runtime,
            store: Store::new(runtime),
            readings: RefCell::default(),
            searches: Searches::default(),
        }
    }

    pub async fn instances(&self) -> Result<Instances, Error> {
        let request = async |token| self.runtime.world.instances(token).await;
        let all = self.runtime.read_all("the instances", request).await?;
        let instances = self.of_the_cluster(all);
        let seen =
            |instance: &Instance| (instance.id.clone(), (instance.state, instance.started_at));
        let reading = Reading(instances.values().map(seen).collect());
        let mut readings = self.readings.borrow_mut();
        if !readings.contains(&reading) {
            readings.push(reading);
        }
        Ok(instances)
    }

    pub(super) fn of_the_cluster(&self, all: impl IntoIterator<Item = Instance>) -> Instances {
        let ours = all
            .into_iter()
            .filter(|instance| self.runtime.settings.cluster.is_on(&instance.tags));
        ours.map(|instance| (instance.id.clone(), instance))
            .collect()
    }

    /// Asks Auto Scaling only if one of these calls would delete a target group.
    pub async fn attachments(
        &self,
        mut actions: impl Iterator<Item = &Action>,
    ) -> Result<Attachments, Error> {
        if !actions.any(|action| attachments::at_stake(action).is_some()) {
            return Ok(Attachments::Known(BTreeMap::new()));
        }
        let request = async |token| self.runtime.world.attached_target_groups(token).await;
        let holders = self.runtime.read_all("the Auto Scaling groups", request);
        match holders.await {
            Ok(holders) => Ok(Attachments::Known(holders.into_iter().collect())),
            Err(error) if error.is_rejection() => Ok(Attachments::Unknown(error.failure().text)),
            Err(error) => Err(error),
        }
    }

    /// The `registered` instances that still run, though they are not among the cluster's.
    pub async fn untagged(
        &self,
        registered: impl Iterator<Item = &InstanceId>,
        ours: &Instances,
    ) -> Result<Instances, Error> {
        let unlisted: BTreeSet<_> = registered.filter(|&id| !ours.contains_key(id)).collect();
        let found = self.by_id(unlisted).await?.into_iter();
        Ok(found
            .filter(Instance::is_running)
            .map(|instance| (instance.id.clone(), instance))
            .collect())
    }

    /// Those of these that are the cluster's.
    pub async fn some_instances(
        &self,
        ids: impl IntoIterator<Item = &InstanceId>,
    ) -> Result<Instances, Error> {
        Ok(self.of_the_cluster(self.by_id(ids).await?))
    }

    async fn by_id(
        &self,
        ids: impl IntoIterator<Item = &InstanceId>,
    ) -> Result<Vec<Instance>, Error> {
        let ids: Vec<_> = ids.into_iter().cloned().collect();
        let reads = ids.chunks(IDS_PER_CALL).map(async |ids| {
            let request = async |token| self.runtime.world.instances_by_id(ids, token).await;
            self.runtime.read_all("some instances", request).await
        });
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    pub async fn target_groups(&self) -> Result<Vec<network::TargetGroup>, Error> {
        let request = async |token| self.runtime.world.target_groups(token).await;
        self.runtime.read_all("the target groups", request).await
    }

    pub async fn groups(&self) -> Result<Groups, Error> {
        let request = async |token| self.runtime.world.security_groups(token).await;
        let all = self.runtime.read_all("the security groups", request);
        let groups = all.await?.into_iter();
        Ok(groups.map(|group| (group.id.clone(), group)).collect())
    }

    pub async fn route_tables(&self) -> Result<Vec<RouteTable>, Error> {
        let request = async |token| self.runtime.world.route_tables(token).await;
        self.runtime.read_all("the route tables", request).await
    }

    /// Route tables serve only to tell public subnets from private ones, when `discovering`.
    pub async fn vpc(&self, discovering: bool) -> Result<Vpc, Error> {
        let request = async |token| self.runtime.world.subnets(token).await;
        let subnets = self.runtime.read_all("the subnets", request);
        let tables = async {
            if discovering {
                self.route_tables().await
            } else {
                Ok(Vec::new())
            }
        };
        let (subnets, route_tables, groups) = try_join!(subnets, tables, self.groups())?;
        Ok(Vpc {
            subnets,
            route_tables,
            groups,
            ..Vpc::default()
        })
    }

    pub async fn prefix_lists(&self) -> Result<PrefixListSizes, Error> {
        let request = async |token| self.runtime.world.prefix_lists(token).await;
        let lists = self.runtime.read_all("the prefix lists", request).await?;
        Ok(lists.into_iter().collect())
    }

    pub async fn network_balancers(&self) -> Result<Vec<network::Observed>, Error> {
        let request = async |token| self.runtime.world.network_balancers(token).await;
        self.runtime
            .read_all("the network load balancers", request)
            .await
    }

    /// Nothing, if the pool is gone.
    pub async fn health(&self, pool: &BackendPool) -> Result<Option<PoolHealth>, Error> {
        Ok(self
            .whole_health(pool)
            .await?
            .map(|health| pool.own_part(health)))
    }

    /// With the instances on all the ports of a shared pool's target group.
    pub(super) async fn whole_health(
        &self,
        pool: &BackendPool,
    ) -> Result<Option<PoolHealth>, Error> {
        let request = async || self.runtime.world.target_health(pool).await;
        self.runtime
            .read_if_found("the targets' health", request)
            .await
    }

    /// Every load balancer and target group in the region, though not every member.
    pub async fn listing(&self) -> Result<ObservedBalancers, Error> {
        self.listing_with(self.classic_balancers(|_| false)).await
    }

    /// Every network load balancer and target group, and these. ELB cannot filter, and one page of
    /// 400 costs the same as asking for one name.
    pub async fn listing_with(
        &self,
        classic: impl Future<Output = Result<Vec<classic::Observed>, Error>>,
    ) -> Result<ObservedBalancers, Error> {
        let (classic, network, target_groups) =
            try_join!(classic, self.network_balancers(), self.target_groups(),)?;
        Ok(ObservedBalancers {
            classic,
            network,
            target_groups,
            application: Vec::new(),
        })
    }

    /// All that EC2 has said of the instances in this invocation.
    pub fn readings(&self) -> Ref<'_, Vec<Reading>> {
        self.readings.borrow()
    }

    /// When an instance last started, if this invocation has seen it.
    pub fn started_at(&self, instance: &InstanceId) -> Option<Millis> {
        let started = |reading: &Reading| Some(reading.0.get(instance)?.1);
        self.readings().iter().filter_map(started).max()
    }
}
