//! Describes Classic load balancers, and absorbs AWS's letter case and retained values, so that
//! equal means "no write".

use std::collections::BTreeMap;

use aws_sdk_elasticloadbalancing::{Client, types as sdk};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::classic::{
    AccessLog, Attributes, Draining, HealthCheck, Listener, Observed, Protocol,
};
use elbow_core::cloud::elb::Scheme;
use elbow_core::cloud::target::{Health, PoolHealth, Target};
use elbow_engine::world::{Page, Reply, Token};

use crate::{Faulty, ids, number, strings, text};

const LARGEST_PAGE: usize = 400;

pub async fn named(client: &Client, names: &[String]) -> Reply<Vec<Observed>> {
    let request = client
        .describe_load_balancers()
        .set_load_balancer_names(Some(names.into()));
    let reply = request.send().await.or_fault()?;
    let found = reply.load_balancer_descriptions();
    Ok(found.iter().map(balancer).collect())
}

pub async fn balancers(client: &Client, size: usize, token: Token) -> Page<Observed> {
    let size = size.min(LARGEST_PAGE).try_into().ok();
    let request = client.describe_load_balancers().set_page_size(size);
    let page = request.set_marker(token).send().await.or_fault()?;
    let balancers = page.load_balancer_descriptions().iter().map(balancer);
    Ok((balancers.collect(), page.next_marker))
}

fn balancer(found: &sdk::LoadBalancerDescription) -> Observed {
    let listeners = || {
        found
            .listener_descriptions()
            .iter()
            .filter_map(|entry| Some((listener(entry.listener()?), entry.policy_names())))
    };
    let policies = || found.policies().into_iter();
    let by_app = policies()
        .flat_map(sdk::Policies::app_cookie_stickiness_policies)
        .map(|policy| text(policy.policy_name()));
    let by_balancer = policies()
        .flat_map(sdk::Policies::lb_cookie_stickiness_policies)
        .map(|policy| text(policy.policy_name()));
    let stickiness: Vec<_> = by_app.chain(by_balancer).collect();
    let backends = found.backend_server_descriptions().iter();
    Observed {
        name: text(found.load_balancer_name()),
        hostname: text(found.dns_name()),
        vpc: text(found.vpc_id()),
        scheme: if found.scheme() == Some("internal") {
            Scheme::Internal
        } else {
            Scheme::InternetFacing
        },
        subnets: ids(found.subnets()),
        groups: ids(found.security_groups()),
        listeners: listeners()
            .map(|(listener, _)| (listener.port, listener))
            .collect(),
        listener_policies: listeners()
            .map(|(listener, policies)| (listener.port, policies.iter().cloned().collect()))
            .collect(),
        backend_policies: backends
            .map(|backend| {
                let names = backend.policy_names().iter().cloned().collect();
                (number(backend.instance_port()), names)
            })
            .collect(),
        policies: policies()
            .flat_map(sdk::Policies::other_policies)
            .chain(&stickiness)
            .cloned()
            .collect(),
        stickiness_policies: stickiness.into_iter().collect(),
        health_check: found.health_check().map(health_check).unwrap_or_default(),
        members: found
            .instances()
            .iter()
            .filter_map(|instance| Some(instance.instance_id()?.into()))
            .collect(),
        ..Observed::default()
    }
}

fn listener(found: &sdk::Listener) -> Listener {
    let protocol = Protocol::parse(found.protocol()).unwrap_or(Protocol::Tcp);
    let plain = if protocol.is_http() {
        Protocol::Http
    } else {
        Protocol::Tcp
    };
    Listener {
        port: number(found.load_balancer_port()),
        protocol,
        instance_port: number(found.instance_port()),
        instance_protocol: found
            .instance_protocol()
            .and_then(Protocol::parse)
            .unwrap_or(plain),
        certificate: found
            .ssl_certificate_id()
            .filter(|_| protocol.is_encrypted())
            .map(Into::into),
    }
}

fn health_check(found: &sdk::HealthCheck) -> HealthCheck {
    let (protocol, rest) = found.target().split_once(':').unwrap_or_default();
    HealthCheck {
        target: format!("{}:{rest}", protocol.to_ascii_uppercase()),
        interval: number(found.interval()),
        timeout: number(found.timeout()),
        healthy: number(found.healthy_threshold()),
        unhealthy: number(found.unhealthy_threshold()),
    }
}

pub async fn tags(client: &Client, names: &[String]) -> Reply<BTreeMap<String, Tags>> {
    let request = client
        .describe_tags()
        .set_load_balancer_names(strings(names));
    let reply = request.send().await.or_fault()?;
    let tags = |found: &sdk::TagDescription| {
        let pair = |tag: &sdk::Tag| (tag.key().into(), text(tag.value()));
        found.tags().iter().map(pair).collect()
    };
    Ok(reply
        .tag_descriptions()
        .iter()
        .map(|found| (text(found.load_balancer_name()), tags(found)))
        .collect())
}

pub async fn health(client: &Client, name: &str) -> Reply<PoolHealth> {
    let request = client.describe_instance_health().load_balancer_name(name);
    let reply = request.send().await.or_fault()?;
    let entry = |found: &sdk::InstanceState| {
        let target = Target::Instance(found.instance_id()?.into());
        Some((target, instance_health(found)))
    };
    Ok(reply.instance_states().iter().filter_map(entry).collect())
}

/// A Classic load balancer has no state for a target that is coming or going, only words.
fn instance_health(found: &sdk::InstanceState) -> Health {
    let description = text(found.description());
    match found.state() {
        _ if description.contains("deregistration") => Health::Draining,
        Some("InService") => Health::Healthy,
        _ if description.contains("registration is still in progress") => Health::Initial,
        Some("OutOfService") => Health::Unhealthy {
            code: text(found.reason_code()),
            description,
        },
        _ => Health::Unknown,
    }
}

pub async fn attributes(client: &Client, name: &str) -> Reply<Attributes> {
    let request = client.describe_load_balancer_attributes();
    let reply = request.load_balancer_name(name).send().await.or_fault()?;
    let Some(found) = reply.load_balancer_attributes() else {
        return Ok(Attributes::default());
    };
    let draining = |draining: &sdk::ConnectionDraining| Draining {
        timeout: draining
            .timeout()
            .map_or(Attributes::DRAINING_TIMEOUT, number),
    };
    let access_log = |log: &sdk::AccessLog| AccessLog {
        bucket: text(log.s3_bucket_name()),
        prefix: text(log.s3_bucket_prefix()),
        interval: log.emit_interval().map_or(Attributes::LOG_INTERVAL, number),
    };
    Ok(Attributes {
        cross_zone: found
            .cross_zone_load_balancing()
            .is_some_and(sdk::CrossZoneLoadBalancing::enabled),
        idle_timeout: found
            .connection_settings()
            .map_or(Attributes::default().idle_timeout, |settings| {
                number(settings.idle_timeout())
            }),
        draining: found
            .connection_draining()
            .filter(|draining| draining.enabled())
            .map(draining),
        access_log: found
            .access_log()
            .filter(|log| log.enabled())
            .map(access_log),
    })
}
