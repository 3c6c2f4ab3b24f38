//! Follows packets from clients through a load balancer to instances.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use elbow_core::base::Port;
use elbow_core::base::ids::{GroupId, InstanceId};
use elbow_core::cloud::network::PRESERVE_CLIENT_IP;
use elbow_core::cloud::rules::{Peer, Traffic};
use elbow_core::cloud::target::InstanceIds;
use elbow_core::cloud::{classic, network};

use super::Account;

/// One client in each of the ranges that tests use.
pub const CLIENTS: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)),
    IpAddr::V4(Ipv4Addr::new(198, 51, 100, 1)),
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1)),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    pub client: IpAddr,
    /// What the client sends to the load balancer.
    pub traffic: Traffic,
    pub instance: InstanceId,
}

/// For each path, the port at which it arrives, and whether health checks get through too.
pub type Paths = BTreeMap<Path, (Port, bool)>;

/// A listener of either class.
struct Leg<'a> {
    front: Traffic,
    back: Traffic,
    port: Port,
    check: Port,
    keeps_client_address: bool,
    members: &'a InstanceIds,
}

impl Account {
    /// Whether some of `groups` admits traffic from an address, or from a member of other groups.
    pub(super) fn admits(
        &self,
        groups: &[GroupId],
        traffic: &Traffic,
        from: IpAddr,
        via: &[GroupId],
    ) -> bool {
        groups
            .iter()
            .flat_map(|id| self.groups[id].ingress.keys())
            .any(|rule| {
                let is_in_range = match (&rule.traffic, traffic.to_wire()) {
                    (Traffic::Other(own, first, last), (protocol, Some((port, _)))) => {
                        own == protocol && (*first..=*last).contains(&port)
                    }
                    _ => false,
                };
                (rule.traffic == Traffic::All || rule.traffic == *traffic || is_in_range)
                    && match &rule.peer {
                        Peer::Cidr(net) => net.contains(&from),
                        Peer::Group(group) => via.contains(group),
                        Peer::PrefixList(id) => self.prefix_lists[id]
                            .1
                            .iter()
                            .any(|net| net.contains(&from)),
                    }
            })
    }

    /// Every way through the load balancer of this name.
    pub fn paths(&self, name: &str) -> Paths {
        self.paths_through(
            self.classic.get(name).map(Rc::as_ref),
            self.network_named(name),
        )
    }

    /// The same by its hostname, since one of each class can have the same name.
    pub fn paths_to(&self, hostname: &str) -> Paths {
        self.paths_through(
            self.classic
                .values()
                .map(Rc::as_ref)
                .find(|found| found.hostname == hostname),
            self.network
                .values()
                .map(Rc::as_ref)
                .find(|found| found.hostname == hostname),
        )
    }

    fn paths_through(
        &self,
        classic: Option<&classic::Observed>,
        network: Option<&network::Observed>,
    ) -> Paths {
        let (mut legs, mut subnets, mut groups) = (Vec::new(), Vec::new(), &[][..]);
        if let Some(found) = classic {
            (subnets, groups) = (found.subnets.iter().collect(), &found.groups);
            let check = found
                .health_check
                .target
                .split([':', '/'])
                .nth(1)
                .unwrap()
                .parse()
                .unwrap();
            legs.extend(found.listeners.values().map(|listener| Leg {
                front: Traffic::Tcp(listener.port),
                back: Traffic::Tcp(listener.instance_port),
                port: listener.instance_port,
                check,
                keeps_client_address: false,
                members: &found.members,
            }));
        } else if let Some(found) = network {
            (subnets, groups) = (found.subnets.keys().collect(), &found.groups);
            for listener in &found.listeners {
                let Some(arn) = &listener.target_group else {
                    continue;
                };
                let group = &self.target_groups[arn];
                let pairs = group
                    .protocol
                    .traffic(listener.port)
                    .zip(group.protocol.traffic(group.port));
                legs.extend(pairs.map(|(front, back)| Leg {
                    front,
                    back,
                    port: group.port,
                    check: group.health_check.port.unwrap_or(group.port),
                    keeps_client_address: group.attributes[PRESERVE_CLIENT_IP] == "true",
                    members: &group.members,
                }));
            }
        }
        let own: Vec<_> = subnets
            .iter()
            .map(|&id| self.subnets[id].cidr.unwrap().addr())
            .collect();
        let mut paths = Paths::new();
        for leg in legs {
            for instance in leg
                .members
                .iter()
                .map(|id| &self.instances[id])
                .filter(|found| found.is_running())
            {
                let reached =
                    |traffic: &Traffic, from| self.admits(&instance.groups, traffic, from, groups);
                let from_every_zone =
                    |traffic: &Traffic| own.iter().all(|&from| reached(traffic, from));
                let checked = from_every_zone(&Traffic::Tcp(leg.check));
                for client in CLIENTS {
                    let enters = groups.is_empty() || self.admits(groups, &leg.front, client, &[]);
                    let arrives = if leg.keeps_client_address {
                        reached(&leg.back, client)
                    } else {
                        from_every_zone(&leg.back)
                    };
                    let path = Path {
                        client,
                        traffic: leg.front.clone(),
                        instance: instance.id.clone(),
                    };
                    paths.extend((enters && arrives).then_some((path, (leg.port, checked))));
                }
            }
        }
        paths
    }
}
