//! Describes the VPC. Only the stack's settings and AWS's own ids ever go into a filter.

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{self as sdk, Filter, InstanceStateName, RouteOrigin, RouteState};
use elbow_core::base::SECOND;
use elbow_core::base::ids::{GroupId, InstanceId};
use elbow_core::base::tags::{Cluster, Tags, literal_filter};
use elbow_core::cloud::ec2::{Instance, InstanceState, Route, RouteTable, SecurityGroup, Subnet};
use elbow_core::cloud::rules::{Peer, PrefixList, Rule, Rules, Traffic};
use elbow_engine::world::{Page, Reply, Token};
use ipnet::IpNet;

use crate::{Faulty, number, strings, text};

/// An instance is several kilobytes of XML, so this bounds the function's memory.
const INSTANCES_PER_PAGE: i32 = 250;

pub(super) fn filter<T: AsRef<str>>(name: &str, values: impl IntoIterator<Item = T>) -> Filter {
    let literal = |value: T| literal_filter(value.as_ref());
    let values = values.into_iter().map(literal).collect();
    Filter::builder()
        .name(name)
        .set_values(Some(values))
        .build()
}

pub(super) fn tags(tags: &[sdk::Tag]) -> Tags {
    tags.iter()
        .map(|tag| (text(tag.key()), text(tag.value())))
        .collect()
}

pub(super) fn groups(found: &[sdk::GroupIdentifier]) -> Vec<GroupId> {
    let ids = found.iter().filter_map(sdk::GroupIdentifier::group_id);
    ids.map(GroupId::from).collect()
}

pub(super) fn cidr(text: Option<&str>) -> Option<IpNet> {
    text?.parse::<IpNet>().ok().map(|net| net.trunc())
}

pub async fn instances(
    client: &Client,
    vpc: &str,
    cluster: &Cluster,
    token: Token,
) -> Page<Instance> {
    let only = filter("tag-key", cluster.tag_keys());
    instances_where(client, vpc, only, token, instance).await
}

/// By a filter, because naming an instance that is gone would fail the whole call.
pub async fn instances_by_id(
    client: &Client,
    vpc: &str,
    ids: &[InstanceId],
    token: Token,
) -> Page<Instance> {
    let only = filter("instance-id", ids.iter().map(InstanceId::as_str));
    instances_where(client, vpc, only, token, instance).await
}

pub(super) async fn instances_named<T>(
    client: &Client,
    vpc: &str,
    ids: &[InstanceId],
    read: fn(&sdk::Instance) -> T,
) -> Reply<Vec<T>> {
    let request = client.describe_instances().set_instance_ids(strings(ids));
    let reply = request.send().await.or_fault()?;
    let ours = launched(reply.reservations()).filter(|found| found.vpc_id() == Some(vpc));
    Ok(ours.map(read).collect())
}

fn launched(reservations: &[sdk::Reservation]) -> impl Iterator<Item = &sdk::Instance> {
    reservations.iter().flat_map(sdk::Reservation::instances)
}

pub(super) async fn instances_where<T>(
    client: &Client,
    vpc: &str,
    only: Filter,
    token: Token,
    read: fn(&sdk::Instance) -> T,
) -> Page<T> {
    let request = client
        .describe_instances()
        .filters(filter("vpc-id", [vpc]))
        .filters(only)
        .max_results(INSTANCES_PER_PAGE);
    let page = request.set_next_token(token).send().await.or_fault()?;
    let found = launched(page.reservations()).map(read).collect();
    Ok((found, page.next_token))
}

pub(super) fn instance(found: &sdk::Instance) -> Instance {
    let interfaces = found.network_interfaces();
    // Each network card has a device 0, and only the first card's carries IP traffic.
    let is_first = |attachment: &sdk::InstanceNetworkInterfaceAttachment| {
        attachment.device_index() == Some(0) && attachment.network_card_index().unwrap_or(0) == 0
    };
    let primary = interfaces
        .iter()
        .find(|interface| interface.attachment().is_some_and(is_first));
    let state = found.state().and_then(sdk::InstanceState::name);
    let seconds = found.launch_time().map_or(0, |time| time.secs());
    let placement = found.placement();
    Instance {
        id: found.instance_id().unwrap_or_default().into(),
        state: InstanceState::parse(state.map_or("", InstanceStateName::as_str)),
        started_at: u64::try_from(seconds).unwrap_or(0) * SECOND,
        zone: text(placement.and_then(sdk::Placement::availability_zone)),
        private_dns_name: text(found.private_dns_name()),
        groups: groups(found.security_groups()),
        checks_source: found.source_dest_check().unwrap_or(true),
        interface: primary
            .filter(|_| interfaces.len() > 1)
            .and_then(|interface| Some(interface.network_interface_id()?.into())),
        tags: tags(found.tags()),
    }
}

pub async fn subnets(client: &Client, vpc: &str, token: Token) -> Page<Subnet> {
    let in_vpc = filter("vpc-id", [vpc]);
    let request = client.describe_subnets().filters(in_vpc);
    let page = request.set_next_token(token).send().await.or_fault()?;
    let is_associated = |range: &sdk::SubnetIpv6CidrBlockAssociation| {
        range
            .ipv6_cidr_block_state()
            .and_then(|state| state.state())
            .is_none_or(|state| state.as_str().starts_with("associat"))
    };
    let subnet = |found: &sdk::Subnet| Subnet {
        id: found.subnet_id().unwrap_or_default().into(),
        zone: text(found.availability_zone()),
        cidr: cidr(found.cidr_block()),
        has_ipv6: found
            .ipv6_cidr_block_association_set()
            .iter()
            .any(is_associated),
        ipv6_cidr: found
            .ipv6_cidr_block_association_set()
            .iter()
            .filter(|range| is_associated(range))
            .find_map(|range| cidr(range.ipv6_cidr_block())),
        free_addresses: number(found.available_ip_address_count()),
        tags: tags(found.tags()),
    };
    Ok((page.subnets().iter().map(subnet).collect(), page.next_token))
}

pub async fn route_tables(client: &Client, vpc: &str, token: Token) -> Page<RouteTable> {
    let in_vpc = filter("vpc-id", [vpc]);
    let request = client.describe_route_tables().filters(in_vpc);
    let page = request.set_next_token(token).send().await.or_fault()?;
    let table = |found: &sdk::RouteTable| {
        let mut routes: Vec<_> = found.routes().iter().filter_map(route).collect();
        // A propagated route can share its destination with a static one, which wins.
        routes.sort_by_key(|(_, route)| *route != Route::Propagated);
        let associations = || found.associations().iter();
        RouteTable {
            id: found.route_table_id().unwrap_or_default().into(),
            main: associations().any(|association| association.main() == Some(true)),
            subnets: associations()
                .filter_map(|association| Some(association.subnet_id()?.into()))
                .collect(),
            routes: routes.into_iter().collect(),
            inspected: found.routes().iter().any(is_default_to_endpoint),
            tags: tags(found.tags()),
        }
    };
    let tables = page.route_tables().iter().map(table).collect();
    Ok((tables, page.next_token))
}

fn is_default_to_endpoint(route: &sdk::Route) -> bool {
    route.destination_cidr_block() == Some("0.0.0.0/0")
        && route
            .gateway_id()
            .is_some_and(|gateway| gateway.starts_with("vpce-"))
}

fn route(found: &sdk::Route) -> Option<(IpNet, Route)> {
    let destination =
        cidr(found.destination_cidr_block()).or(cidr(found.destination_ipv6_cidr_block()))?;
    let route = match (found.gateway_id(), found.instance_id()) {
        (Some("local"), _) => Route::Local,
        _ if found.origin() == Some(&RouteOrigin::EnableVgwRoutePropagation) => Route::Propagated,
        (_, instance) if found.state() == Some(&RouteState::Blackhole) => {
            Route::Blackhole(instance.map(Into::into))
        }
        (_, Some(instance)) => Route::Instance(instance.into()),
        (Some(gateway), _) if gateway.starts_with("igw") => Route::InternetGateway,
        _ => Route::Other,
    };
    Some((destination, route))
}

pub async fn security_groups(client: &Client, vpc: &str, token: Token) -> Page<SecurityGroup> {
    let request = client
        .describe_security_groups()
        .filters(filter("vpc-id", [vpc]))
        .max_results(1000);
    let page = request.set_next_token(token).send().await.or_fault()?;
    let group = |found: &sdk::SecurityGroup| SecurityGroup {
        id: found.group_id().unwrap_or_default().into(),
        name: text(found.group_name()),
        description: text(found.description()),
        tags: tags(found.tags()),
        ingress: rules(found.ip_permissions()),
        egress: rules(found.ip_permissions_egress()),
    };
    let groups = page.security_groups().iter().map(group).collect();
    Ok((groups, page.next_token))
}

pub async fn prefix_lists(client: &Client, token: Token) -> Page<(String, PrefixList)> {
    /// AWS's own lists state no size. CloudFront's is documented to count as this many rules.
    const CLOUDFRONT_WEIGHT: usize = 55;
    let request = client.describe_managed_prefix_lists().max_results(100);
    let page = request.set_next_token(token).send().await.or_fault()?;
    let list = |found: &sdk::ManagedPrefixList| {
        let is_cloudfront = found
            .prefix_list_name()
            .is_some_and(|name| name.ends_with("cloudfront.origin-facing"));
        let unstated = if is_cloudfront { CLOUDFRONT_WEIGHT } else { 1 };
        let list = PrefixList {
            most_entries: found.max_entries().map_or(unstated, number),
            is_v6: found.address_family() == Some("IPv6"),
        };
        (text(found.prefix_list_id()), list)
    };
    let lists = page.prefix_lists().iter().map(list).collect();
    Ok((lists, page.next_token))
}

/// EC2 gathers rules by their traffic. elbow takes them apart, so that it can revoke exactly one.
fn rules(permissions: &[sdk::IpPermission]) -> Rules {
    let mut rules = Rules::new();
    for permission in permissions {
        let traffic = Traffic::from_wire(
            permission.ip_protocol().unwrap_or_default(),
            permission.from_port(),
            permission.to_port(),
        );
        let mut add = |peer: Option<Peer>, description: Option<&str>| {
            if let Some(peer) = peer {
                let traffic = traffic.clone();
                rules.insert(Rule { traffic, peer }, text(description));
            }
        };
        for range in permission.ip_ranges() {
            add(cidr(range.cidr_ip()).map(Peer::Cidr), range.description());
        }
        for range in permission.ipv6_ranges() {
            add(cidr(range.cidr_ipv6()).map(Peer::Cidr), range.description());
        }
        for pair in permission.user_id_group_pairs() {
            let peer = pair.group_id().map(|id| Peer::Group(id.into()));
            add(peer, pair.description());
        }
        for list in permission.prefix_list_ids() {
            let peer = list.prefix_list_id().map(|id| Peer::PrefixList(id.into()));
            add(peer, list.description());
        }
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_lead_to_the_first_network_cards_interface() {
        let on_card = |card| {
            let attachment = sdk::InstanceNetworkInterfaceAttachment::builder()
                .device_index(0)
                .network_card_index(card);
            let interface = sdk::InstanceNetworkInterface::builder().attachment(attachment.build());
            interface
                .network_interface_id(format!("eni-{card}"))
                .build()
        };
        let found = sdk::Instance::builder()
            .network_interfaces(on_card(1))
            .network_interfaces(on_card(0));
        assert_eq!(instance(&found.build()).interface, Some("eni-0".into()));
    }
}
