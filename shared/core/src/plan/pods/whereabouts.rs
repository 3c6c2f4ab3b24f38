//! Where an address is, according to EC2. The cluster's word only says where to look first.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::ids::{GroupId, InstanceId};
use crate::base::settings::Settings;
use crate::cloud::ec2::Instance;
use crate::cloud::host::{Branch, Host, Interface};
use crate::cloud::target::InstanceIds;
use crate::input::endpoints::PodSet;
use crate::input::node::{Machine, Node};

/// What has been read about the addresses of one set.
#[derive(Debug, Default)]
pub struct Whereabouts {
    hosts: BTreeMap<InstanceId, Host>,
    branches: Vec<Branch>,
    /// The instance that the cluster names for each address.
    claims: BTreeMap<IpAddr, Option<InstanceId>>,
    /// EC2 has not answered for every zone, so an address without a place may yet be the cluster's.
    pub is_partial: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Place<'a> {
    /// Absent for a routed pod whose Node is not known.
    pub instance: Option<&'a Instance>,
    /// The security groups that its traffic passes.
    pub groups: &'a [GroupId],
    /// The address is the machine's own, as that of a pod on the host's network is.
    pub is_node: bool,
    /// If not, its instance lacks the cluster's tag, and may have lost it by mistake.
    pub is_the_clusters: bool,
}

/// Whether AWS takes this as a target, though it is outside the VPC: it must be of RFC 1918 or 6598.
pub(super) fn is_private(address: IpAddr) -> bool {
    let IpAddr::V4(address) = address else {
        return false;
    };
    address.is_private() || matches!(address.octets(), [100, 64..=127, ..])
}

impl Whereabouts {
    pub fn of(set: &PodSet) -> Self {
        let claims = set.pods().map(|pod| (pod.address, pod.instance.clone()));
        Self {
            claims: claims.collect(),
            ..Self::default()
        }
    }

    /// Adds addresses that the set lacks. A routed one is on the Node whose range has it.
    pub fn add_strays(&mut self, addresses: &BTreeSet<IpAddr>, nodes: &[Node]) {
        for &address in addresses {
            let has_it = |range: &String| {
                range
                    .parse::<IpNet>()
                    .is_ok_and(|range| range.contains(&address))
            };
            let node = nodes
                .iter()
                .find(|node| node.pod_cidrs().iter().any(has_it));
            let instance = node.and_then(|node| match node.machine() {
                Machine::Id(id) => Some(id),
                Machine::PrivateDnsName(_) | Machine::NotEc2 => None,
            });
            self.claims.entry(address).or_insert(instance);
        }
    }

    /// The instance that the cluster names for an address.
    pub(super) fn claim(&self, address: IpAddr) -> Option<&InstanceId> {
        self.claims.get(&address)?.as_ref()
    }

    /// Those that have not been read yet.
    pub fn claimed_instances(&self) -> InstanceIds {
        let claimed = self.claims.values().flatten();
        claimed
            .filter(|&id| !self.hosts.contains_key(id))
            .cloned()
            .collect()
    }

    pub fn add_hosts(&mut self, hosts: impl IntoIterator<Item = Host>) {
        for host in hosts {
            self.hosts.insert(host.instance.id.clone(), host);
        }
    }

    pub fn add_branches(&mut self, branches: impl IntoIterator<Item = Branch>) {
        self.branches.extend(branches);
    }

    /// The addresses that nothing read so far accounts for.
    pub fn unplaced(&self, settings: &Settings) -> Vec<IpAddr> {
        let addresses = self.claims.keys().copied();
        addresses
            .filter(|&address| self.place(address, settings).is_none())
            .collect()
    }

    /// Whether an address has been looked for all over the cluster, and is not there.
    pub(super) fn lacks(&self, address: IpAddr, settings: &Settings) -> bool {
        !self.is_partial
            && self.claims.get(&address) == Some(&None)
            && self.place(address, settings).is_none()
    }

    /// Whether the groups' tags are needed to tell which of an interface's gets the rules.
    pub fn has_several_groups(&self, settings: &Settings) -> bool {
        let addresses = self.claims.keys();
        let mut places = addresses.filter_map(|&address| self.place(address, settings));
        places.any(|place| place.groups.len() > 1)
    }

    pub(super) fn place(&self, address: IpAddr, settings: &Settings) -> Option<Place<'_>> {
        let claim = self.claims.get(&address);
        let claimed = claim.and_then(|id| self.hosts.get(id.as_ref()?));
        let is_ours = |instance: &Instance| settings.cluster.is_on(&instance.tags);
        if settings.is_routed(address) {
            let instance = claimed
                .map(|host| &host.instance)
                .filter(|instance| is_ours(instance));
            let groups = instance.map_or(&[][..], |instance| &instance.groups);
            return Some(Place {
                instance,
                groups,
                is_node: false,
                is_the_clusters: true,
            });
        }
        let mut hosts = claimed.into_iter().chain(self.hosts.values());
        let (host, interface, is_node) = hosts.find_map(|host| {
            let (interface, is_node) = self.interface_on(host, address)?;
            Some((host, interface, is_node))
        })?;
        Some(Place {
            instance: Some(&host.instance),
            groups: &interface.groups,
            is_node,
            is_the_clusters: is_ours(&host.instance),
        })
    }

    fn interface_on<'a>(
        &'a self,
        host: &'a Host,
        address: IpAddr,
    ) -> Option<(&'a Interface, bool)> {
        let mut interfaces = host.interfaces.iter();
        if let Some(interface) = interfaces.find(|interface| interface.has(address)) {
            return Some((interface, interface.own.contains(&address)));
        }
        let hangs_off_it =
            |branch: &&Branch| host.interfaces.iter().any(|trunk| trunk.id == branch.trunk);
        let mut branches = self.branches.iter().filter(hangs_off_it);
        let branch = branches.find(|branch| branch.interface.has(address))?;
        Some((&branch.interface, false))
    }
}
