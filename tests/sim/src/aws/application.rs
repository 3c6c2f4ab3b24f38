//! Application Load Balancers, with their listeners and rules.

use std::collections::BTreeSet;
use std::rc::Rc;

use elbow_core::base::ids::Arn;
use elbow_core::cloud::application::{Change, DELETION_PROTECTION, Listener, Observed, Rule};
use elbow_core::cloud::certificate::Certificate;
use elbow_core::cloud::http::{Conditions, Handling, Part};
use elbow_core::cloud::network::{self, Front, Protocol};
use elbow_engine::world::{Created, Reply};

use super::classic::INTERFACES_LINGER;
use super::network::{ARN, attributes, set_attributes};
use super::{Account, check_name, check_tags, edit, exists, fault, find, require};
use crate::VPC;
use crate::cluster::CERTIFICATE;

const DEFAULTS: [(&str, &str); 3] = [
    (DELETION_PROTECTION, "false"),
    ("idle_timeout.timeout_seconds", "60"),
    ("routing.http2.enabled", "true"),
];
const MOST_CERTIFICATES: usize = 25;

pub(super) fn is_application(arn: &Arn) -> bool {
    arn.as_str().contains("/app/")
}

fn created(arn: &Arn) -> Created {
    Created {
        id: Some(arn.to_string()),
        hostname: None,
    }
}

/// What ACM has issued.
pub(crate) fn certificates() -> [Certificate; 1] {
    [Certificate {
        arn: CERTIFICATE.into(),
        domains: vec!["*.example.com".into()],
        expires: u64::MAX,
        is_public: true,
    }]
}

pub(super) fn handlings(listener: &Listener) -> impl Iterator<Item = &Handling<Arn>> {
    listener
        .rules
        .iter()
        .flat_map(|rule| &rule.handling)
        .chain(&listener.default)
}

fn check_conditions(conditions: &Conditions) -> Reply<()> {
    let patterns = || {
        conditions
            .0
            .iter()
            .flat_map(|condition| &condition.patterns)
    };
    let wildcards: usize = patterns()
        .map(|pattern| pattern.text.matches(['*', '?']).count())
        .sum();
    let once = |part: Part| {
        conditions
            .0
            .iter()
            .filter(|condition| condition.part == part)
            .count()
            <= 1
    };
    let is_short = patterns().all(|pattern| (1..=128).contains(&pattern.text.len()));
    require(
        (1..=5).contains(&patterns().count())
            && wildcards <= 6
            && is_short
            && [Part::Host, Part::Path, Part::Method, Part::Source]
                .into_iter()
                .all(once),
        "ValidationError",
    )
}

impl Account {
    pub(super) fn change_application(&mut self, change: &Change) -> Reply<Created> {
        let made = self.edit_application(change)?;
        self.check_applications().map(|()| made)
    }

    fn edit_application(&mut self, change: &Change) -> Reply<Created> {
        match change.clone() {
            Change::Create {
                name,
                scheme,
                subnets,
                address_type,
                groups,
                tags,
            } => {
                return self.create_application(Observed {
                    name,
                    scheme,
                    subnets,
                    address_type,
                    groups,
                    tags,
                    ..Observed::default()
                });
            }
            Change::CreateTargetGroup {
                name,
                kind,
                protocol,
                version,
                port,
                health_check,
                tags,
            } => {
                let made =
                    self.create_target_group(&name, kind, protocol, port, &health_check, &tags)?;
                let arn = made.id.as_deref().unwrap().into();
                edit(&mut self.target_groups, &arn, "TargetGroupNotFound")?.version = version;
                return Ok(made);
            }
            Change::CreateListener {
                balancer,
                port,
                front,
                default,
                tags,
            } => {
                return self.create_http_listener(
                    &balancer,
                    Listener {
                        port,
                        front,
                        default: Some(default),
                        tags,
                        ..Listener::default()
                    },
                );
            }
            Change::CreateRule {
                listener,
                priority,
                conditions,
                handling,
                tags,
                ..
            } => {
                check_tags(&tags)?;
                let arn: Arn = self
                    .fresh(&format!(
                        "{}/rule",
                        listener.as_str().replace(":listener/", ":listener-rule/")
                    ))
                    .as_str()
                    .into();
                self.http_listener(&listener)?.rules.push(Rule {
                    arn: arn.clone(),
                    priority,
                    conditions,
                    handling: Some(handling),
                });
                return Ok(created(&arn));
            }
            Change::Delete(arn) => {
                if let Some(found) = self.application.remove(&arn) {
                    require(
                        found.attributes[DELETION_PROTECTION] == "false",
                        "OperationNotPermitted",
                    )?;
                    self.linger(&found.groups, INTERFACES_LINGER);
                }
            }
            Change::SetSubnets(arn, subnets) => self.http_balancer(&arn)?.subnets = subnets,
            Change::SetGroups(arn, groups) => self.http_balancer(&arn)?.groups = groups,
            Change::SetAddressType(arn, kind) => self.http_balancer(&arn)?.address_type = kind,
            Change::SetWebAcl(arn, acl) => {
                exists(
                    acl.as_deref().unwrap_or_default(),
                    "WAFNonexistentItemException",
                )?;
                require(
                    !self.is_provisioning(&arn, self.now),
                    "WAFUnavailableEntityException",
                )?;
                self.http_balancer(&arn)?.web_acl = acl;
            }
            Change::SetHealthCheck(arn, _, check) => self.set_health_check(&arn, &check)?,
            Change::SetFront {
                listener, front, ..
            } => self.http_listener(&listener)?.front = front,
            Change::SetDefault {
                listener, default, ..
            } => self.http_listener(&listener)?.default = Some(default),
            Change::ModifyRule {
                rule,
                conditions,
                handling,
                ..
            } => {
                let rule = self.rule(&rule)?;
                (rule.conditions, rule.handling) = (conditions, Some(handling));
            }
            Change::SetPriorities { priorities, .. } => {
                for (rule, priority) in priorities {
                    self.rule(&rule)?.priority = priority;
                }
            }
            Change::DeleteRule { rule, .. } => {
                self.rule(&rule)?;
                self.http_listeners()
                    .for_each(|listener| listener.rules.retain(|other| other.arn != rule));
            }
        }
        Ok(Created::default())
    }

    /// The calls that are the same as for a network load balancer. Nothing, if this one is not about an application one.
    pub(super) fn change_shared(&mut self, change: &network::Change) -> Option<Reply<Created>> {
        let changed = match change {
            network::Change::SetAttributes(arn, new) if is_application(arn) => self
                .http_balancer(arn)
                .and_then(|found| set_attributes(&mut found.attributes, new)),
            network::Change::SetListenerAttributes {
                listener,
                attributes,
                ..
            } if is_application(listener) => self
                .http_listener(listener)
                .map(|found| found.attributes.extend(attributes.clone())),
            network::Change::DeleteListener { listener, .. } if is_application(listener) => {
                self.http_listener(listener).map(drop).map(|()| {
                    self.application.values_mut().for_each(|found| {
                        Rc::make_mut(found)
                            .listeners
                            .retain(|other| other.arn != *listener)
                    });
                })
            }
            network::Change::AddCertificates {
                listener,
                certificates,
                ..
            } if is_application(listener) => self
                .http_listener(listener)
                .map(|found| found.extra_certificates.extend(certificates.clone())),
            network::Change::RemoveCertificates {
                listener,
                certificates,
                ..
            } if is_application(listener) => self.http_listener(listener).and_then(|found| {
                found
                    .extra_certificates
                    .retain(|arn| !certificates.contains(arn));
                require(
                    found
                        .front
                        .certificate
                        .iter()
                        .all(|arn| !certificates.contains(arn)),
                    "OperationNotPermitted",
                )
            }),
            _ => return None,
        };
        Some(
            changed
                .and_then(|()| self.check_applications())
                .map(|()| Created::default()),
        )
    }

    pub(super) fn http_balancer(&mut self, arn: &Arn) -> Reply<&mut Observed> {
        edit(&mut self.application, arn, "LoadBalancerNotFound")
    }

    fn http_listeners(&mut self) -> impl Iterator<Item = &mut Listener> {
        self.application
            .values_mut()
            .flat_map(|found| &mut Rc::make_mut(found).listeners)
    }

    pub(super) fn http_listener(&mut self, arn: &Arn) -> Reply<&mut Listener> {
        self.http_listeners()
            .find(|listener| listener.arn == *arn)
            .ok_or_else(|| fault("ListenerNotFound"))
    }

    pub(crate) fn find_http_listener(&self, arn: &Arn) -> Reply<&Listener> {
        let mut listeners = self.application.values().flat_map(|found| &found.listeners);
        listeners
            .find(|listener| listener.arn == *arn)
            .ok_or_else(|| fault("ListenerNotFound"))
    }

    fn rule(&mut self, arn: &Arn) -> Reply<&mut Rule> {
        self.http_listeners()
            .flat_map(|listener| &mut listener.rules)
            .find(|rule| rule.arn == *arn)
            .ok_or_else(|| fault("RuleNotFound"))
    }

    fn create_application(&mut self, mut new: Observed) -> Reply<Created> {
        if let Some(old) = self.application.values().find(|old| old.name == new.name) {
            require(
                (old.scheme, &old.subnets, &old.groups) == (new.scheme, &new.subnets, &new.groups),
                "DuplicateLoadBalancerName",
            )?;
            return Ok(Created {
                hostname: Some(old.hostname.clone()),
                ..created(&old.arn)
            });
        }
        check_name(&new.name)?;
        check_tags(&new.tags)?;
        self.check_room(new.subnets.iter())?;
        require(
            self.network_named(&new.name).is_none(),
            "DuplicateLoadBalancerName",
        )?;

        new.arn = self
            .fresh(&format!("{ARN}:loadbalancer/app/{}/", new.name))
            .as_str()
            .into();
        (new.hostname, new.vpc, new.attributes) = (
            self.fresh(&new.name) + ".elb.example",
            VPC.into(),
            attributes(&DEFAULTS),
        );
        let made = Created {
            hostname: Some(new.hostname.clone()),
            ..created(&new.arn)
        };
        self.linger([&new.arn], self.provisioning);
        self.application.insert(new.arn.clone(), new.into());
        Ok(made)
    }

    fn create_http_listener(&mut self, balancer: &Arn, mut new: Listener) -> Reply<Created> {
        let found = find(&self.application, balancer, "LoadBalancerNotFound")?;
        if let Some(old) = found.listener(new.port) {
            require(
                (&old.front, &old.default) == (&new.front, &new.default),
                "DuplicateListener",
            )?;
            return Ok(created(&old.arn));
        }
        check_tags(&new.tags)?;
        new.arn = self
            .fresh(&format!("{ARN}:listener/app/{}/{}", found.name, new.port))
            .as_str()
            .into();
        let made = created(&new.arn);
        self.http_balancer(balancer)?.listeners.push(new);
        Ok(made)
    }

    /// AWS refuses any call that would leave a load balancer past one of these.
    fn check_applications(&mut self) -> Reply<()> {
        self.http_listeners()
            .for_each(|listener| listener.rules.sort_by_key(|rule| rule.priority));
        for found in self.application.values() {
            self.check_subnets(found.subnets.iter())?;
            self.check_groups(&found.groups)?;
            require(
                found.subnets.len() >= 2 && !found.groups.is_empty(),
                "ValidationError",
            )?;
            let sum =
                |count: fn(&Listener) -> usize| found.listeners.iter().map(count).sum::<usize>();
            require(found.listeners.len() <= 50, "TooManyListeners")?;
            require(
                sum(|listener| listener.rules.len()) <= self.limits.application_rules,
                "TooManyRules",
            )?;
            require(
                sum(|listener| listener.extra_certificates.len()) <= MOST_CERTIFICATES,
                "TooManyCertificates",
            )?;
            let groups = found
                .listeners
                .iter()
                .flat_map(handlings)
                .flat_map(|handling| handling.reply.groups());
            require(
                BTreeSet::from_iter(groups).len() <= 100,
                "TooManyUniqueTargetGroupsPerLoadBalancer",
            )?;
            found
                .listeners
                .iter()
                .try_for_each(|listener| self.check_http_listener(listener))?;
        }
        self.relink()
    }

    fn check_http_listener(&self, listener: &Listener) -> Reply<()> {
        let Front {
            protocol,
            certificate,
            policy,
            ..
        } = &listener.front;
        let is_encrypted = *protocol == Protocol::Https;
        require(
            is_encrypted == certificate.is_some() && is_encrypted == policy.is_some(),
            "ValidationError",
        )?;
        listener
            .certificates()
            .try_for_each(|arn| exists(arn, "CertificateNotFound"))?;
        exists(policy.as_deref().unwrap_or_default(), "SSLPolicyNotFound")?;

        require(
            listener
                .rules
                .is_sorted_by(|one, next| one.priority < next.priority),
            "PriorityInUse",
        )?;
        require(
            listener
                .rules
                .iter()
                .all(|rule| (1..=50_000).contains(&rule.priority)),
            "ValidationError",
        )?;
        listener
            .rules
            .iter()
            .try_for_each(|rule| check_conditions(&rule.conditions))?;
        for handling in handlings(listener) {
            require(
                is_encrypted || handling.login.is_none(),
                "InvalidLoadBalancerAction",
            )?;
            exists(
                handling.login.as_ref().map_or("", |login| &login.pool),
                "InvalidLoadBalancerAction",
            )?;
            require(handling.reply.groups().count() <= 5, "ValidationError")?;
            for arn in handling.reply.groups() {
                let protocol = find(&self.target_groups, arn, "TargetGroupNotFound")?.protocol;
                require(
                    [Protocol::Http, Protocol::Https].contains(&protocol),
                    "IncompatibleProtocols",
                )?;
            }
        }
        Ok(())
    }
}
