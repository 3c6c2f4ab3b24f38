//! Reads Application Load Balancers, and what their members need.

use std::collections::BTreeSet;

use elbow_core::base::ids::Arn;
use elbow_core::cloud::application::{Listener, Observed};
use elbow_core::cloud::network::{Protocol, TargetGroup};
use elbow_core::cloud::target::{self, BackendPool};
use elbow_core::model::application::StackId;
use elbow_core::plan::application::{Interest, StackRecord, Surroundings};
use futures::future::try_join_all;
use futures::try_join;

use super::reader::Reader;
use crate::error::Error;
use crate::world::World;

impl<W: World> Reader<'_, W> {
    pub async fn application_balancers(&self) -> Result<Vec<Observed>, Error> {
        let request = async |token| self.runtime.world.application_balancers(token).await;
        self.runtime
            .read_all("the application load balancers", request)
            .await
    }

    /// Those in the VPC have their tags.
    pub async fn tagged_application_balancers(&self) -> Result<Vec<Observed>, Error> {
        let (mut all, vpc) = (
            self.application_balancers().await?,
            &self.runtime.settings.vpc,
        );
        let mut tags = self
            .network_tags(
                all.iter()
                    .filter(|found| found.vpc == *vpc)
                    .map(|found| found.arn.clone())
                    .collect(),
            )
            .await?;
        all.retain_mut(|found| {
            tags.remove(&found.arn)
                .map(|tags| found.tags = tags)
                .is_some()
                || found.vpc != *vpc
        });
        Ok(all)
    }

    /// What one stack has, out of the listings that a batch shares.
    pub async fn surroundings(
        &self,
        (stack, record): (&StackId, &StackRecord),
        interest: &Interest,
        (balancers, groups): (&[Observed], &[TargetGroup]),
    ) -> Result<Surroundings, Error> {
        let mut aws = Surroundings {
            balancers: balancers.into(),
            ..Surroundings::default()
        };
        let own = aws
            .balancer_of(self.runtime.settings, stack, record)
            .map(|found| found.arn.clone());
        let is_needed = |group: &&TargetGroup| {
            interest.target_groups.contains(&group.name)
                || own
                    .as_ref()
                    .is_some_and(|own| group.balancers.contains(own))
        };
        let balancer = async {
            let Some(found) = aws
                .balancers
                .iter_mut()
                .find(|found| Some(&found.arn) == own.as_ref())
            else {
                return Ok(());
            };
            // WAF does not know a load balancer until that is active.
            let with_web_acl =
                (interest.web_acl || record.web_acl.is_some()) && !found.is_provisioning();
            self.fill_application(found, interest, with_web_acl).await
        };
        let certificates = async {
            if !interest.certificates {
                return Ok(Vec::new());
            }
            self.runtime
                .read_all("the certificates", async |token| {
                    self.runtime.world.certificates(token).await
                })
                .await
        };
        let groups =
            self.with_details(groups.iter().filter(is_needed).cloned().collect(), interest);
        ((), aws.target_groups, aws.certificates) = try_join!(balancer, groups, certificates)?;
        Ok(aws)
    }

    async fn with_details(
        &self,
        groups: Vec<TargetGroup>,
        interest: &Interest,
    ) -> Result<Vec<TargetGroup>, Error> {
        let mut groups = self.with_tags(groups).await?;
        let details = groups
            .iter_mut()
            .filter(|group| interest.needs_details(group))
            .map(async |group| {
                let pool = BackendPool::Group(group.arn.clone());
                self.fill_target_group(group, &pool).await?;
                group.members = target::members(&group.health);
                Ok::<_, Error>(())
            });
        try_join_all(details).await?;
        Ok(groups)
    }

    async fn fill_application(
        &self,
        found: &mut Observed,
        interest: &Interest,
        with_web_acl: bool,
    ) -> Result<(), Error> {
        let (runtime, world, arn) = (self.runtime, self.runtime.world, &found.arn);
        let web_acl = async {
            if !with_web_acl {
                return Ok(None);
            }
            runtime
                .read("a load balancer's web ACL", async || {
                    world.web_acl(arn).await
                })
                .await
        };
        (found.attributes, found.listeners, found.web_acl) = try_join!(
            runtime.read("a load balancer's attributes", async || world
                .network_attributes(arn)
                .await),
            runtime.read_all("the listeners", async |token| world
                .application_listeners(arn, token)
                .await),
            web_acl,
        )?;
        let arns =
            BTreeSet::<Arn>::from_iter(found.listeners.iter().map(|listener| listener.arn.clone()));
        let details = try_join_all(
            found
                .listeners
                .iter_mut()
                .map(|listener| self.fill_listener(listener, interest)),
        );
        let (mut tags, _) = try_join!(self.network_tags(arns), details)?;
        found
            .listeners
            .iter_mut()
            .for_each(|listener| listener.tags = tags.remove(&listener.arn).unwrap_or_default());
        Ok(())
    }

    async fn fill_listener(
        &self,
        listener: &mut Listener,
        interest: &Interest,
    ) -> Result<(), Error> {
        let (runtime, world, arn) = (self.runtime, self.runtime.world, &listener.arn);
        listener.rules = runtime
            .read_all("a listener's rules", async |token| {
                world.rules(arn, token).await
            })
            .await?;
        listener.rules.sort_by_key(|rule| rule.priority);
        if listener.front.protocol == Protocol::Https {
            listener.extra_certificates = runtime
                .read("a listener's certificates", async || {
                    world.listener_certificates(arn).await
                })
                .await?;
        }
        if interest.listener_attributes {
            listener.attributes = runtime
                .read("a listener's attributes", async || {
                    world.listener_attributes(arn).await
                })
                .await?;
        }
        Ok(())
    }
}
