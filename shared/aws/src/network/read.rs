//! Describes network load balancers, and drops the values that AWS retains but does not use, so
//! that equal means "no write".

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_elasticloadbalancingv2::types::{
    IpAddressType, LoadBalancerSchemeEnum, LoadBalancerStateEnum, LoadBalancerTypeEnum,
    TargetHealthStateEnum,
};
use aws_sdk_elasticloadbalancingv2::{Client, types as sdk};
use elbow_core::base::Port;
use elbow_core::base::ids::Arn;
use elbow_core::base::ids::InstanceId;
use elbow_core::base::tags::Tags;
use elbow_core::cloud::elb::{Address, Scheme};
use elbow_core::cloud::http::Version;
use elbow_core::cloud::network::{
    Addressing, Attributes, Front, HealthCheck, Observed, ObservedListener, Probe, Protocol,
    TargetGroup, TargetKind,
};
use elbow_core::cloud::target::{Health, PoolHealth, Target};
use elbow_engine::world::{Page, Reply, Token};

use crate::{Faulty, ids, number, strings, text};

/// The most that ELB allows. It is also far more than a listener's certificates.
pub const PAGE: i32 = 400;

pub fn protocol(found: Option<&sdk::ProtocolEnum>) -> Protocol {
    Protocol::parse(found.map_or("", sdk::ProtocolEnum::as_str))
}

pub async fn balancers(client: &Client, token: Token) -> Page<Observed> {
    let request = client.describe_load_balancers().page_size(PAGE);
    let page = request.set_marker(token).send().await.or_fault()?;
    let network = page
        .load_balancers()
        .iter()
        .filter(|found| found.r#type() == Some(&LoadBalancerTypeEnum::Network));
    Ok((network.map(balancer).collect(), page.next_marker))
}

fn balancer(found: &sdk::LoadBalancer) -> Observed {
    let internal = found.scheme() == Some(&LoadBalancerSchemeEnum::Internal);
    let subnet = |zone: &sdk::AvailabilityZone| {
        let addresses = zone.load_balancer_addresses();
        let address = Address {
            allocation: addresses
                .iter()
                .find_map(|address| Some(address.allocation_id()?.into())),
            private: addresses
                .iter()
                .filter(|_| internal)
                .find_map(|address| address.private_ipv4_address()?.parse().ok()),
            ipv6: addresses
                .iter()
                .find_map(|address| address.ipv6_address()?.parse().ok()),
            source_nat_prefix: zone
                .source_nat_ipv6_prefixes()
                .iter()
                .find_map(|prefix| prefix.parse().ok()),
        };
        Some((zone.subnet_id()?.into(), address))
    };
    let state = found.state().and_then(sdk::LoadBalancerState::code);
    Observed {
        arn: found.load_balancer_arn().unwrap_or_default().into(),
        name: text(found.load_balancer_name()),
        hostname: text(found.dns_name()),
        vpc: text(found.vpc_id()),
        scheme: if internal {
            Scheme::Internal
        } else {
            Scheme::InternetFacing
        },
        state: text(state.map(LoadBalancerStateEnum::as_str)),
        failure: found
            .state()
            .filter(|state| state.code() == Some(&LoadBalancerStateEnum::Failed))
            .map(|state| text(state.reason())),
        addressing: Addressing {
            subnets: found
                .availability_zones()
                .iter()
                .filter_map(subnet)
                .collect(),
            dual_stack: found
                .ip_address_type()
                .is_some_and(|kind| *kind != IpAddressType::Ipv4),
            source_nat: found.enable_prefix_for_ipv6_source_nat()
                == Some(&sdk::EnablePrefixForIpv6SourceNatEnum::On),
        },
        groups: ids(found.security_groups()),
        exempts_private_link: found.enforce_security_group_inbound_rules_on_private_link_traffic()
            == Some("off"),
        ..Observed::default()
    }
}

pub async fn tags(client: &Client, arns: &[Arn]) -> Reply<BTreeMap<Arn, Tags>> {
    let request = client.describe_tags().set_resource_arns(strings(arns));
    let reply = request.send().await.or_fault()?;
    let tags = |found: &sdk::TagDescription| {
        let pair = |tag: &sdk::Tag| (text(tag.key()), text(tag.value()));
        found.tags().iter().map(pair).collect()
    };
    Ok(reply
        .tag_descriptions()
        .iter()
        .filter_map(|found| Some((found.resource_arn()?.into(), tags(found))))
        .collect())
}

pub async fn attributes(client: &Client, balancer: &Arn) -> Reply<Attributes> {
    let request = client.describe_load_balancer_attributes();
    let reply = request
        .load_balancer_arn(balancer)
        .send()
        .await
        .or_fault()?;
    Ok(reply
        .attributes()
        .iter()
        .map(|attribute| (text(attribute.key()), text(attribute.value())))
        .collect())
}

pub async fn capacity(client: &Client, balancer: &Arn) -> Reply<u32> {
    let request = client
        .describe_capacity_reservation()
        .load_balancer_arn(balancer);
    let reserved = request
        .send()
        .await
        .or_fault()?
        .minimum_load_balancer_capacity;
    Ok(number(
        reserved.and_then(|reserved| reserved.capacity_units),
    ))
}

pub async fn listeners(client: &Client, balancer: &Arn, token: Token) -> Page<ObservedListener> {
    let request = client.describe_listeners().load_balancer_arn(balancer);
    let page = request.set_marker(token).send().await.or_fault()?;
    let listeners = page.listeners().iter().map(listener).collect();
    Ok((listeners, page.next_marker))
}

fn listener(found: &sdk::Listener) -> ObservedListener {
    let front = match protocol(found.protocol()) {
        Protocol::Tls => Front {
            protocol: Protocol::Tls,
            certificate: found
                .certificates()
                .iter()
                .find_map(|certificate| Some(certificate.certificate_arn()?.into())),
            policy: found.ssl_policy().map(Into::into),
            alpn: found
                .alpn_policy()
                .first()
                .filter(|&policy| policy != "None")
                .cloned(),
        },
        protocol => Front {
            protocol,
            ..Front::default()
        },
    };
    let forwards_to = |action: &sdk::Action| match action
        .forward_config()
        .map(sdk::ForwardActionConfig::target_groups)
    {
        Some([only]) => only
            .target_group_arn()
            .or(action.target_group_arn())
            .map(Into::into),
        Some([_, _, ..]) => None,
        _ => action.target_group_arn().map(Into::into),
    };
    ObservedListener {
        arn: found.listener_arn().unwrap_or_default().into(),
        port: number(found.port()),
        front,
        target_group: found.default_actions().iter().find_map(forwards_to),
        ..ObservedListener::default()
    }
}

pub async fn listener_attributes(client: &Client, listener: &Arn) -> Reply<Attributes> {
    let request = client.describe_listener_attributes().listener_arn(listener);
    let reply = request.send().await.or_fault()?;
    Ok(reply
        .attributes()
        .iter()
        .map(|attribute| (text(attribute.key()), text(attribute.value())))
        .collect())
}

pub async fn certificates(client: &Client, listener: &Arn) -> Reply<BTreeSet<String>> {
    let request = client
        .describe_listener_certificates()
        .listener_arn(listener);
    let reply = request.page_size(PAGE).send().await.or_fault()?;
    let extra = reply
        .certificates()
        .iter()
        .filter(|certificate| certificate.is_default() != Some(true));
    Ok(extra
        .map(|certificate| text(certificate.certificate_arn()))
        .collect())
}

pub async fn target_groups(client: &Client, token: Token) -> Page<TargetGroup> {
    let request = client.describe_target_groups().page_size(PAGE);
    let page = request.set_marker(token).send().await.or_fault()?;
    let groups = page.target_groups().iter().map(target_group).collect();
    Ok((groups, page.next_marker))
}

fn target_group(found: &sdk::TargetGroup) -> TargetGroup {
    let path = || found.health_check_path().unwrap_or("/").into();
    let probe = match found.health_check_protocol() {
        Some(sdk::ProtocolEnum::Http) => Probe::Http(path()),
        Some(sdk::ProtocolEnum::Https) => Probe::Https(path()),
        _ => Probe::Tcp,
    };
    TargetGroup {
        arn: found.target_group_arn().unwrap_or_default().into(),
        name: text(found.target_group_name()),
        vpc: text(found.vpc_id()),
        kind: TargetKind {
            is_ip: found.target_type() == Some(&sdk::TargetTypeEnum::Ip),
            is_v6: found.ip_address_type() == Some(&sdk::TargetGroupIpAddressTypeEnum::Ipv6),
        },
        other_type: found
            .target_type()
            .map(sdk::TargetTypeEnum::as_str)
            .filter(|kind| !["ip", "instance"].contains(kind))
            .map(Into::into),
        version: match found.protocol_version() {
            Some("GRPC") => Version::Grpc,
            Some("HTTP2") => Version::Http2,
            _ => Version::Http1,
        },
        protocol: protocol(found.protocol()),
        port: number(found.port()),
        health_check: HealthCheck {
            port: found.health_check_port().and_then(|port| port.parse().ok()),
            interval: found.health_check_interval_seconds().map(number),
            timeout: found.health_check_timeout_seconds().map(number),
            healthy: number(found.healthy_threshold_count()),
            unhealthy: number(found.unhealthy_threshold_count()),
            success_codes: found
                .matcher()
                .and_then(|codes| codes.grpc_code().or(codes.http_code()))
                .filter(|_| probe != Probe::Tcp)
                .map(Into::into),
            probe,
        },
        balancers: ids(found.load_balancer_arns()),
        ..TargetGroup::default()
    }
}

pub async fn target_group_attributes(client: &Client, group: &Arn) -> Reply<Attributes> {
    let request = client.describe_target_group_attributes();
    let reply = request.target_group_arn(group).send().await.or_fault()?;
    Ok(reply
        .attributes()
        .iter()
        .map(|attribute| (text(attribute.key()), text(attribute.value())))
        .collect())
}

pub async fn health(
    client: &Client,
    group: &Arn,
    instance: fn(InstanceId, Port) -> Target,
) -> Reply<PoolHealth> {
    let request = client.describe_target_health().target_group_arn(group);
    let reply = request.send().await.or_fault()?;
    let entry = |entry: &sdk::TargetHealthDescription| {
        let (id, port) = (entry.target()?.id()?, number(entry.target()?.port()));
        let zone = entry.target()?.availability_zone().map(Into::into);
        let target = id.parse().map_or_else(
            |_| instance(id.into(), port),
            |address| Target::Ip {
                address,
                port,
                zone,
            },
        );
        let health = entry.target_health().map_or(Health::Unknown, target_health);
        Some((target, health))
    };
    let found = reply.target_health_descriptions();
    let mut entries: Vec<_> = found.iter().filter_map(entry).collect();
    // An instance can be there on several ports. One that it has left must not hide the others.
    entries.sort_by_key(|(_, health)| *health != Health::Draining);
    Ok(entries.into_iter().collect())
}

fn target_health(found: &sdk::TargetHealth) -> Health {
    use TargetHealthStateEnum::{Draining, Healthy, Initial, Unhealthy, UnhealthyDraining, Unused};
    match found.state() {
        Some(Initial) => Health::Initial,
        Some(Healthy) => Health::Healthy,
        Some(Draining) => Health::Draining,
        // Such a target is still registered, unless the reason says otherwise.
        Some(UnhealthyDraining)
            if found.reason() == Some(&sdk::TargetHealthReasonEnum::DeregistrationInProgress) =>
        {
            Health::Draining
        }
        Some(Unhealthy | UnhealthyDraining | Unused) => Health::Unhealthy {
            code: text(found.reason().map(sdk::TargetHealthReasonEnum::as_str)),
            description: text(found.description()),
        },
        _ => Health::Unknown,
    }
}
