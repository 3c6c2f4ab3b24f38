//! Pods as EC2 and ELB see them: addresses on interfaces, and targets that take time to be healthy.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use elbow_core::base::Millis;
use elbow_core::base::ids::{Arn, GroupId, InstanceId};
use elbow_core::cloud::action::PodTargets;
use elbow_core::cloud::ec2::{Instance, Route};
use elbow_core::cloud::host::{Branch, Host, Interface};
use elbow_core::cloud::network::TargetGroup;
use elbow_core::cloud::rules::Traffic;
use elbow_core::cloud::target::{BackendPool, Health, PoolHealth, Target};
use elbow_engine::world::Reply;
use ipnet::IpNet;

use super::health::unhealthy;
use super::{Account, find, require};
use crate::{MINUTE, SECOND};

/// From a target's registration until its checks can have passed.
pub const WARM_UP: Millis = 40 * SECOND;
const DRAINING: Millis = 5 * MINUTE;

#[derive(Clone, Debug, Default)]
pub struct Pods {
    /// The secondary addresses and prefixes of each instance.
    pub delegated: BTreeMap<InstanceId, Vec<IpNet>>,
    /// Each pod that has an interface of its own, with its instance and its security group.
    pub branches: BTreeMap<IpAddr, (InstanceId, GroupId)>,
    /// Where something answers.
    pub listening: BTreeSet<SocketAddr>,
    /// When each target was registered, and when others were deregistered.
    registered: BTreeMap<(Arn, SocketAddr), Millis>,
    deregistered: BTreeMap<(Arn, SocketAddr), Millis>,
}

/// The address of the instance `i-N` itself is `10.0.200.N`.
pub fn own_address(id: &InstanceId) -> Option<IpAddr> {
    Some([10, 0, 200, id.as_str().strip_prefix("i-")?.parse().ok()?].into())
}

impl Account {
    pub(crate) fn host(&self, instance: &Instance) -> Host {
        let interface = Interface {
            id: format!("eni-{}", instance.id).as_str().into(),
            groups: instance.groups.clone(),
            own: Vec::from_iter(own_address(&instance.id)),
            delegated: self
                .pods
                .delegated
                .get(&instance.id)
                .cloned()
                .unwrap_or_default(),
        };
        Host {
            instance: instance.clone(),
            interfaces: vec![interface],
        }
    }

    pub(crate) fn branch(&self, address: IpAddr) -> Option<Branch> {
        let (instance, group) = self.pods.branches.get(&address)?;
        let interface = Interface {
            groups: vec![group.clone()],
            own: vec![address],
            ..Interface::default()
        };
        Some(Branch {
            trunk: format!("eni-{instance}").as_str().into(),
            interface,
        })
    }

    /// The instance at which packets for an address arrive, and the groups that they pass there.
    pub(super) fn arrival(&self, address: IpAddr) -> Option<(&Instance, Vec<GroupId>)> {
        if let Some((id, group)) = self.pods.branches.get(&address) {
            return Some((&self.instances[id], vec![group.clone()]));
        }
        let routes = self.tables.values().flat_map(|table| &table.routes);
        let is_routed_to = |id: &InstanceId| {
            routes
                .clone()
                .any(|(net, route)| net.contains(&address) && *route == Route::Instance(id.clone()))
        };
        let holder = self.instances.values().find(|instance| {
            let mut delegated = self.pods.delegated.get(&instance.id).into_iter().flatten();
            let has_it = delegated.any(|net| net.contains(&address))
                || own_address(&instance.id) == Some(address);
            has_it || is_routed_to(&instance.id)
        })?;
        Some((holder, holder.groups.clone()))
    }

    pub fn pod_targets(&self, group: &Arn) -> BTreeSet<SocketAddr> {
        let all = self.pods.registered.keys().filter(|(arn, _)| arn == group);
        all.map(|&(_, target)| target).collect()
    }

    fn check_pods(&self, targets: &PodTargets) -> Reply<()> {
        let group = find(&self.target_groups, &targets.group, "TargetGroupNotFound")?;
        let vpc: IpNet = "10.0.0.0/16".parse().unwrap();
        let is_fit = |pod: &SocketAddr| {
            pod.is_ipv6() == group.kind.is_v6
                && (pod.is_ipv6() || vpc.contains(&pod.ip()) != targets.are_routed)
        };
        require(
            group.kind.is_ip && targets.pods.iter().all(is_fit),
            "ValidationError",
        )
    }

    pub(super) fn register_pods(&mut self, targets: &PodTargets) -> Reply<()> {
        self.check_pods(targets)?;
        for &pod in &targets.pods {
            self.pods
                .registered
                .entry((targets.group.clone(), pod))
                .or_insert(self.now);
        }
        require(
            self.pod_targets(&targets.group).len() <= self.limits.group_targets,
            "TooManyTargets",
        )
    }

    pub(super) fn deregister_pods(&mut self, targets: &PodTargets) -> Reply<()> {
        self.check_pods(targets)?;
        for &pod in &targets.pods {
            let key = (targets.group.clone(), pod);
            if self.pods.registered.remove(&key).is_some() {
                self.pods.deregistered.insert(key, self.now);
            }
        }
        Ok(())
    }

    pub(crate) fn pod_health(&self, group: &TargetGroup, now: Millis) -> PoolHealth {
        let target = |pod: &SocketAddr| Target::Ip {
            address: pod.ip(),
            port: pod.port(),
        };
        let draining = self
            .pods
            .deregistered
            .iter()
            .filter(|((arn, _), since)| *arn == group.arn && now < *since + DRAINING);
        let registered = self
            .pods
            .registered
            .iter()
            .filter(|((arn, _), _)| *arn == group.arn);
        let is_new = self.is_warming_up(&BackendPool::Group(group.arn.clone()), None, now);
        let checked = registered.map(|((_, pod), &since)| {
            (
                target(pod),
                if (now < since + WARM_UP || is_new) && !group.balancers.is_empty() {
                    Health::Initial
                } else {
                    self.check_pod(group, *pod)
                },
            )
        });
        draining
            .map(|((_, pod), _)| (target(pod), Health::Draining))
            .chain(checked)
            .collect()
    }

    fn check_pod(&self, group: &TargetGroup, pod: SocketAddr) -> Health {
        let Some(balancer) = group.balancers.first().map(|arn| &self.network[arn]) else {
            return unhealthy(
                "Target.NotInUse",
                "Target group is not configured to receive traffic",
            );
        };
        let checked = SocketAddr::new(pod.ip(), group.health_check.port.unwrap_or(pod.port()));
        let is_admitted = |groups: &[GroupId]| {
            let mut own = balancer
                .subnets
                .keys()
                .map(|id| self.subnets[id].cidr.unwrap().addr());
            own.all(|from| {
                [pod, checked]
                    .iter()
                    .all(|to| self.admits(groups, &Traffic::Tcp(to.port()), from, &balancer.groups))
            })
        };
        match self.arrival(pod.ip()) {
            Some((instance, groups))
                if instance.is_running()
                    && is_admitted(&groups)
                    && self.pods.listening.contains(&checked) =>
            {
                Health::Healthy
            }
            _ => unhealthy("Target.FailedHealthChecks", "Health checks failed"),
        }
    }
}
