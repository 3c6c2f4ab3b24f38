//! Classic load balancers.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::Port;
use elbow_core::cloud::classic::{Attributes, Change, HealthCheck, Listener, Observed};
use elbow_engine::world::{Created, Reply};

use super::{Account, check_name, check_tags, exists, fault, require};
use crate::{SECOND, VPC};

/// How long a deleted load balancer's interfaces keep its groups in use.
pub(super) const INTERFACES_LINGER: u64 = 25 * SECOND;

impl Account {
    pub(super) fn change_classic(&mut self, name: &str, change: &Change) -> Reply<Created> {
        let existing = self
            .classic
            .remove(name)
            .map(|found| Observed::clone(&found));
        let found = match (change, existing) {
            (Change::Delete, existing) => {
                self.linger(
                    existing.into_iter().flat_map(|found| found.groups),
                    INTERFACES_LINGER,
                );
                return Ok(Created::default());
            }
            (
                Change::Create {
                    scheme,
                    subnets,
                    groups,
                    listeners,
                    ..
                },
                Some(found),
            ) => {
                let same = (&found.scheme, &found.subnets, &found.groups)
                    == (scheme, subnets, groups)
                    && listeners
                        .iter()
                        .all(|listener| found.listeners.get(&listener.port) == Some(listener));
                require(same, "DuplicateLoadBalancerName")?;
                found
            }
            (
                Change::Create {
                    scheme,
                    subnets,
                    groups,
                    listeners,
                    tags,
                },
                None,
            ) => {
                check_name(name)?;
                check_tags(tags)?;
                self.check_room(subnets.iter())?;
                require(
                    self.classic.len() < self.limits.classic_balancers,
                    "TooManyLoadBalancers",
                )?;
                let first = listeners.first().ok_or_else(|| fault("ValidationError"))?;
                let target = format!("TCP:{}", first.instance_port);
                let mut found = Observed {
                    name: name.into(),
                    hostname: self.fresh(name) + ".elb.example",
                    vpc: VPC.into(),
                    scheme: *scheme,
                    subnets: subnets.clone(),
                    groups: groups.clone(),
                    health_check: HealthCheck {
                        target,
                        interval: 30,
                        timeout: 5,
                        healthy: 10,
                        unhealthy: 2,
                    },
                    tags: tags.clone(),
                    ..Observed::default()
                };
                add_listeners(&mut found, listeners)?;
                self.linger([format!("unseen {name}")], self.tags_unseen_for);
                found
            }
            (_, None) => return Err(fault("LoadBalancerNotFound")),
            (_, Some(mut found)) => self.modify_classic(&mut found, change).map(|()| found)?,
        };
        self.check_subnets(found.subnets.iter())?;
        self.check_groups(&found.groups)?;
        require(!found.groups.is_empty(), "ValidationError")?;
        require(
            found.listeners.len() <= self.limits.classic_listeners,
            "InvalidConfigurationRequest",
        )?;
        let hostname = matches!(change, Change::Create { .. }).then(|| found.hostname.clone());
        self.classic.insert(name.into(), found.into());
        Ok(Created { id: None, hostname })
    }

    fn modify_classic(&self, found: &mut Observed, change: &Change) -> Reply<()> {
        match change {
            Change::Create { .. } | Change::Delete => {}
            Change::CreateListeners(listeners) => add_listeners(found, listeners)?,
            // Backend policies stay.
            Change::DeleteListeners(ports) => {
                found.listeners.retain(|port, _| !ports.contains(port));
                found
                    .listener_policies
                    .retain(|port, _| !ports.contains(port));
            }
            Change::SetCertificate { port, certificate } => {
                exists(certificate, "CertificateNotFound")?;
                let listener = found
                    .listeners
                    .get_mut(port)
                    .ok_or_else(|| fault("ListenerNotFound"))?;
                require(
                    listener.certificate.replace(certificate.clone()).is_some(),
                    "UnsupportedProtocol",
                )?;
            }
            Change::CreatePolicy(policy) => {
                exists(&policy.name(), "InvalidConfigurationRequest")?;
                require(found.policies.insert(policy.name()), "DuplicatePolicyName")?;
            }
            Change::SetListenerPolicies { port, policies } => {
                let listener = found
                    .listeners
                    .get(port)
                    .ok_or_else(|| fault("ListenerNotFound"))?;
                let negotiation = policies.difference(&found.stickiness_policies).count();
                let most = usize::from(listener.protocol.is_encrypted());
                require(negotiation <= most, "InvalidConfigurationRequest")?;
                attach(
                    &found.policies,
                    &mut found.listener_policies,
                    *port,
                    policies,
                )?;
            }
            Change::SetBackendPolicies { port, policies } => attach(
                &found.policies,
                &mut found.backend_policies,
                *port,
                policies,
            )?,
            Change::SetGroups(groups) => found.groups.clone_from(groups),
            Change::SetHealthCheck(
                check @ HealthCheck {
                    interval,
                    timeout,
                    healthy,
                    unhealthy,
                    ..
                },
            ) => {
                let times = (5..=300).contains(interval)
                    && (2..=60).contains(timeout)
                    && timeout < interval;
                let counts = (2..=10).contains(healthy) && (2..=10).contains(unhealthy);
                let path = check.target.starts_with("HTTP") == check.target.contains('/');
                require(times && counts && path, "ValidationError")?;
                found.health_check = check.clone();
            }
            Change::SetAttributes(
                attributes @ Attributes {
                    idle_timeout,
                    access_log,
                    ..
                },
            ) => {
                require((1..=4000).contains(idle_timeout), "ValidationError")?;
                require(attributes.drain_seconds() <= 3600, "ValidationError")?;
                if let Some(log) = access_log {
                    require([5, 60].contains(&log.interval), "ValidationError")?;
                    exists(&log.bucket, "InvalidConfigurationRequest")?;
                }
                found.attributes = attributes.clone();
            }
            Change::AttachSubnets(subnets) => {
                self.check_room(subnets.iter())?;
                found.subnets.retain(|id| !subnets.contains(id));
                found.subnets.extend(subnets.iter().cloned());
            }
            Change::DetachSubnets(subnets) => found.subnets.retain(|id| !subnets.contains(id)),
        }
        Ok(())
    }
}

fn add_listeners(found: &mut Observed, listeners: &[Listener]) -> Reply<()> {
    for new in listeners {
        require(
            new.protocol.is_http() == new.instance_protocol.is_http(),
            "ValidationError",
        )?;
        require(
            new.protocol.is_encrypted() == new.certificate.is_some(),
            "ValidationError",
        )?;
        exists(
            new.certificate.as_deref().unwrap_or_default(),
            "CertificateNotFound",
        )?;
        require(
            found.listeners.get(&new.port).is_none_or(|old| old == new),
            "DuplicateListener",
        )?;
        let clashes = |old: &Listener| {
            old.instance_port == new.instance_port
                && old.instance_protocol.is_encrypted() != new.instance_protocol.is_encrypted()
        };
        require(
            !found.listeners.values().any(clashes),
            "InvalidConfigurationRequest",
        )?;
        found.listeners.insert(new.port, new.clone());
    }
    Ok(())
}

/// Replaces the whole list.
fn attach(
    defined: &BTreeSet<String>,
    attached: &mut BTreeMap<Port, BTreeSet<String>>,
    port: Port,
    policies: &BTreeSet<String>,
) -> Reply<()> {
    attached.insert(port, policies.clone());
    attached.retain(|_, policies| !policies.is_empty());
    require(policies.is_subset(defined), "PolicyNotFound")
}
