//! Pods as EC2 and ELB see them: addresses on interfaces, and targets that take time to be healthy.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use elbow_core::base::Millis;
use elbow_core::base::ids::{Arn, GroupId, InstanceId, SubnetId};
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
    /// The checks have yet to notice any pod that has gone.
    pub answers_anyway: bool,
    /// The zones of outside targets that someone else has registered. The rest have `all`.
    pub zones: BTreeMap<IpAddr, String>,
    /// When each target was registered, and when others were deregistered.
    pub(super) registered: BTreeMap<(Arn, SocketAddr), Millis>,
    deregistered: BTreeMap<(Arn, SocketAddr), Millis>,
}

/// The address of the instance `i-N` itself is `10.0.200.N`.
pub fn own_address(id: &InstanceId) -> Option<IpAddr> {
    Some([10, 0, 200, id.as_str().strip_prefix("i-")?.parse().ok()?].into())
}

fn is_in_the_vpc(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets(), [10, 0, ..]),
        IpAddr::V6(address) => matches!(address.segments(), [0x2001, 0xdb8, 0, ..]),
    }
}

fn is_private(address: IpAddr) -> bool {
    let ranges = [
        "10.0.0.0/8",
        "100.64.0.0/10",
        "172.16.0.0/12",
        "192.168.0.0/16",
    ];
    ranges
        .iter()
        .any(|range| range.parse::<IpNet>().unwrap().contains(&address))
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
        let is_fit = |(pod, zone): (&SocketAddr, &Option<String>)| {
            let own = self.zone_of(pod.ip());
            let has_its_zone =
                zone.as_deref() == Some(own) || (zone.is_none() && is_in_the_vpc(pod.ip()));
            pod.is_ipv6() == group.kind.is_v6
                && has_its_zone
                && (is_in_the_vpc(pod.ip()) || is_private(pod.ip()))
        };
        require(
            group.kind.is_ip && targets.pods.iter().all(is_fit),
            "ValidationError",
        )
    }

    pub(crate) fn zone_of(&self, address: IpAddr) -> &str {
        let usual = if is_in_the_vpc(address) {
            "us-east-1a"
        } else {
            "all"
        };
        self.pods.zones.get(&address).map_or(usual, String::as_str)
    }

    /// Someone else registers a target, in a zone of their choice.
    pub fn register_by_hand(&mut self, group: &Arn, target: SocketAddr, zone: &str) {
        self.pods.zones.insert(target.ip(), zone.into());
        self.pods
            .registered
            .insert((group.clone(), target), self.now);
    }

    /// Traffic to an address outside the VPC follows the route table of the subnet that it starts in.
    fn leads_to(&self, subnet: &SubnetId, address: IpAddr) -> bool {
        let tables = || self.tables.values();
        let table = tables()
            .find(|table| table.subnets.contains(subnet))
            .or_else(|| tables().find(|table| table.main));
        let mut routes = table.into_iter().flat_map(|table| &table.routes);
        is_in_the_vpc(address)
            || routes
                .any(|(net, route)| net.contains(&address) && matches!(route, Route::Instance(_)))
    }

    pub(super) fn register_pods(&mut self, targets: &PodTargets) -> Reply<()> {
        self.check_pods(targets)?;
        for &pod in targets.pods.keys() {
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
        for &pod in targets.pods.keys() {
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
            zone: None,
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
        let Some((subnets, via)) = self.user_of(group) else {
            return unhealthy(
                "Target.NotInUse",
                "Target group is not configured to receive traffic",
            );
        };
        let checked = SocketAddr::new(pod.ip(), group.health_check.port.unwrap_or(pod.port()));
        let is_admitted = |groups: &[GroupId]| {
            let mut own = subnets
                .iter()
                .copied()
                .map(|id| self.subnets[id].cidr.unwrap().addr());
            own.all(|from| {
                [pod, checked]
                    .iter()
                    .all(|to| self.admits(groups, &Traffic::Tcp(to.port()), from, via))
            })
        };
        let is_reached = subnets
            .iter()
            .copied()
            .all(|subnet| self.leads_to(subnet, pod.ip()));
        match self.arrival(pod.ip()) {
            _ if self.pods.answers_anyway => Health::Healthy,
            Some((instance, groups))
                if instance.is_running()
                    && is_reached
                    && is_admitted(&groups)
                    && self.pods.listening.contains(&checked) =>
            {
                Health::Healthy
            }
            _ => unhealthy("Target.FailedHealthChecks", "Health checks failed"),
        }
    }
}
