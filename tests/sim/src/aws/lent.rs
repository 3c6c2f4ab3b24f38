//! Target groups that someone else owns, each behind a load balancer of theirs.

use std::collections::BTreeSet;
use std::rc::Rc;

use elbow_core::base::ids::Arn;
use elbow_core::base::tags::Tags;
use elbow_core::base::{Millis, Port};
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::SecurityGroup;
use elbow_core::cloud::network::{
    Addressing, HealthCheck, Observed, ObservedListener, Protocol, TargetGroup, TargetKind,
};
use elbow_core::cloud::target::{BackendPool, Health, InstanceIds, PoolHealth, Target};
use elbow_engine::world::Reply;

use super::network::{ARN, DEFAULTS, attributes};
use super::{Account, find, require};
use crate::{CLUSTER, VPC};

/// The security group of all those load balancers.
pub const LENDER: &str = "sg-lender";
const PREFIX: &str = "lent-";

fn consent_key() -> String {
    format!("elbow/cluster/{CLUSTER}")
}

/// The targets that a call adds or takes away, with their group.
pub(crate) fn targets_in(action: &Action) -> Option<(&Arn, Vec<Target>)> {
    match action {
        Action::Register {
            pool: BackendPool::Shared(arn, port),
            instances,
        }
        | Action::Deregister {
            pool: BackendPool::Shared(arn, port),
            instances,
        } => Some((
            arn,
            instances
                .iter()
                .map(|id| Target::NodePort(id.clone(), *port))
                .collect(),
        )),
        Action::RegisterPods(targets) | Action::DeregisterPods(targets) => {
            let pods = targets.pods.keys().map(|pod| Target::Ip {
                address: pod.ip(),
                port: pod.port(),
                zone: None,
            });
            Some((&targets.group, pods.collect()))
        }
        _ => None,
    }
}

impl Account {
    /// Makes a group, or makes it again. It holds pods if its name has `pods` in it, and its name starts with `lent-`.
    pub fn lend(&mut self, name: &str, namespaces: Option<&str>) {
        let earlier = self
            .target_groups
            .extract_if(.., |_, group| group.name == name)
            .next();
        // The judge's copy of the account has to give the same ARN.
        let birth = earlier.map_or(0, |(arn, _)| {
            arn.as_str().rsplit('~').next().unwrap().parse().unwrap()
        });
        let births = std::mem::replace(&mut self.births, birth);
        let kind = TargetKind {
            is_ip: name.contains("pods"),
            is_v6: false,
        };
        let check = HealthCheck {
            healthy: 2,
            unhealthy: 2,
            ..HealthCheck::default()
        };
        let created = self.create_target_group(name, kind, Protocol::Tcp, 80, &check, &Tags::new());
        self.births = births;

        let group = SecurityGroup {
            id: LENDER.into(),
            name: "lender".into(),
            ..SecurityGroup::default()
        };
        self.groups.entry(LENDER.into()).or_insert(group.into());
        let subnets =
            ["subnet-2a", "subnet-2b", "subnet-2c"].map(|id| (id.into(), Default::default()));
        let balancer = Observed {
            arn: format!("{ARN}:loadbalancer/net/{name}/0").as_str().into(),
            name: name.into(),
            hostname: format!("{name}.example.com"),
            vpc: VPC.into(),
            addressing: Addressing {
                subnets: subnets.into(),
                ..Addressing::default()
            },
            groups: vec![LENDER.into()],
            attributes: attributes(&DEFAULTS),
            listeners: vec![ObservedListener {
                port: 80,
                target_group: created.unwrap().id.as_deref().map(Into::into),
                ..Default::default()
            }],
            ..Observed::default()
        };
        self.network.insert(balancer.arn.clone(), balancer.into());
        self.relink().unwrap();
        self.consent(name, namespaces);
    }

    /// Sets the tag by which a group's owner lets these namespaces fill it, or takes it away.
    pub fn consent(&mut self, name: &str, namespaces: Option<&str>) {
        let arn = self.lent(name).arn.clone();
        let tags = &mut Rc::make_mut(self.target_groups.get_mut(&arn).unwrap()).tags;
        tags.remove(&consent_key());
        tags.extend(namespaces.map(|namespaces| (consent_key(), namespaces.into())));
    }

    pub fn lent(&self, name: &str) -> &TargetGroup {
        self.target_groups
            .values()
            .find(|group| group.name == name)
            .expect("no such group")
    }

    pub(crate) fn lent_groups(&self) -> impl Iterator<Item = &TargetGroup> {
        self.target_groups
            .values()
            .map(Rc::as_ref)
            .filter(|group| group.name.starts_with(PREFIX))
    }

    pub(crate) fn lets_in(&self, name: &str, namespace: &str) -> bool {
        self.lent(name)
            .tags
            .get(&consent_key())
            .is_some_and(|listed| listed.split(' ').any(|one| one == namespace))
    }

    /// Without those that are draining.
    pub fn lent_targets(&self, name: &str) -> BTreeSet<Target> {
        let mut health = self.lent_health(self.lent(name), self.now);
        health.retain(|_, health| *health != Health::Draining);
        health.into_keys().collect()
    }

    /// Someone whom IAM does not hold to the tag registers a target, or deregisters it.
    pub fn place_by_hand(&mut self, name: &str, target: &Target, is_in: bool) {
        let arn = self.lent(name).arn.clone();
        match target {
            Target::NodePort(id, port) if is_in => {
                _ = self.node_targets.insert((arn, id.clone(), *port))
            }
            Target::NodePort(id, port) => _ = self.node_targets.remove(&(arn, id.clone(), *port)),
            _ if is_in => self.register_by_hand(
                &arn,
                target.socket().unwrap(),
                self.zone_of(target.socket().unwrap().ip())
                    .to_owned()
                    .as_str(),
            ),
            _ => {
                _ = self
                    .pods
                    .registered
                    .remove(&(arn, target.socket().unwrap()))
            }
        }
    }

    /// What the stack's policy does.
    pub(super) fn check_consent(&self, action: &Action) -> Reply<()> {
        let group = targets_in(action)
            .and_then(|(arn, _)| self.lent_groups().find(|group| group.arn == *arn));
        require(
            group.is_none_or(|group| group.tags.contains_key(&consent_key())),
            "AccessDenied",
        )
    }

    pub(super) fn register_on_port(
        &mut self,
        arn: &Arn,
        port: Port,
        instances: &InstanceIds,
    ) -> Reply<()> {
        let holds_instances = !find(&self.target_groups, arn, "TargetGroupNotFound")?
            .kind
            .is_ip;
        for id in instances {
            require(
                holds_instances
                    && self
                        .instances
                        .get(id)
                        .is_some_and(|found| found.is_running()),
                "InvalidTarget",
            )?;
            if self.node_targets.insert((arn.clone(), id.clone(), port)) {
                self.begin_checks(BackendPool::Shared(arn.clone(), port), Some(id.clone()));
            }
        }
        let count = self
            .node_targets
            .iter()
            .filter(|(group, ..)| group == arn)
            .count();
        require(count <= self.limits.group_targets, "TooManyTargets")
    }

    pub(super) fn deregister_on_port(
        &mut self,
        arn: &Arn,
        port: Port,
        instances: &InstanceIds,
    ) -> Reply<()> {
        find(&self.target_groups, arn, "TargetGroupNotFound")?;
        self.node_targets
            .retain(|(group, id, own)| (group, *own) != (arn, port) || !instances.contains(id));
        Ok(())
    }

    /// All its targets, each on its own port.
    pub fn lent_health(&self, group: &TargetGroup, now: Millis) -> PoolHealth {
        if group.kind.is_ip {
            return self.pod_health(group, now);
        }
        let own = self
            .node_targets
            .iter()
            .filter(|(arn, ..)| *arn == group.arn);
        own.map(|(arn, id, port)| {
            let pool = BackendPool::Shared(arn.clone(), *port);
            (
                Target::NodePort(id.clone(), *port),
                self.health_in(&pool, id, now).unwrap(),
            )
        })
        .collect()
    }
}
