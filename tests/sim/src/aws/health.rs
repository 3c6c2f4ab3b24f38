//! What load balancers' health checks find.

use std::net::IpAddr;

use elbow_core::base::ids::{GroupId, InstanceId, SubnetId};
use elbow_core::base::{Millis, Port};
use elbow_core::cloud::rules::Traffic;
use elbow_core::cloud::target::{BackendPool, Health, InstanceIds, PoolHealth, Target};
use elbow_engine::world::Reply;

use super::{Account, find};

/// How one pool is checked.
struct Check<'a> {
    port: Port,
    subnets: Vec<&'a SubnetId>,
    groups: &'a [GroupId],
    members: &'a InstanceIds,
}

pub(super) fn unhealthy(code: &str, description: &str) -> Health {
    Health::Unhealthy {
        code: code.into(),
        description: description.into(),
    }
}

impl Account {
    pub(crate) fn health(&self, pool: &BackendPool, now: Millis) -> Reply<PoolHealth> {
        if let BackendPool::Group(arn) = pool
            && let Some(group) = self.target_groups.get(arn).filter(|group| group.kind.is_ip)
        {
            return Ok(self.pod_health(group, now));
        }
        if let BackendPool::Shared(arn, _) = pool {
            return Ok(
                self.lent_health(find(&self.target_groups, arn, "TargetGroupNotFound")?, now)
            );
        }
        let check = self.check_of(pool)?;
        let entry = |id: &InstanceId| {
            (
                Target::Instance(id.clone()),
                self.checked(pool, id, &check, now),
            )
        };
        let draining = self.draining.iter().filter(|(from, _)| from == pool);
        let draining = draining.map(|(_, id)| (Target::Instance(id.clone()), Health::Draining));
        Ok(draining.chain(check.members.iter().map(entry)).collect())
    }

    pub(super) fn health_in(
        &self,
        pool: &BackendPool,
        id: &InstanceId,
        now: Millis,
    ) -> Reply<Health> {
        Ok(self.checked(pool, id, &self.check_of(pool)?, now))
    }

    fn checked(
        &self,
        pool: &BackendPool,
        id: &InstanceId,
        check: &Check<'_>,
        now: Millis,
    ) -> Health {
        let is_new = [None, Some(id)]
            .into_iter()
            .any(|id| self.is_warming_up(pool, id, now));
        if is_new {
            Health::Initial
        } else {
            self.health_of(id, check)
        }
    }

    /// AWS checks a target from when it is registered, and a group from when a listener leads to it.
    pub(super) fn begin_checks(&mut self, pool: BackendPool, instance: Option<InstanceId>) {
        let (now, warm_up) = (self.now, self.warm_up);
        self.checked_since.insert((pool, instance), now);
        self.checked_since.retain(|_, since| now < *since + warm_up);
    }

    pub(super) fn is_warming_up(
        &self,
        pool: &BackendPool,
        instance: Option<&InstanceId>,
        now: Millis,
    ) -> bool {
        let is_it = |((own, id), &since): (&(BackendPool, Option<InstanceId>), &Millis)| {
            now < since + self.warm_up && own == pool && id.as_ref() == instance
        };
        self.checked_since.iter().any(is_it)
    }

    fn check_of(&self, pool: &BackendPool) -> Reply<Check<'_>> {
        Ok(match pool {
            BackendPool::Classic(name) => {
                let found = find(&self.classic, name, "LoadBalancerNotFound")?;
                Check {
                    port: found
                        .health_check
                        .target
                        .split([':', '/'])
                        .nth(1)
                        .unwrap()
                        .parse()
                        .unwrap(),
                    subnets: found.subnets.iter().collect(),
                    groups: &found.groups,
                    members: &found.members,
                }
            }
            BackendPool::Group(arn) | BackendPool::Shared(arn, _) => {
                let group = find(&self.target_groups, arn, "TargetGroupNotFound")?;
                let (subnets, groups) = self.user_of(group).unwrap_or_default();
                Check {
                    port: group
                        .health_check
                        .port
                        .or(pool.shared_port())
                        .unwrap_or(group.port),
                    subnets,
                    groups,
                    members: &group.members,
                }
            }
        })
    }

    pub(crate) fn is_given_up(&self, port: Port) -> bool {
        port >= 30000
            && self
                .node_ports
                .as_ref()
                .is_some_and(|held| !held.contains(&port))
    }

    fn health_of(&self, id: &InstanceId, check: &Check<'_>) -> Health {
        let instance = &self.instances[id];
        let mut subnets = check.subnets.iter().map(|&id| &self.subnets[id]);
        let Some(subnet) = subnets.find(|subnet| subnet.zone == instance.zone) else {
            return unhealthy(
                "Target.NotInUse",
                "Target is in an Availability Zone that is not enabled",
            );
        };
        let from: IpAddr = subnet.cidr.unwrap().addr();
        if !instance.is_running() {
            unhealthy("Target.InvalidState", "Target is in the stopped state")
        } else if self.silent.contains(&(id.clone(), check.port))
            || self.is_given_up(check.port)
            || !self.admits(
                &instance.groups,
                &Traffic::Tcp(check.port),
                from,
                check.groups,
            )
        {
            unhealthy("Target.FailedHealthChecks", "Health checks failed")
        } else {
            Health::Healthy
        }
    }
}
