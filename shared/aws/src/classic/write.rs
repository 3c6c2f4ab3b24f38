//! Changes Classic load balancers.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancing::{Client, types as sdk};
use elbow_core::base::tags::Tags;
use elbow_core::cloud::classic::{Attributes, Change, HealthCheck, Listener, Policy};
use elbow_core::cloud::target::InstanceIds;
use elbow_engine::world::{Created, Reply};

use crate::fault::send;
use crate::{Faulty, int, strings};

pub async fn change(client: &Client, name: &str, change: &Change) -> Reply<Created> {
    match change {
        Change::Create {
            scheme,
            subnets,
            groups,
            listeners: new_listeners,
            tags: new_tags,
        } => {
            // The default scheme is sent too, so that an IAM condition on it can match.
            let request = (client.create_load_balancer().load_balancer_name(name))
                .scheme(scheme.to_string())
                .set_subnets(strings(subnets))
                .set_security_groups(strings(groups))
                .set_listeners(listeners(new_listeners)?)
                .set_tags(tags(new_tags)?);
            Ok(Created {
                id: None,
                hostname: Box::pin(request.send()).await.or_fault()?.dns_name,
            })
        }
        Change::Delete => send!(client.delete_load_balancer().load_balancer_name(name)),
        Change::CreateListeners(new) => send!(
            client
                .create_load_balancer_listeners()
                .load_balancer_name(name)
                .set_listeners(listeners(new)?)
        ),
        Change::DeleteListeners(ports) => {
            let ports = ports.iter().map(|&port| port.into()).collect();
            send!(
                client
                    .delete_load_balancer_listeners()
                    .load_balancer_name(name)
                    .set_load_balancer_ports(Some(ports))
            )
        }
        Change::SetCertificate { port, certificate } => {
            let request = client
                .set_load_balancer_listener_ssl_certificate()
                .load_balancer_name(name);
            send!(
                request
                    .load_balancer_port((*port).into())
                    .ssl_certificate_id(certificate)
            )
        }
        Change::CreatePolicy(policy) => {
            let (kind, key, value) = match policy {
                Policy::ProxyProtocol => ("ProxyProtocolPolicyType", "ProxyProtocol", "true"),
                Policy::Negotiation(predefined) => (
                    "SSLNegotiationPolicyType",
                    "Reference-Security-Policy",
                    predefined.as_str(),
                ),
            };
            let attribute = sdk::PolicyAttribute::builder()
                .attribute_name(key)
                .attribute_value(value)
                .build();
            let request = client
                .create_load_balancer_policy()
                .load_balancer_name(name);
            send!(
                request
                    .policy_name(policy.name())
                    .policy_type_name(kind)
                    .policy_attributes(attribute)
            )
        }
        Change::SetListenerPolicies { port, policies } => {
            let request = client
                .set_load_balancer_policies_of_listener()
                .load_balancer_name(name);
            send!(
                request
                    .load_balancer_port((*port).into())
                    .set_policy_names(strings(policies))
            )
        }
        Change::SetBackendPolicies { port, policies } => {
            let request = client
                .set_load_balancer_policies_for_backend_server()
                .load_balancer_name(name);
            send!(
                request
                    .instance_port((*port).into())
                    .set_policy_names(strings(policies))
            )
        }
        Change::SetGroups(groups) => send!(
            client
                .apply_security_groups_to_load_balancer()
                .load_balancer_name(name)
                .set_security_groups(strings(groups))
        ),
        Change::SetHealthCheck(check) => {
            let request = client.configure_health_check().load_balancer_name(name);
            send!(request.health_check(health_check(check)?))
        }
        Change::SetAttributes(new) => send!(
            client
                .modify_load_balancer_attributes()
                .load_balancer_name(name)
                .load_balancer_attributes(attributes(new)?)
        ),
        Change::AttachSubnets(subnets) => send!(
            client
                .attach_load_balancer_to_subnets()
                .load_balancer_name(name)
                .set_subnets(strings(subnets))
        ),
        Change::DetachSubnets(subnets) => send!(
            client
                .detach_load_balancer_from_subnets()
                .load_balancer_name(name)
                .set_subnets(strings(subnets))
        ),
    }
}

pub async fn tag(client: &Client, name: &str, new: &Tags) -> Reply<Created> {
    let request = client.add_tags().load_balancer_names(name);
    send!(request.set_tags(tags(new)?))
}

pub async fn untag(client: &Client, name: &str, keys: &BTreeSet<String>) -> Reply<Created> {
    let keys = keys
        .iter()
        .map(|key| sdk::TagKeyOnly::builder().key(key).build());
    let request = client.remove_tags().load_balancer_names(name);
    send!(request.set_tags(Some(keys.collect())))
}

pub async fn register(client: &Client, name: &str, members: &InstanceIds) -> Reply<Created> {
    let request = client.register_instances_with_load_balancer();
    let instances = instances(members);
    send!(request.load_balancer_name(name).set_instances(instances))
}

pub async fn deregister(client: &Client, name: &str, members: &InstanceIds) -> Reply<Created> {
    let request = client.deregister_instances_from_load_balancer();
    let instances = instances(members);
    send!(request.load_balancer_name(name).set_instances(instances))
}

fn instances(members: &InstanceIds) -> Option<Vec<sdk::Instance>> {
    let instance = |id| sdk::Instance::builder().instance_id(id).build();
    Some(members.iter().map(instance).collect())
}

fn tags(tags: &Tags) -> Reply<Option<Vec<sdk::Tag>>> {
    tags.iter()
        .map(|(key, value)| sdk::Tag::builder().key(key).value(value))
        .map(|tag| tag.build().or_fault().map(Some))
        .collect()
}

fn listeners(listeners: &[Listener]) -> Reply<Option<Vec<sdk::Listener>>> {
    let listener = |listener: &Listener| {
        sdk::Listener::builder()
            .load_balancer_port(listener.port.into())
            .protocol(listener.protocol.as_str())
            .instance_port(listener.instance_port.into())
            .instance_protocol(listener.instance_protocol.as_str())
            .set_ssl_certificate_id(listener.certificate.clone())
    };
    listeners
        .iter()
        .map(|each| listener(each).build().or_fault().map(Some))
        .collect()
}

fn health_check(check: &HealthCheck) -> Reply<sdk::HealthCheck> {
    let timing = sdk::HealthCheck::builder()
        .target(&check.target)
        .interval(int(check.interval))
        .timeout(int(check.timeout));
    timing
        .healthy_threshold(int(check.healthy))
        .unhealthy_threshold(int(check.unhealthy))
        .build()
        .or_fault()
}

fn attributes(new: &Attributes) -> Reply<sdk::LoadBalancerAttributes> {
    let Attributes {
        cross_zone,
        idle_timeout,
        draining,
        access_log,
    } = new;
    let log = match access_log {
        Some(log) => sdk::AccessLog::builder()
            .enabled(true)
            .s3_bucket_name(&log.bucket)
            .s3_bucket_prefix(&log.prefix)
            .emit_interval(int(log.interval)),
        None => sdk::AccessLog::builder().enabled(false),
    };
    let timeout = draining.as_ref().map(|draining| int(draining.timeout));
    let cross_zone = sdk::CrossZoneLoadBalancing::builder().enabled(*cross_zone);
    let settings = sdk::ConnectionSettings::builder().idle_timeout(int(*idle_timeout));
    let draining = sdk::ConnectionDraining::builder().enabled(timeout.is_some());
    Ok(sdk::LoadBalancerAttributes::builder()
        .cross_zone_load_balancing(cross_zone.build())
        .connection_settings(settings.build().or_fault()?)
        .connection_draining(draining.set_timeout(timeout).build())
        .access_log(log.build())
        .build())
}
