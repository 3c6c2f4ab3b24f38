//! Changes network load balancers, their listeners and their target groups.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use aws_sdk_elasticloadbalancingv2::operation::create_target_group::builders::CreateTargetGroupFluentBuilder;
use aws_sdk_elasticloadbalancingv2::types::{
    ActionTypeEnum, IpAddressType, LoadBalancerTypeEnum, TargetGroupIpAddressTypeEnum,
};
use aws_sdk_elasticloadbalancingv2::{Client, types as sdk};
use elbow_core::base::Port;
use elbow_core::base::ids::{Arn, SubnetId};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::action::PodTargets;
use elbow_core::cloud::elb::Address;
use elbow_core::cloud::network::{Change, HealthCheck, Protocol, TargetKind};
use elbow_core::cloud::target::InstanceIds;
use elbow_engine::world::{Created, Reply};

use crate::fault::send;
use crate::{Faulty, int, strings};

/// Creating and modifying take the same parameters, on unrelated types.
macro_rules! with_health_check {
    ($request:expr, $check:expr) => {
        $request
            .health_check_protocol($check.probe.protocol().into())
            .health_check_port(
                $check
                    .port
                    .map_or_else(|| "traffic-port".into(), |port| port.to_string()),
            )
            .set_health_check_path($check.probe.path().map(Into::into))
            .set_health_check_interval_seconds($check.interval.map(int))
            .set_health_check_timeout_seconds($check.timeout.map(int))
            .healthy_threshold_count(int($check.healthy))
            .unhealthy_threshold_count(int($check.unhealthy))
            .set_matcher(
                $check
                    .success_codes
                    .as_ref()
                    .map(|codes| sdk::Matcher::builder().http_code(codes).build()),
            )
    };
}

pub(crate) use with_health_check;

macro_rules! with_path {
    ($request:expr, $port:expr, $front:expr, $target_group:expr) => {
        $request
            .port((*$port).into())
            .protocol($front.protocol.as_str().into())
            .set_certificates(
                $front
                    .certificate
                    .as_ref()
                    .and_then(|only| certificates([only])),
            )
            .set_ssl_policy($front.policy.clone())
            .set_alpn_policy($front.alpn.clone().map(|policy| vec![policy]))
            .default_actions(
                sdk::Action::builder()
                    .r#type(ActionTypeEnum::Forward)
                    .target_group_arn($target_group)
                    .build(),
            )
    };
}

pub async fn change(client: &Client, vpc: &str, change: &Change) -> Reply<Created> {
    match change {
        Change::Create {
            name,
            scheme,
            addressing,
            groups,
            tags: new_tags,
        } => {
            let request = (client.create_load_balancer().name(name))
                .r#type(LoadBalancerTypeEnum::Network)
                .scheme(scheme.as_str().into())
                .ip_address_type(address_type(addressing.dual_stack))
                .set_enable_prefix_for_ipv6_source_nat(addressing.source_nat.then(|| switch(true)))
                .set_subnet_mappings(mappings(&addressing.subnets))
                .set_security_groups(strings(groups).filter(|groups| !groups.is_empty()))
                .set_tags(tags(new_tags));
            let reply = Box::pin(request.send()).await.or_fault()?;
            let made = reply.load_balancers.into_iter().flatten().next();
            Ok(made
                .map(|made| Created {
                    id: made.load_balancer_arn,
                    hostname: made.dns_name,
                })
                .unwrap_or_default())
        }
        Change::Delete(arn) => send!(client.delete_load_balancer().load_balancer_arn(arn)),
        Change::SetSubnets(arn, addressing) => {
            let request = client
                .set_subnets()
                .load_balancer_arn(arn)
                .ip_address_type(address_type(addressing.dual_stack))
                .enable_prefix_for_ipv6_source_nat(switch(addressing.source_nat));
            send!(request.set_subnet_mappings(mappings(&addressing.subnets)))
        }
        Change::SetGroups {
            balancer,
            groups,
            exempts_private_link,
        } => {
            let request = client
                .set_security_groups()
                .load_balancer_arn(balancer)
                .enforce_security_group_inbound_rules_on_private_link_traffic(switch(
                    !exempts_private_link,
                ));
            send!(request.set_security_groups(strings(groups)))
        }
        Change::SetCapacity(arn, 0) => {
            let request = client.modify_capacity_reservation().load_balancer_arn(arn);
            send!(request.reset_capacity_reservation(true))
        }
        Change::SetCapacity(arn, units) => {
            let capacity = sdk::MinimumLoadBalancerCapacity::builder().capacity_units(int(*units));
            let request = client.modify_capacity_reservation().load_balancer_arn(arn);
            send!(request.minimum_load_balancer_capacity(capacity.build()))
        }
        Change::SetDualStack(arn, on) => {
            let request = client.set_ip_address_type().load_balancer_arn(arn);
            send!(request.ip_address_type(address_type(*on)))
        }
        Change::SetAttributes(arn, attributes) => {
            let attributes = attributes.iter().map(|(key, value)| {
                sdk::LoadBalancerAttribute::builder()
                    .key(key)
                    .value(value)
                    .build()
            });
            send!(
                client
                    .modify_load_balancer_attributes()
                    .load_balancer_arn(arn)
                    .set_attributes(Some(attributes.collect()))
            )
        }
        Change::CreateTargetGroup {
            name,
            kind,
            protocol,
            port,
            health_check,
            tags: new_tags,
        } => {
            create_target_group(
                new_target_group(client, vpc, name, (*kind, *protocol, *port), health_check)
                    .set_tags(tags(new_tags)),
            )
            .await
        }
        Change::SetHealthCheck(arn, check) => {
            let request = client.modify_target_group().target_group_arn(arn);
            send!(with_health_check!(request, check))
        }
        Change::SetTargetGroupAttributes(arn, attributes) => {
            let attributes = attributes.iter().map(|(key, value)| {
                sdk::TargetGroupAttribute::builder()
                    .key(key)
                    .value(value)
                    .build()
            });
            send!(
                client
                    .modify_target_group_attributes()
                    .target_group_arn(arn)
                    .set_attributes(Some(attributes.collect()))
            )
        }
        Change::DeleteTargetGroup(arn) => send!(client.delete_target_group().target_group_arn(arn)),
        Change::CreateListener {
            balancer,
            port,
            front,
            target_group,
            tags: new_tags,
        } => {
            let request = client.create_listener().load_balancer_arn(balancer);
            let request = with_path!(request, port, front, target_group).set_tags(tags(new_tags));
            let reply = Box::pin(request.send()).await.or_fault()?;
            let made = reply.listeners.into_iter().flatten().next();
            Ok(Created {
                id: made.and_then(|made| made.listener_arn),
                hostname: None,
            })
        }
        Change::ModifyListener {
            listener,
            port,
            front,
            target_group,
        } => {
            let request = client.modify_listener().listener_arn(listener);
            send!(with_path!(request, port, front, target_group))
        }
        Change::SetListenerAttributes {
            listener,
            attributes,
            ..
        } => {
            let attributes = attributes.iter().map(|(key, value)| {
                sdk::ListenerAttribute::builder()
                    .key(key)
                    .value(value)
                    .build()
            });
            let request = client.modify_listener_attributes().listener_arn(listener);
            send!(request.set_attributes(Some(attributes.collect())))
        }
        Change::DeleteListener { listener, .. } => {
            send!(client.delete_listener().listener_arn(listener))
        }
        Change::AddCertificates {
            listener,
            certificates: arns,
            ..
        } => {
            let request = client.add_listener_certificates().listener_arn(listener);
            send!(request.set_certificates(certificates(arns)))
        }
        Change::RemoveCertificates {
            listener,
            certificates: arns,
            ..
        } => {
            let request = client.remove_listener_certificates().listener_arn(listener);
            send!(request.set_certificates(certificates(arns)))
        }
    }
}

pub async fn tag(client: &Client, arn: &Arn, new: &Tags) -> Reply<Created> {
    send!(client.add_tags().resource_arns(arn).set_tags(tags(new)))
}

pub async fn untag(client: &Client, arn: &Arn, keys: &BTreeSet<String>) -> Reply<Created> {
    let request = client.remove_tags().resource_arns(arn);
    send!(request.set_tag_keys(strings(keys)))
}

pub async fn register(
    client: &Client,
    (group, port): (&Arn, Option<Port>),
    members: &InstanceIds,
) -> Reply<Created> {
    let request = client.register_targets().target_group_arn(group);
    send!(request.set_targets(targets(members, port)))
}

pub async fn deregister(
    client: &Client,
    (group, port): (&Arn, Option<Port>),
    members: &InstanceIds,
) -> Reply<Created> {
    let request = client.deregister_targets().target_group_arn(group);
    send!(request.set_targets(targets(members, port)))
}

pub async fn register_pods(client: &Client, targets: &PodTargets) -> Reply<Created> {
    let request = client.register_targets().target_group_arn(&targets.group);
    send!(request.set_targets(pods(targets)))
}

pub async fn deregister_pods(client: &Client, targets: &PodTargets) -> Reply<Created> {
    let request = client.deregister_targets().target_group_arn(&targets.group);
    send!(request.set_targets(pods(targets)))
}

fn pods(targets: &PodTargets) -> Option<Vec<sdk::TargetDescription>> {
    let target = |(pod, zone): (&SocketAddr, &Option<String>)| {
        sdk::TargetDescription::builder()
            .id(pod.ip().to_string())
            .port(pod.port().into())
            .set_availability_zone(zone.clone())
            .build()
    };
    Some(targets.pods.iter().map(target).collect())
}

/// Without a port, they get the group's own.
fn targets(members: &InstanceIds, port: Option<Port>) -> Option<Vec<sdk::TargetDescription>> {
    let target = |id| {
        sdk::TargetDescription::builder()
            .id(id)
            .set_port(port.map(Into::into))
            .build()
    };
    Some(members.iter().map(target).collect())
}

pub fn tags(tags: &Tags) -> Option<Vec<sdk::Tag>> {
    let tag = |(key, value): (&String, &String)| sdk::Tag::builder().key(key).value(value).build();
    Some(tags.iter().map(tag).collect())
}

pub fn certificates<'a>(
    arns: impl IntoIterator<Item = &'a String>,
) -> Option<Vec<sdk::Certificate>> {
    let certificate = |arn: &String| sdk::Certificate::builder().certificate_arn(arn).build();
    Some(arns.into_iter().map(certificate).collect())
}

fn switch<T: From<&'static str>>(is_on: bool) -> T {
    if is_on { "on" } else { "off" }.into()
}

fn address_type(dual_stack: bool) -> IpAddressType {
    if dual_stack {
        IpAddressType::Dualstack
    } else {
        IpAddressType::Ipv4
    }
}

fn mappings(subnets: &BTreeMap<SubnetId, Address>) -> Option<Vec<sdk::SubnetMapping>> {
    let mapping = |(id, address): (&SubnetId, &Address)| {
        let mapping = sdk::SubnetMapping::builder()
            .subnet_id(id)
            .set_allocation_id(address.allocation.clone())
            .set_ipv6_address(address.ipv6.map(|address| address.to_string()))
            .set_source_nat_ipv6_prefix(address.source_nat_prefix.map(|prefix| prefix.to_string()));
        mapping
            .set_private_ipv4_address(address.private.map(|address| address.to_string()))
            .build()
    };
    Some(subnets.iter().map(mapping).collect())
}

pub(crate) fn new_target_group(
    client: &Client,
    vpc: &str,
    name: &str,
    (kind, protocol, port): (TargetKind, Protocol, Port),
    check: &HealthCheck,
) -> CreateTargetGroupFluentBuilder {
    let request = client
        .create_target_group()
        .name(name)
        .vpc_id(vpc)
        .target_type(kind.target_type().into())
        .set_ip_address_type(kind.is_v6.then_some(TargetGroupIpAddressTypeEnum::Ipv6))
        .protocol(protocol.as_str().into())
        .port(port.into());
    with_health_check!(request, check)
}

pub(crate) async fn create_target_group(request: CreateTargetGroupFluentBuilder) -> Reply<Created> {
    let reply = Box::pin(request.send()).await.or_fault()?;
    let id = reply
        .target_groups
        .into_iter()
        .flatten()
        .find_map(|made| made.target_group_arn);
    Ok(Created { id, hostname: None })
}
