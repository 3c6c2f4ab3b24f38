//! The subnets of the API server's load balancer, as kops chooses them.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::manifest::{BALANCER, Balancer, BalancerSubnet, Manifest, Subnet};
use crate::base::ids::looks_like;
use crate::base::message::{Findings, listed, quoted};
use crate::cloud::elb::{Address, Scheme};
use crate::model::balancer::{Placement, Reference};

/// Also says whether a network load balancer there should be dual-stack.
pub(super) fn parse(
    manifest: &Manifest,
    balancer: &Balancer,
    scheme: Scheme,
    network: bool,
    findings: &mut Findings,
) -> (Placement, bool) {
    let (subnets, mut addresses): (Vec<_>, Vec<_>) = match balancer.subnets.as_slice() {
        [] => (best_in_each_zone(manifest, scheme, findings), Vec::new()),
        listed => {
            let entries = listed.iter().enumerate();
            entries
                .filter_map(|(index, entry)| {
                    explicit(manifest, index, entry, network.then_some(scheme), findings)
                })
                .unzip()
        }
    };
    let is_unset = |address: &Address| *address == Address::default();
    if addresses.iter().all(is_unset) {
        addresses.clear();
    }
    let cluster = &manifest.cluster;
    let reference = |subnet: &&Subnet| match subnet.id.as_str() {
        "" => Reference::NameTag(format!("{}.{}", subnet.name, cluster.metadata.name)),
        id => Reference::Id(id.into()),
    };
    let has_ipv6 = |subnet: &&Subnet| !subnet.ipv6_cidr.is_empty();
    let mut served = manifest
        .instance_groups
        .iter()
        .filter(|group| group.runs_api_server())
        .flat_map(|group| &group.spec.subnets);
    let wants_ipv6 = served.any(|name| {
        let mut with_ipv6 = cluster.spec.subnets.iter().filter(has_ipv6);
        with_ipv6.any(|subnet| subnet.name == *name)
    });
    // AWS refuses a dual-stack load balancer unless each of its own subnets has IPv6 too.
    let dual_stack = wants_ipv6 && subnets.iter().all(has_ipv6);
    let subnets = subnets.iter().map(reference).collect();
    (
        Placement {
            subnets,
            addresses,
            ..Placement::default()
        },
        dual_stack,
    )
}

/// `network` holds the scheme of a network load balancer, and is absent for a Classic one.
fn explicit<'a>(
    manifest: &'a Manifest,
    index: usize,
    entry: &BalancerSubnet,
    network: Option<Scheme>,
    findings: &mut Findings,
) -> Option<(&'a Subnet, Address)> {
    let all = &manifest.cluster.spec.subnets;
    let field = |name: &str| format!("{BALANCER}.subnets[{index}].{name}");
    let subnet = all
        .iter()
        .find(|subnet| subnet.name == entry.name && !entry.name.is_empty());
    if subnet.is_none() {
        let names = listed(all.iter().map(|subnet| quoted(&subnet.name)));
        let name = quoted(&entry.name);
        let text = format!("{name} is not in spec.subnets; use one of {names}");
        findings.error(field("name"), text);
    }
    let mut refuse = |name: &str, value: &str, problem: &str| {
        findings.error(field(name), format!("{} {problem}", quoted(value)));
    };
    if let Some(id) = &entry.allocation_id {
        if network != Some(Scheme::InternetFacing) {
            let problem = "needs class: Network and type: Public; remove it";
            refuse("allocationId", id, problem);
        } else if !looks_like("eipalloc-", id) {
            let problem = "is not an allocation id; use one like eipalloc-0123abcd";
            refuse("allocationId", id, problem);
        }
    }
    let private = entry.private_address.as_ref().and_then(|text| {
        let address = text.parse::<Ipv4Addr>().ok();
        let range = subnet.and_then(|subnet| subnet.cidr.parse::<IpNet>().ok());
        let problem: String = match (address, range) {
            _ if network != Some(Scheme::Internal) => {
                "needs class: Network and type: Internal; remove it".into()
            }
            (None, _) => "is not an IPv4 address; write it like 10.0.1.5".into(),
            (Some(address), Some(range)) if !range.contains(&IpAddr::V4(address)) => {
                format!("is outside the subnet; use an address in {range}")
            }
            _ => return address,
        };
        refuse("privateIPv4Address", text, &problem);
        None
    });
    Some((
        subnet?,
        Address {
            allocation: entry.allocation_id.clone(),
            private,
            ..Address::default()
        },
    ))
}

fn best_in_each_zone<'a>(
    manifest: &'a Manifest,
    scheme: Scheme,
    findings: &mut Findings,
) -> Vec<&'a Subnet> {
    let mut scored = Vec::new();
    for (index, subnet) in manifest.cluster.spec.subnets.iter().enumerate() {
        let (serves, score) = match subnet.kind.as_str() {
            "Public" => (Scheme::InternetFacing, 0),
            "Utility" => (Scheme::InternetFacing, 3),
            "Private" => (Scheme::Internal, 0),
            "DualStack" => (Scheme::Internal, 2),
            other => {
                let text = format!(
                    "{} is not a subnet type; use Public, Utility, Private or DualStack",
                    quoted(other)
                );
                findings.error(format!("spec.subnets[{index}].type"), text);
                continue;
            }
        };
        let hosts = manifest
            .instance_groups
            .iter()
            .any(|group| group.is_control_plane() && group.spec.subnets.contains(&subnet.name));
        scored.extend((serves == scheme).then_some((score + u8::from(hosts), subnet)));
    }
    scored.sort_by_key(|&(score, subnet)| (std::cmp::Reverse(score), &subnet.name));
    let mut by_zone = BTreeMap::new();
    for (_, subnet) in scored {
        by_zone.entry(&subnet.zone).or_insert(subnet);
    }
    if by_zone.is_empty() {
        let kinds = if scheme == Scheme::Internal {
            "Private or DualStack"
        } else {
            "Public or Utility"
        };
        let text = format!(
            "an {scheme} load balancer needs a subnet of type {kinds}; add one, or list \
             {BALANCER}.subnets"
        );
        findings.error("spec.subnets", text);
    }
    by_zone.into_values().collect()
}
