//! Changes security groups and routes.

use std::collections::BTreeSet;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{
    self as sdk, AttributeBooleanValue, IpPermission, ResourceType, TagSpecification,
};
use elbow_core::base::ids::{GroupId, TableId};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::action::Hop;
use elbow_core::cloud::rules::{Direction, Peer, Rule, Rules};
use elbow_engine::world::{Created, Reply};
use ipnet::IpNet;

use crate::Faulty;
use crate::fault::send;

fn tags(tags: &Tags) -> Option<Vec<sdk::Tag>> {
    let tag = |(key, value): (&String, &String)| sdk::Tag::builder().key(key).value(value).build();
    Some(tags.iter().map(tag).collect())
}

/// One permission for each rule, so that a revocation matches that rule and no other.
fn permissions(rules: &Rules, described: bool) -> Option<Vec<IpPermission>> {
    let permission = |(Rule { traffic, peer }, description): (&Rule, &String)| {
        let (protocol, ports) = traffic.to_wire();
        let permission = IpPermission::builder()
            .ip_protocol(protocol)
            .set_from_port(ports.map(|(from, _)| from))
            .set_to_port(ports.map(|(_, to)| to));
        let description = Some(description.clone()).filter(|text| described && !text.is_empty());
        match peer {
            Peer::Cidr(IpNet::V4(net)) => permission.ip_ranges(
                sdk::IpRange::builder()
                    .cidr_ip(net.to_string())
                    .set_description(description)
                    .build(),
            ),
            Peer::Cidr(IpNet::V6(net)) => permission.ipv6_ranges(
                sdk::Ipv6Range::builder()
                    .cidr_ipv6(net.to_string())
                    .set_description(description)
                    .build(),
            ),
            Peer::Group(id) => permission.user_id_group_pairs(
                sdk::UserIdGroupPair::builder()
                    .group_id(id)
                    .set_description(description)
                    .build(),
            ),
            Peer::PrefixList(id) => permission.prefix_list_ids(
                sdk::PrefixListId::builder()
                    .prefix_list_id(id)
                    .set_description(description)
                    .build(),
            ),
        }
        .build()
    };
    Some(rules.iter().map(permission).collect())
}

pub async fn create_group(
    client: &Client,
    vpc: &str,
    name: &str,
    description: &str,
    new_tags: &Tags,
) -> Reply<Created> {
    let tagged = TagSpecification::builder()
        .resource_type(ResourceType::SecurityGroup)
        .set_tags(tags(new_tags))
        .build();
    let request = client
        .create_security_group()
        .vpc_id(vpc)
        .group_name(name)
        .description(description)
        .tag_specifications(tagged);
    Ok(Created {
        id: request.send().await.or_fault()?.group_id,
        hostname: None,
    })
}

pub async fn delete_group(client: &Client, group: &GroupId) -> Reply<Created> {
    send!(client.delete_security_group().group_id(group))
}

pub async fn authorize(
    client: &Client,
    group: &GroupId,
    direction: Direction,
    rules: &Rules,
) -> Reply<Created> {
    match direction {
        Direction::Ingress => send!(
            client
                .authorize_security_group_ingress()
                .group_id(group)
                .set_ip_permissions(permissions(rules, true))
        ),
        Direction::Egress => send!(
            client
                .authorize_security_group_egress()
                .group_id(group)
                .set_ip_permissions(permissions(rules, true))
        ),
    }
}

pub async fn revoke(
    client: &Client,
    group: &GroupId,
    direction: Direction,
    rules: &Rules,
) -> Reply<Created> {
    match direction {
        Direction::Ingress => send!(
            client
                .revoke_security_group_ingress()
                .group_id(group)
                .set_ip_permissions(permissions(rules, false))
        ),
        Direction::Egress => send!(
            client
                .revoke_security_group_egress()
                .group_id(group)
                .set_ip_permissions(permissions(rules, false))
        ),
    }
}

pub async fn relabel(client: &Client, group: &GroupId, rules: &Rules) -> Reply<Created> {
    send!(
        client
            .update_security_group_rule_descriptions_ingress()
            .group_id(group)
            .set_ip_permissions(permissions(rules, true))
    )
}

pub async fn tag(client: &Client, group: &GroupId, new_tags: &Tags) -> Reply<Created> {
    let request = client.create_tags().resources(group);
    send!(request.set_tags(tags(new_tags)))
}

pub async fn untag(client: &Client, group: &GroupId, keys: &BTreeSet<String>) -> Reply<Created> {
    let tag = |key: &String| sdk::Tag::builder().key(key).build();
    let tags = keys.iter().map(tag).collect();
    send!(client.delete_tags().resources(group).set_tags(Some(tags)))
}

pub async fn stop_checking_source(client: &Client, hop: &Hop) -> Reply<Created> {
    let off = AttributeBooleanValue::builder().value(false).build();
    match &hop.interface {
        Some(interface) => send!(
            client
                .modify_network_interface_attribute()
                .network_interface_id(interface)
                .source_dest_check(off)
        ),
        None => send!(
            client
                .modify_instance_attribute()
                .instance_id(&hop.instance)
                .source_dest_check(off)
        ),
    }
}

/// The three route calls have the same parameters, on unrelated types.
macro_rules! route {
    ($request:expr, $table:expr, $destination:expr $(, $hop:expr)?) => {{
        let request = match $destination {
            IpNet::V4(net) => $request.route_table_id($table).destination_cidr_block(net.to_string()),
            IpNet::V6(net) => $request.route_table_id($table).destination_ipv6_cidr_block(net.to_string()),
        };
        $(let request = match &$hop.interface {
            Some(interface) => request.network_interface_id(interface),
            None => request.instance_id(&$hop.instance),
        };)?
        send!(request)
    }};
}

pub async fn create_route(
    client: &Client,
    table: &TableId,
    destination: &IpNet,
    hop: &Hop,
) -> Reply<Created> {
    route!(client.create_route(), table, destination, hop)
}

pub async fn replace_route(
    client: &Client,
    table: &TableId,
    destination: &IpNet,
    hop: &Hop,
) -> Reply<Created> {
    route!(client.replace_route(), table, destination, hop)
}

pub async fn delete_route(client: &Client, table: &TableId, destination: &IpNet) -> Reply<Created> {
    route!(client.delete_route(), table, destination)
}
