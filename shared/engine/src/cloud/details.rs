//! Reads the details of load balancers, but only of those that their tags show to be elbow's.

use std::collections::BTreeSet;

use elbow_core::cloud::network::Protocol;
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::cloud::target::BackendPool;
use elbow_core::cloud::{network, target};
use elbow_core::plan::interest::Interest;
use futures::future::{join_all, try_join_all};
use futures::try_join;
use tokio::sync::Semaphore;

use super::Reader;
use crate::error::Error;
use crate::world::World;

impl<W: World> Reader<'_, W> {
    /// A listing with all that these owners could have. It has everyone else's load balancers too,
    /// unless the cluster is large and they are not needed.
    pub async fn listing_for(
        &self,
        interests: &[Interest],
        are_others_needed: bool,
    ) -> Result<ObservedBalancers, Error> {
        let names = |interest: &Interest| interest.search.classic_names().cloned();
        let can_be_named = interests.iter().all(|interest| names(interest).is_some());
        let wanted: BTreeSet<_> = interests.iter().filter_map(names).flatten().collect();
        let classic = async {
            if are_others_needed || !can_be_named || !self.store.scale().await.is_crowded() {
                return self.classic_balancers(|name| wanted.contains(name)).await;
            }
            let expected = interests
                .iter()
                .flat_map(|interest| interest.classic.clone());
            let thorough = interests.iter().filter(|interest| interest.is_thorough);
            let possible = thorough.filter_map(names).flatten().collect();
            self.classic_by_name(&expected.collect(), &possible).await
        };
        self.listing_with(classic).await
    }

    /// What each owner has, out of a listing. One owner's trouble does not affect the others.
    pub async fn observe(
        &self,
        listing: &ObservedBalancers,
        interests: &[Interest],
    ) -> Result<Vec<Result<ObservedBalancers, Error>>, Error> {
        let select = |interest| self.select(listing, interest);
        let mut all: Vec<_> = interests.iter().map(select).collect();
        self.fill_tags(&mut all).await?;
        let gate = Semaphore::new(self.store.scale().await.health_reads_at_once());
        let owners = all.iter_mut().zip(interests);
        let fills = owners.map(|(observed, interest)| self.fill_details(observed, interest, &gate));
        let details = join_all(fills).await;

        let mut listeners: Vec<_> = all
            .iter_mut()
            .flat_map(|observed| &mut observed.network)
            .flat_map(|found| &mut found.listeners)
            .collect();
        let arns = listeners.iter().map(|listener| listener.arn.clone());
        let tags = self.network_tags(arns.collect()).await?;
        for listener in &mut listeners {
            listener.tags = tags.get(&listener.arn).cloned().unwrap_or_default();
        }
        Ok(all
            .into_iter()
            .zip(details)
            .map(|(observed, details)| details.map(|()| observed))
            .collect())
    }

    fn select(&self, listing: &ObservedBalancers, interest: &Interest) -> ObservedBalancers {
        let candidate =
            |name: &str, vpc: &str| interest.search.includes(self.runtime.settings, name, vpc);
        let classic = those(&listing.classic, |found| candidate(&found.name, &found.vpc));
        let network = those(&listing.network, |found| candidate(&found.name, &found.vpc));
        let target_groups = those(&listing.target_groups, |group| {
            let mut arns = network.iter().map(|found| &found.arn);
            interest.target_groups.contains(&group.name)
                || arns.any(|arn| group.balancers.contains(arn))
        });
        ObservedBalancers {
            classic,
            network,
            target_groups,
            application: Vec::new(),
        }
    }

    async fn fill_details(
        &self,
        observed: &mut ObservedBalancers,
        interest: &Interest,
        gate: &Semaphore,
    ) -> Result<(), Error> {
        let health = async |pool: BackendPool| {
            let _permit = gate.acquire().await;
            self.health(&pool).await
        };
        let ownership = interest.search.ownership(self.runtime.settings);
        // Some owners' candidates were every load balancer in the VPC.
        let foreign: Vec<_> = observed
            .network
            .iter()
            .filter(|found| !ownership.of_balancer(&found.name, &found.vpc, &found.tags))
            .map(|found| &found.arn)
            .collect();
        observed.target_groups.retain(|group| {
            interest.target_groups.contains(&group.name)
                || group.balancers.iter().all(|arn| !foreign.contains(&arn))
        });
        if !interest.details {
            return Ok(());
        }
        let classic = observed
            .classic
            .iter_mut()
            .filter(|found| ownership.of_balancer(&found.name, &found.vpc, &found.tags))
            .map(async |found| {
                let request = async || self.runtime.world.classic_attributes(&found.name).await;
                let attributes = self.runtime.read("a load balancer's attributes", request);
                found.attributes = attributes.await?;
                // Health is only shown, so the work goes on without it.
                if interest.health {
                    let health = health(BackendPool::Classic(found.name.clone())).await;
                    found.health = health
                        .inspect_err(|error| tracing::warn!(%error, "health is not known"))
                        .ok()
                        .flatten();
                }
                Ok(())
            });
        let network = observed
            .network
            .iter_mut()
            .filter(|found| ownership.of_balancer(&found.name, &found.vpc, &found.tags));
        let groups = observed
            .target_groups
            .iter_mut()
            .filter(|group| ownership.of_part(&group.tags))
            .map(async |group| {
                let attributes = self.runtime.read("a target group's attributes", async || {
                    self.runtime.world.target_group_attributes(&group.arn).await
                });
                let pool = BackendPool::Group(group.arn.clone());
                let (attributes, health) = try_join!(attributes, health(pool))?;
                (group.attributes, group.health) = (attributes, health.unwrap_or_default());
                group.members = target::members(&group.health);
                Ok(())
            });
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
        interest: &Interest,
    ) -> Result<(), Error> {
        let world = self.runtime.world;
        let attributes = async || world.network_attributes(&found.arn).await;
        let listeners = async |token| world.listeners(&found.arn, token).await;
        (found.attributes, found.listeners) = try_join!(
            self.runtime
                .read("a load balancer's attributes", attributes),
            self.runtime.read_all("the listeners", listeners),
        )?;
        if interest.capacity {
            found.capacity = self
                .runtime
                .read("a load balancer's capacity", async || {
                    world.capacity(&found.arn).await
                })
                .await?;
        }
        let with_attributes = found.listeners.iter_mut().filter(|listener| {
            interest.listener_attributes && listener.front.protocol.has_attributes()
        });
        try_join_all(with_attributes.map(async |listener| {
            let request = async || world.listener_attributes(&listener.arn).await;
            listener.attributes = self
                .runtime
                .read("a listener's attributes", request)
                .await?;
            Ok::<_, Error>(())
        }))
        .await?;

        let encrypted = found
            .listeners
            .iter_mut()
            .filter(|listener| interest.certificates && listener.front.protocol == Protocol::Tls);
        try_join_all(encrypted.map(async |listener| {
            let request = async || world.listener_certificates(&listener.arn).await;
            let certificates = self.runtime.read("a listener's certificates", request);
            listener.extra_certificates = certificates.await?;
            Ok(())
        }))
        .await
        .map(drop)
    }
}

fn those<T: Clone>(all: &[T], is_chosen: impl Fn(&T) -> bool) -> Vec<T> {
    all.iter().filter(|&one| is_chosen(one)).cloned().collect()
}
