//! Reads AWS: once for a whole batch, and in detail only what is elbow's.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::ids::{Arn, InstanceId};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::classic;
use elbow_core::cloud::ec2::{Groups, Instance, Instances, RouteTable, Vpc};
use elbow_core::cloud::network::{self, Protocol};
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::model::owner::Owner;
use futures::future::{join_all, try_join_all};
use futures::try_join;

use crate::world::{Reply, World};
use crate::{Engine, Error};

const TAGS_PER_CALL: usize = 20;
/// The most values that an EC2 filter takes.
const IDS_PER_CALL: usize = 200;

/// What to look for on behalf of one owner.
#[derive(Debug)]
pub(crate) struct Interest<'a> {
    pub owner: &'a Owner,
    /// Target groups that may be its own though no listener leads to them, by name.
    pub target_groups: BTreeSet<String>,
    /// Deleting needs no details.
    pub details: bool,
    /// Whether listeners' extra certificates matter.
    pub certificates: bool,
}

impl<W: World> Engine<'_, W> {
    pub(crate) async fn instances(&self) -> Result<Instances, Error> {
        let all = self.read_all("the instances", async |token| self.world.instances(token).await).await?;
        let ours = all.into_iter().filter(|instance| self.settings.cluster.is_on(&instance.tags));
        let instances: Instances = ours.map(|instance| (instance.id.clone(), instance)).collect();
        let seen = |instance: &Instance| (instance.id.clone(), (instance.state, instance.started_at));
        self.sighting.get_or_init(|| instances.values().map(seen).collect());
        Ok(instances)
    }

    /// The `registered` instances that still run, though they are not among the cluster's.
    pub(crate) async fn untagged(
        &self,
        registered: impl Iterator<Item = &InstanceId>,
        ours: &Instances,
    ) -> Result<Instances, Error> {
        let unlisted: BTreeSet<_> = registered.filter(|&id| !ours.contains_key(id)).collect();
        let unlisted: Vec<_> = unlisted.into_iter().cloned().collect();
        let reads = unlisted.chunks(IDS_PER_CALL).map(async |ids| {
            self.read_all("some instances", async |token| self.world.instances_by_id(ids, token).await).await
        });
        let running = try_join_all(reads).await?.into_iter().flatten().filter(Instance::is_running);
        Ok(running.map(|instance| (instance.id.clone(), instance)).collect())
    }

    pub(crate) async fn target_groups(&self) -> Result<Vec<network::TargetGroup>, Error> {
        self.read_all("the target groups", async |token| self.world.target_groups(token).await).await
    }

    pub(crate) async fn groups(&self) -> Result<Groups, Error> {
        let all = self
            .read_all("the security groups", async |token| self.world.security_groups(token).await)
            .await?;
        Ok(all.into_iter().map(|group| (group.id.clone(), group)).collect())
    }

    pub(crate) async fn route_tables(&self) -> Result<Vec<RouteTable>, Error> {
        self.read_all("the route tables", async |token| self.world.route_tables(token).await).await
    }

    /// Route tables serve only to tell public subnets from private ones, when `discovering`.
    pub(crate) async fn vpc(&self, discovering: bool) -> Result<Vpc, Error> {
        let subnets = self.read_all("the subnets", async |token| self.world.subnets(token).await);
        let tables = async { if discovering { self.route_tables().await } else { Ok(Vec::new()) } };
        let (subnets, route_tables, groups) = try_join!(subnets, tables, self.groups())?;
        Ok(Vpc { subnets, route_tables, groups })
    }

    pub(crate) async fn classic_balancers(&self) -> Result<Vec<classic::Observed>, Error> {
        self.read_all("the Classic load balancers", async |token| self.world.classic_balancers(token).await)
            .await
    }

    /// Nothing, if the group is gone.
    pub(crate) async fn members_of(&self, group: &Arn) -> Result<Option<InstanceIds>, Error> {
        match self.read("a target group's targets", async || self.world.targets(group).await).await {
            Err(Error::Call { fault, .. }) if fault.is_not_found() => Ok(None),
            members => members.map(Some),
        }
    }

    /// Every load balancer and target group in the region. ELB cannot filter, and one page of 400
    /// costs the same as asking for one name.
    pub(crate) async fn listing(&self) -> Result<ObservedBalancers, Error> {
        let (classic, network, target_groups) = try_join!(
            self.classic_balancers(),
            self.read_all("the network load balancers", async |token| self
                .world
                .network_balancers(token)
                .await),
            self.target_groups(),
        )?;
        Ok(ObservedBalancers { classic, network, target_groups })
    }

    /// What each owner has, out of a listing. One owner's trouble does not affect the others.
    pub(crate) async fn observe(
        &self,
        listing: &ObservedBalancers,
        interests: &[Interest<'_>],
    ) -> Result<Vec<Result<ObservedBalancers, Error>>, Error> {
        let mut all: Vec<_> = interests.iter().map(|interest| self.select(listing, interest)).collect();
        self.fill_tags(&mut all).await?;
        let details = join_all(
            all.iter_mut().zip(interests).map(|(observed, interest)| self.fill_details(observed, interest)),
        )
        .await;

        let mut listeners: Vec<_> = all
            .iter_mut()
            .flat_map(|observed| &mut observed.network)
            .flat_map(|found| &mut found.listeners)
            .collect();
        let tags = self.network_tags(listeners.iter().map(|listener| listener.arn.clone()).collect()).await?;
        for listener in &mut listeners {
            listener.tags = tags.get(&listener.arn).cloned().unwrap_or_default();
        }
        Ok(all.into_iter().zip(details).map(|(observed, details)| details.map(|()| observed)).collect())
    }

    fn select(&self, listing: &ObservedBalancers, interest: &Interest<'_>) -> ObservedBalancers {
        let (cluster, owner) = (&self.settings.cluster, interest.owner);
        let own_name = owner.balancer_name(cluster);
        let candidate = |name: &str, vpc: &str| {
            name == own_name || (vpc == self.settings.vpc && owner.may_own(cluster, name))
        };
        let network: Vec<_> =
            listing.network.iter().filter(|found| candidate(&found.name, &found.vpc)).cloned().collect();
        let relevant = |group: &&network::TargetGroup| {
            interest.target_groups.contains(&group.name)
                || network.iter().any(|found| group.balancers.contains(&found.arn))
        };
        ObservedBalancers {
            classic: listing
                .classic
                .iter()
                .filter(|found| candidate(&found.name, &found.vpc))
                .cloned()
                .collect(),
            target_groups: listing.target_groups.iter().filter(relevant).cloned().collect(),
            network,
        }
    }

    /// Reads the tags of load balancers and target groups, and drops those that have just gone.
    pub(crate) async fn fill_tags(&self, all: &mut [ObservedBalancers]) -> Result<(), Error> {
        let names = all.iter().flat_map(|observed| &observed.classic).map(|found| found.name.clone());
        let balancers = all.iter().flat_map(|observed| &observed.network).map(|found| found.arn.clone());
        let groups = all.iter().flat_map(|observed| &observed.target_groups).map(|group| group.arn.clone());
        let (classic, network) = try_join!(
            self.tags(names.collect(), async |names| self.world.classic_tags(names).await),
            self.network_tags(balancers.chain(groups).collect()),
        )?;
        let fill =
            |tags: &mut Tags, read: Option<&Tags>| read.inspect(|read| tags.clone_from(read)).is_some();
        for observed in all {
            observed.classic.retain_mut(|found| fill(&mut found.tags, classic.get(&found.name)));
            observed.network.retain_mut(|found| fill(&mut found.tags, network.get(&found.arn)));
            observed.target_groups.retain_mut(|group| fill(&mut group.tags, network.get(&group.arn)));
        }
        Ok(())
    }

    async fn network_tags(&self, arns: BTreeSet<Arn>) -> Result<BTreeMap<Arn, Tags>, Error> {
        self.tags(arns, async |arns| self.world.network_tags(arns).await).await
    }

    /// One resource that is gone fails a whole call, which is then made for each by itself.
    async fn tags<K: Clone + Ord>(
        &self,
        keys: BTreeSet<K>,
        request: impl AsyncFn(&[K]) -> Reply<BTreeMap<K, Tags>>,
    ) -> Result<BTreeMap<K, Tags>, Error> {
        let read = async |keys: &[K]| match self.read("tags", async || request(keys).await).await {
            Err(Error::Call { fault, .. }) if fault.is_not_found() => Ok(None),
            // AWS may leave out a resource that has no tags.
            tags => tags.map(|tags| {
                Some(
                    keys.iter()
                        .map(|key| (key.clone(), tags.get(key).cloned().unwrap_or_default()))
                        .collect::<Vec<_>>(),
                )
            }),
        };
        let chunk = async |keys: &[K]| match read(keys).await? {
            None if keys.len() > 1 => Ok::<_, Error>(
                try_join_all(keys.chunks(1).map(&read)).await?.into_iter().flatten().flatten().collect(),
            ),
            tags => Ok(tags.unwrap_or_default()),
        };
        let keys: Vec<_> = keys.into_iter().collect();
        Ok(try_join_all(keys.chunks(TAGS_PER_CALL).map(chunk)).await?.into_iter().flatten().collect())
    }

    async fn fill_details(
        &self,
        observed: &mut ObservedBalancers,
        interest: &Interest<'_>,
    ) -> Result<(), Error> {
        let (cluster, owner) = (&self.settings.cluster, interest.owner);
        let owned = |vpc: &str, tags: &Tags| vpc == self.settings.vpc && owner.owns(cluster, tags);
        // The API server's candidates were every load balancer in the VPC.
        let foreign: Vec<_> = observed
            .network
            .iter()
            .filter(|found| !owned(&found.vpc, &found.tags))
            .map(|found| &found.arn)
            .collect();
        observed.target_groups.retain(|group| {
            interest.target_groups.contains(&group.name)
                || group.balancers.iter().all(|arn| !foreign.contains(&arn))
        });
        if !interest.details {
            return Ok(());
        }
        let classic =
            observed.classic.iter_mut().filter(|found| owned(&found.vpc, &found.tags)).map(async |found| {
                found.attributes = self
                    .read("a load balancer's attributes", async || {
                        self.world.classic_attributes(&found.name).await
                    })
                    .await?;
                Ok(())
            });
        let network = observed.network.iter_mut().filter(|found| owned(&found.vpc, &found.tags));
        let groups =
            observed.target_groups.iter_mut().filter(|group| owner.owns_part(cluster, &group.tags)).map(
                async |group| {
                    let attributes = self.read("a target group's attributes", async || {
                        self.world.target_group_attributes(&group.arn).await
                    });
                    let (attributes, members) = try_join!(attributes, self.members_of(&group.arn))?;
                    (group.attributes, group.members) = (attributes, members.unwrap_or_default());
                    Ok(())
                },
            );
        try_join!(
            try_join_all(classic),
            try_join_all(network.map(|found| self.fill_network(found, interest))),
            try_join_all(groups)
        )
        .map(drop)
    }

    async fn fill_network(
        &self,
        found: &mut network::Observed,
        interest: &Interest<'_>,
    ) -> Result<(), Error> {
        (found.attributes, found.listeners) = try_join!(
            self.read("a load balancer's attributes", async || self
                .world
                .network_attributes(&found.arn)
                .await),
            self.read_all("the listeners", async |token| self.world.listeners(&found.arn, token).await),
        )?;
        let encrypted = found
            .listeners
            .iter_mut()
            .filter(|listener| interest.certificates && listener.front.protocol == Protocol::Tls);
        try_join_all(encrypted.map(async |listener| {
            let certificates = self.read("a listener's certificates", async || {
                self.world.listener_certificates(&listener.arn).await
            });
            listener.extra_certificates = certificates.await?;
            Ok(())
        }))
        .await
        .map(drop)
    }
}
