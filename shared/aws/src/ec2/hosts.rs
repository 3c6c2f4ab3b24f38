//! Describes the network interfaces on which pods have their addresses.

use std::net::IpAddr;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types as sdk;
use elbow_core::base::ids::InstanceId;
use elbow_core::base::tags::Cluster;
use elbow_core::cloud::host::{Branch, Host, Interface};
use elbow_engine::world::{Page, Reply, Token};
use ipnet::IpNet;

use super::read::{cidr, filter, groups, instance, instances_named, instances_where, tags};
use crate::Faulty;

/// The tag with which the VPC resource controller ties a branch interface to its trunk.
const TRUNK: &str = "vpcresources.k8s.aws/trunk-eni-id";

fn address(text: Option<&str>) -> Option<IpAddr> {
    text?.parse().ok()
}

pub async fn hosts(
    client: &Client,
    vpc: &str,
    cluster: &Cluster,
    ids: &[InstanceId],
    token: Token,
) -> Page<Host> {
    let only = match ids {
        [] => filter("tag-key", cluster.tag_keys()),
        ids => filter("instance-id", ids.iter().map(InstanceId::as_str)),
    };
    instances_where(client, vpc, only, token, host).await
}

pub async fn named(client: &Client, vpc: &str, ids: &[InstanceId]) -> Reply<Vec<Host>> {
    instances_named(client, vpc, ids, host).await
}

fn host(found: &sdk::Instance) -> Host {
    Host {
        instance: instance(found),
        interfaces: found.network_interfaces().iter().map(attached).collect(),
    }
}

fn attached(found: &sdk::InstanceNetworkInterface) -> Interface {
    let secondary = found
        .private_ip_addresses()
        .iter()
        .filter_map(|entry| address(entry.private_ip_address()));
    let primary = address(found.private_ip_address());
    let v6 = found
        .ipv6_addresses()
        .iter()
        .filter_map(|entry| address(entry.ipv6_address()));
    let v4_prefixes = found
        .ipv4_prefixes()
        .iter()
        .filter_map(|entry| cidr(entry.ipv4_prefix()));
    let v6_prefixes = found
        .ipv6_prefixes()
        .iter()
        .filter_map(|entry| cidr(entry.ipv6_prefix()));
    Interface {
        id: found.network_interface_id().unwrap_or_default().into(),
        groups: groups(found.groups()),
        own: primary.into_iter().chain(v6).collect(),
        delegated: secondary
            .map(IpNet::from)
            .chain(v4_prefixes)
            .chain(v6_prefixes)
            .collect(),
    }
}

pub async fn branches(
    client: &Client,
    vpc: &str,
    addresses: &[IpAddr],
    token: Token,
) -> Page<Branch> {
    let name = if addresses.iter().all(IpAddr::is_ipv4) {
        "addresses.private-ip-address"
    } else {
        "ipv6-addresses.ipv6-address"
    };
    let request = client
        .describe_network_interfaces()
        .filters(filter("vpc-id", [vpc]))
        .filters(filter("interface-type", ["branch"]))
        .filters(filter(name, addresses.iter().map(IpAddr::to_string)))
        .max_results(1000);
    let page = request.set_next_token(token).send().await.or_fault()?;
    let branch = |found: &sdk::NetworkInterface| {
        let primary = address(found.private_ip_address());
        let v6 = found
            .ipv6_addresses()
            .iter()
            .filter_map(|entry| address(entry.ipv6_address()));
        let interface = Interface {
            id: found.network_interface_id()?.into(),
            groups: groups(found.groups()),
            own: primary.into_iter().chain(v6).collect(),
            delegated: Vec::new(),
        };
        Some(Branch {
            trunk: tags(found.tag_set()).get(TRUNK)?.as_str().into(),
            interface,
        })
    };
    let branches = page.network_interfaces().iter().filter_map(branch);
    Ok((branches.collect(), page.next_token))
}
