//! Network load balancers and their listeners.

use std::rc::Rc;

use elbow_core::base::Millis;
use elbow_core::base::ids::Arn;

use elbow_core::cloud::network::{
    Attributes, CROSS_ZONE, Change, Front, IDLE_TIMEOUT, LOG_BUCKET, LOG_ENABLED, LOG_PREFIX,
    Observed, ObservedListener, Protocol,
};
use elbow_engine::world::{Created, Reply};

use super::classic::INTERFACES_LINGER;
use super::{Account, check_name, check_tags, edit, exists, fault, find, require};
use crate::VPC;

pub(super) const ARN: &str = "arn:aws:elasticloadbalancing:us-east-1:123456789012";
const PROTECTED: &str = "deletion_protection.enabled";
const SECONDARY_IPS: &str = "secondary_ips.auto_assigned.per_subnet";
pub(super) const DEFAULTS: [(&str, &str); 7] = [
    (SECONDARY_IPS, "0"),
    (CROSS_ZONE, "false"),
    (LOG_ENABLED, "false"),
    (LOG_BUCKET, ""),
    (LOG_PREFIX, ""),
    (PROTECTED, "false"),
    ("dns_record.client_routing_policy", "any_availability_zone"),
];

pub(super) fn attributes(pairs: &[(&str, &str)]) -> Attributes {
    pairs
        .iter()
        .map(|&(key, value)| (key.into(), value.into()))
        .collect()
}

fn listener_defaults(protocol: Protocol) -> Attributes {
    attributes(if protocol.has_attributes() {
        &[(IDLE_TIMEOUT, "350")]
    } else {
        &[]
    })
}

/// Others keep their values. An unknown key is refused.
pub(super) fn set_attributes(all: &mut Attributes, new: &Attributes) -> Reply<()> {
    require(
        new.iter()
            .all(|(key, value)| all.insert(key.clone(), value.clone()).is_some()),
        "ValidationError",
    )
}

impl Account {
    pub(super) fn change_network(&mut self, change: &Change) -> Reply<Created> {
        match change {
            Change::Create {
                name,
                scheme,
                addressing,
                groups,
                tags,
            } => {
                return self.create_network(Observed {
                    name: name.clone(),
                    scheme: *scheme,
                    addressing: addressing.clone(),
                    groups: groups.clone(),
                    tags: tags.clone(),
                    ..Observed::default()
                });
            }
            Change::CreateTargetGroup {
                name,
                kind,
                protocol,
                port,
                health_check,
                tags,
            } => {
                return self.create_target_group(name, *kind, *protocol, *port, health_check, tags);
            }
            Change::CreateListener {
                balancer,
                port,
                front,
                target_group,
                tags,
            } => {
                let (port, target_group) = (*port, Some(target_group.clone()));
                let listener = ObservedListener {
                    port,
                    front: front.clone(),
                    target_group,
                    tags: tags.clone(),
                    ..Default::default()
                };
                return self.create_listener(balancer, listener);
            }
            Change::Delete(arn) => {
                if let Some(found) = self.network.remove(arn) {
                    require(
                        found.attributes[PROTECTED] == "false",
                        "OperationNotPermitted",
                    )?;
                    self.linger(&found.groups, INTERFACES_LINGER);
                }
            }
            Change::SetSubnets(arn, addressing) => self.set_subnets(arn, addressing)?,
            Change::SetGroups {
                balancer: arn,
                groups,
                exempts_private_link,
            } => {
                self.balancer(arn)?.exempts_private_link = *exempts_private_link;
                self.check_groups(groups)?;
                let had = std::mem::replace(&mut self.balancer(arn)?.groups, groups.clone());
                require(
                    !had.is_empty() && !groups.is_empty(),
                    "InvalidConfigurationRequest",
                )?;
            }
            Change::SetDualStack(arn, on) => {
                let addressing = &mut self.balancer(arn)?.addressing;
                addressing.dual_stack = *on;
                for address in addressing.subnets.values_mut() {
                    address.ipv6.take_if(|_| !on);
                }
                self.check_placement(arn)?;
            }
            Change::SetCapacity(arn, units) => {
                require(
                    !self.is_provisioning(arn, self.now),
                    "InvalidConfigurationRequest",
                )?;
                self.balancer(arn)?.capacity = *units;
            }
            Change::SetListenerAttributes {
                listener,
                attributes,
                ..
            } => {
                let listener = self.listener(listener)?;
                set_attributes(&mut listener.attributes, attributes)?;
            }
            Change::SetAttributes(arn, new) => {
                let all = &mut self.balancer(arn)?.attributes;
                let secondary_ips = all[SECONDARY_IPS].clone();
                set_attributes(all, new)?;
                require(
                    all[SECONDARY_IPS] >= secondary_ips,
                    "InvalidConfigurationRequest",
                )?;
                require(
                    all[LOG_ENABLED] == "false" || !all[LOG_BUCKET].is_empty(),
                    "ValidationError",
                )?;
                exists(&all[LOG_BUCKET], "InvalidConfigurationRequest")?;
            }
            Change::SetHealthCheck(arn, check) => self.set_health_check(arn, check)?,
            Change::SetTargetGroupAttributes(arn, new) => {
                self.set_target_group_attributes(arn, new)?
            }
            Change::DeleteTargetGroup(arn) => self.delete_target_group(arn)?,
            Change::ModifyListener {
                listener,
                front,
                target_group,
                ..
            } => self.modify_listener(listener, front, target_group)?,
            Change::DeleteListener { listener, .. } => {
                let owner = self.owner_of(listener)?;
                self.balancer(&owner)?
                    .listeners
                    .retain(|other| other.arn != *listener);
            }
            Change::AddCertificates {
                listener,
                certificates,
                ..
            } => {
                certificates
                    .iter()
                    .try_for_each(|arn| exists(arn, "CertificateNotFound"))?;
                let listener = self.listener(listener)?;
                require(
                    certificates.len() == 1 && listener.front.protocol == Protocol::Tls,
                    "ValidationError",
                )?;
                listener
                    .extra_certificates
                    .extend(certificates.iter().cloned());
            }
            Change::RemoveCertificates {
                listener,
                certificates,
                ..
            } => {
                let listener = self.listener(listener)?;
                let default = listener
                    .front
                    .certificate
                    .as_ref()
                    .is_some_and(|arn| certificates.contains(arn));
                require(!default, "OperationNotPermitted")?;
                listener
                    .extra_certificates
                    .retain(|arn| !certificates.contains(arn));
            }
        }
        self.relink()?;
        self.check_families().map(|()| Created::default())
    }

    pub(super) fn balancer(&mut self, arn: &Arn) -> Reply<&mut Observed> {
        edit(&mut self.network, arn, "LoadBalancerNotFound")
    }

    pub fn network_named(&self, name: &str) -> Option<&Observed> {
        self.network
            .values()
            .map(Rc::as_ref)
            .find(|found| found.name == name)
    }

    pub fn is_provisioning(&self, balancer: &Arn, now: Millis) -> bool {
        self.lingering
            .get(balancer.as_str())
            .is_some_and(|&until| now < until)
    }

    fn create_network(&mut self, mut new: Observed) -> Reply<Created> {
        if let Some(old) = self.network_named(&new.name) {
            let same = (old.scheme, &old.addressing, &old.groups)
                == (new.scheme, &new.addressing, &new.groups);
            require(same, "DuplicateLoadBalancerName")?;
            return Ok(Created {
                id: Some(old.arn.to_string()),
                hostname: Some(old.hostname.clone()),
            });
        }
        check_name(&new.name)?;
        check_tags(&new.tags)?;
        self.check_groups(&new.groups)?;
        self.check_room(new.addressing.subnets.keys())?;
        require(
            self.network.len() < self.limits.network_balancers,
            "TooManyLoadBalancers",
        )?;
        let arn: Arn = self
            .fresh(&format!("{ARN}:loadbalancer/net/{}/", new.name))
            .as_str()
            .into();
        let hostname = self.fresh(&new.name) + ".elb.example";
        (new.arn, new.hostname, new.vpc) = (arn.clone(), hostname.clone(), VPC.into());
        new.attributes = attributes(&DEFAULTS);
        self.network.insert(arn.clone(), new.into());
        self.linger([&arn], self.provisioning);
        self.check_placement(&arn)?;
        Ok(Created {
            id: Some(arn.to_string()),
            hostname: Some(hostname),
        })
    }

    fn owner_of(&self, listener: &Arn) -> Reply<Arn> {
        let has_it =
            |found: &&Rc<Observed>| found.listeners.iter().any(|other| other.arn == *listener);
        self.network
            .values()
            .find(has_it)
            .map(|found| found.arn.clone())
            .ok_or_else(|| fault("ListenerNotFound"))
    }

    pub(crate) fn listener(&mut self, arn: &Arn) -> Reply<&mut ObservedListener> {
        let owner = self.owner_of(arn)?;
        Ok(self
            .balancer(&owner)?
            .listeners
            .iter_mut()
            .find(|listener| listener.arn == *arn)
            .unwrap())
    }

    fn create_listener(&mut self, balancer: &Arn, mut new: ObservedListener) -> Reply<Created> {
        let found = find(&self.network, balancer, "LoadBalancerNotFound")?;
        if let Some(old) = found.listeners.iter().find(|old| old.port == new.port) {
            require(
                (&old.front, &old.target_group) == (&new.front, &new.target_group),
                "DuplicateListener",
            )?;
            return Ok(Created {
                id: Some(old.arn.to_string()),
                hostname: None,
            });
        }
        check_tags(&new.tags)?;
        require(found.listeners.len() < 50, "TooManyListeners")?;
        let id = self.fresh(&format!("{ARN}:listener/net/{}/{}", found.name, new.port));
        new.arn = id.as_str().into();
        new.attributes = listener_defaults(new.front.protocol);
        self.check_listener(&new)?;
        let listeners = &mut self.balancer(balancer)?.listeners;
        listeners.push(new);
        listeners.sort_by_key(|listener| listener.port);
        self.relink()?;
        self.check_families()?;
        self.count_targets(balancer).map(|()| Created {
            id: Some(id),
            hostname: None,
        })
    }

    /// What the call leaves out stays, unless the listener no longer has TLS.
    fn modify_listener(&mut self, arn: &Arn, front: &Front, target_group: &Arn) -> Reply<()> {
        let listener = self.listener(arn)?;
        let old = std::mem::replace(&mut listener.front, front.clone());
        listener.target_group = Some(target_group.clone());
        if front.protocol.has_attributes() != old.protocol.has_attributes() {
            listener.attributes = listener_defaults(front.protocol);
        }
        if front.protocol == Protocol::Tls {
            let Front {
                certificate,
                policy,
                alpn,
                ..
            } = &mut listener.front;
            *certificate = certificate.take().or(old.certificate);
            *policy = policy.take().or(old.policy);
            *alpn = alpn.take().or(old.alpn).filter(|alpn| alpn != "None");
        } else {
            listener.extra_certificates.clear();
        }
        let listener = listener.clone();
        self.check_listener(&listener)?;
        self.relink()?;
        self.count_targets(&self.owner_of(arn)?)
    }

    fn check_listener(&self, listener: &ObservedListener) -> Reply<()> {
        let Front {
            protocol,
            certificate,
            policy,
            alpn,
        } = &listener.front;
        let tls = *protocol == Protocol::Tls;
        require(
            tls == certificate.is_some() && tls == policy.is_some() && (tls || alpn.is_none()),
            "ValidationError",
        )?;
        exists(
            certificate.as_deref().unwrap_or_default(),
            "CertificateNotFound",
        )?;
        exists(policy.as_deref().unwrap_or_default(), "SSLPolicyNotFound")?;
        let group = find(
            &self.target_groups,
            listener.target_group.as_ref().unwrap(),
            "TargetGroupNotFound",
        )?;
        require(
            group.protocol == *protocol || (tls && group.protocol == Protocol::Tcp),
            "IncompatibleProtocols",
        )
    }
}
