//! Follows packets from clients through a load balancer to its targets.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use elbow_core::base::Port;
use elbow_core::base::ids::GroupId;
use elbow_core::cloud::rules::{Peer, Traffic};
use elbow_core::cloud::target::Target;

use super::{Account, Balancer};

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
    pub target: Target,
}

/// For each path, the port at which it arrives, and whether health checks get through too.
pub type Paths = BTreeMap<Path, (Port, bool)>;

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
        let balancer = self
            .balancers()
            .find(|balancer| balancer.found.name() == name);
        balancer.map(Balancer::paths).unwrap_or_default()
    }

    /// The same by its hostname, since one of each class can have the same name.
    pub fn paths_to(&self, hostname: &str) -> Paths {
        self.balancer_at(hostname)
            .map(Balancer::paths)
            .unwrap_or_default()
    }
}

impl Balancer<'_> {
    pub fn paths(self) -> Paths {
        let (aws, groups) = (self.aws, self.found.groups());
        let own = Vec::from_iter(
            self.found
                .subnets()
                .into_iter()
                .map(|id| aws.subnets[id].cidr.unwrap().addr()),
        );
        let mut paths = Paths::new();
        for leg in self.legs() {
            let enters =
                |&client: &IpAddr| groups.is_empty() || aws.admits(groups, &leg.front, client, &[]);
            let clients = Vec::from_iter(CLIENTS.into_iter().filter(enters));
            for target in &leg.targets {
                let (arrival, port) = match *target {
                    Target::Instance(ref id) => (
                        Some((&*aws.instances[id], aws.instances[id].groups.clone())),
                        leg.port,
                    ),
                    Target::Ip { address, port, .. } => (aws.arrival(address), port),
                    Target::NodePort(..) => continue,
                };
                let Some((_, passed)) = arrival.filter(|(instance, _)| instance.is_running())
                else {
                    continue;
                };
                let back = if matches!(leg.front, Traffic::Udp(_)) {
                    Traffic::Udp(port)
                } else {
                    Traffic::Tcp(port)
                };
                let reached = |traffic: &Traffic, from| aws.admits(&passed, traffic, from, groups);
                let from_every_zone =
                    |traffic: &Traffic| own.iter().all(|&from| reached(traffic, from));
                let checked = from_every_zone(&Traffic::Tcp(leg.check.unwrap_or(port)));
                let is_open_to_all = !leg.keeps_client_address && from_every_zone(&back);
                for &client in &clients {
                    if is_open_to_all || (leg.keeps_client_address && reached(&back, client)) {
                        let (traffic, target) = (leg.front.clone(), target.clone());
                        paths.insert(
                            Path {
                                client,
                                traffic,
                                target,
                            },
                            (port, checked),
                        );
                    }
                }
            }
        }
        paths
    }
}
