//! The calls that change a network load balancer, its listeners and its target groups.

use std::collections::BTreeSet;
use std::fmt;

use super::attributes::Attributes;
use super::{Addressing, Front, HealthCheck, Protocol, TargetKind};
use crate::base::Port;
use crate::base::ids::{Arn, GroupId, short_arn};
use crate::base::message::{listed, pairs};
use crate::base::pending::{Assignment, HasIds};
use crate::base::tags::Tags;
use crate::cloud::effect::Effect;
use crate::cloud::elb::Scheme;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Create {
        name: String,
        scheme: Scheme,
        addressing: Addressing,
        groups: Vec<GroupId>,
        tags: Tags,
    },
    Delete(Arn),
    /// Replaces the whole set, as does the next.
    SetSubnets(Arn, Addressing),
    SetGroups {
        balancer: Arn,
        groups: Vec<GroupId>,
        exempts_private_link: bool,
    },
    SetDualStack(Arn, bool),
    SetAttributes(Arn, Attributes),
    /// Reserves this many capacity units. Zero gives the reservation up.
    SetCapacity(Arn, u32),
    CreateTargetGroup {
        name: String,
        kind: TargetKind,
        protocol: Protocol,
        port: Port,
        health_check: HealthCheck,
        tags: Tags,
    },
    SetHealthCheck(Arn, HealthCheck),
    SetTargetGroupAttributes(Arn, Attributes),
    DeleteTargetGroup(Arn),
    CreateListener {
        balancer: Arn,
        port: Port,
        front: Front,
        target_group: Arn,
        tags: Tags,
    },
    ModifyListener {
        listener: Arn,
        port: Port,
        front: Front,
        target_group: Arn,
    },
    SetListenerAttributes {
        listener: Arn,
        port: Port,
        attributes: Attributes,
    },
    DeleteListener {
        listener: Arn,
        port: Port,
    },
    AddCertificates {
        listener: Arn,
        port: Port,
        certificates: BTreeSet<String>,
    },
    RemoveCertificates {
        listener: Arn,
        port: Port,
        certificates: BTreeSet<String>,
    },
}

/// The name by which a plan refers to a listener that it creates.
pub(crate) fn listener_name(port: Port) -> String {
    format!("listener {port}")
}

impl Change {
    pub(crate) fn call(&self) -> &'static str {
        match self {
            Self::Create { .. } => "elbv2:CreateLoadBalancer",
            Self::Delete(_) => "elbv2:DeleteLoadBalancer",
            Self::SetSubnets(..) => "elbv2:SetSubnets",
            Self::SetGroups { .. } => "elbv2:SetSecurityGroups",
            Self::SetDualStack(..) => "elbv2:SetIpAddressType",
            Self::SetAttributes(..) => "elbv2:ModifyLoadBalancerAttributes",
            Self::SetCapacity(..) => "elbv2:ModifyCapacityReservation",
            Self::CreateTargetGroup { .. } => "elbv2:CreateTargetGroup",
            Self::SetHealthCheck(..) => "elbv2:ModifyTargetGroup",
            Self::SetTargetGroupAttributes(..) => "elbv2:ModifyTargetGroupAttributes",
            Self::DeleteTargetGroup(_) => "elbv2:DeleteTargetGroup",
            Self::CreateListener { .. } => "elbv2:CreateListener",
            Self::ModifyListener { .. } => "elbv2:ModifyListener",
            Self::SetListenerAttributes { .. } => "elbv2:ModifyListenerAttributes",
            Self::DeleteListener { .. } => "elbv2:DeleteListener",
            Self::AddCertificates { .. } => "elbv2:AddListenerCertificates",
            Self::RemoveCertificates { .. } => "elbv2:RemoveListenerCertificates",
        }
    }

    pub(crate) fn effect(&self) -> Effect {
        match self {
            Self::Create { .. }
            | Self::CreateTargetGroup { .. }
            | Self::CreateListener { .. }
            | Self::AddCertificates { .. } => Effect::Add,
            Self::SetSubnets(..)
            | Self::SetGroups { .. }
            | Self::SetDualStack(..)
            | Self::SetAttributes(..)
            | Self::SetHealthCheck(..)
            | Self::SetTargetGroupAttributes(..)
            | Self::SetCapacity(..)
            | Self::SetListenerAttributes { .. }
            | Self::ModifyListener { .. } => Effect::Change,
            Self::Delete(_)
            | Self::DeleteTargetGroup(_)
            | Self::DeleteListener { .. }
            | Self::RemoveCertificates { .. } => Effect::Remove,
        }
    }

    /// A target group is deleted only once no listener leads to it.
    pub(crate) fn may_disturb_traffic(&self) -> bool {
        self.effect() != Effect::Add && !matches!(self, Self::DeleteTargetGroup(_))
    }

    pub(crate) fn creates(&self) -> Option<String> {
        match self {
            Self::Create { name, .. } | Self::CreateTargetGroup { name, .. } => Some(name.clone()),
            Self::CreateListener { port, .. } => Some(listener_name(*port)),
            _ => None,
        }
    }
}

impl HasIds for Change {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        match self {
            Self::Create { groups, .. } => groups.visit_ids(visit),
            Self::SetGroups {
                balancer, groups, ..
            } => {
                balancer.visit_ids(visit);
                groups.visit_ids(visit);
            }
            Self::CreateListener {
                balancer: arn,
                target_group,
                ..
            }
            | Self::ModifyListener {
                listener: arn,
                target_group,
                ..
            } => {
                arn.visit_ids(visit);
                target_group.visit_ids(visit);
            }
            Self::Delete(arn)
            | Self::SetSubnets(arn, _)
            | Self::SetDualStack(arn, _)
            | Self::SetAttributes(arn, _)
            | Self::SetHealthCheck(arn, _)
            | Self::SetTargetGroupAttributes(arn, _)
            | Self::DeleteTargetGroup(arn)
            | Self::SetCapacity(arn, _)
            | Self::SetListenerAttributes { listener: arn, .. }
            | Self::DeleteListener { listener: arn, .. }
            | Self::AddCertificates { listener: arn, .. }
            | Self::RemoveCertificates { listener: arn, .. } => arn.visit_ids(visit),
            Self::CreateTargetGroup { .. } => {}
        }
    }
}

impl fmt::Display for Addressing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subnets = self.subnets.iter().map(|(id, address)| {
            let ipv6 = address.ipv6.map(|own| format!(" at {own}"));
            let prefix = address.source_nat_prefix.map(|own| format!(" from {own}"));
            format!(
                "{id}{}{}",
                ipv6.unwrap_or_default(),
                prefix.unwrap_or_default()
            )
        });
        let source_nat = if self.source_nat {
            ", with source NAT"
        } else {
            ""
        };
        write!(f, "{}{source_nat}", listed(subnets))
    }
}

impl fmt::Display for Front {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = [&self.certificate, &self.policy, &self.alpn];
        let details: Vec<_> = details.into_iter().flatten().collect();
        if details.is_empty() {
            self.protocol.fmt(f)
        } else {
            write!(f, "{} ({})", self.protocol, listed(details))
        }
    }
}

impl HealthCheck {
    /// Such as `TCP:traffic-port` or `HTTP:10256/healthz`.
    pub fn target(&self) -> String {
        let port = self
            .port
            .map_or("traffic-port".into(), |port| port.to_string());
        let (protocol, path) = (self.probe.protocol(), self.probe.path().unwrap_or_default());
        format!("{protocol}:{port}{path}")
    }
}

impl fmt::Display for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.target())?;
        if let Some(seconds) = self.interval {
            write!(f, " every {seconds} s")?;
        }
        if let Some(seconds) = self.timeout {
            write!(f, ", timeout {seconds} s")?;
        }
        if let Some(codes) = &self.success_codes {
            write!(f, ", codes {codes}")?;
        }
        write!(f, ", thresholds {} and {}", self.healthy, self.unhealthy)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create {
                name,
                scheme,
                addressing,
                ..
            } => {
                let stack = if addressing.dual_stack {
                    " dual-stack"
                } else {
                    ""
                };
                write!(
                    f,
                    "create {scheme}{stack} network load balancer {name} in {addressing}"
                )
            }
            Self::Delete(arn) => write!(f, "delete network load balancer {}", short_arn(arn)),
            Self::SetSubnets(arn, addressing) => {
                let stack = if addressing.dual_stack {
                    "dual-stack "
                } else {
                    ""
                };
                write!(
                    f,
                    "set the subnets of {stack}{}: {addressing}",
                    short_arn(arn)
                )
            }
            Self::SetGroups {
                balancer,
                groups,
                exempts_private_link,
            } => {
                let (name, groups) = (short_arn(balancer), listed(groups));
                let exemption = if *exempts_private_link {
                    ", except for PrivateLink"
                } else {
                    ""
                };
                write!(f, "set the security groups of {name}: {groups}{exemption}")
            }
            Self::SetCapacity(arn, units) => {
                write!(f, "reserve {units} capacity units for {}", short_arn(arn))
            }
            Self::SetDualStack(arn, on) => {
                let stack = if *on { "dual-stack" } else { "IPv4 only" };
                write!(f, "make {} {stack}", short_arn(arn))
            }
            Self::SetAttributes(arn, attributes)
            | Self::SetTargetGroupAttributes(arn, attributes) => {
                let attributes = pairs(attributes);
                write!(f, "set attributes of {}: {attributes}", short_arn(arn))
            }
            Self::CreateTargetGroup {
                name,
                kind,
                protocol,
                port,
                health_check,
                ..
            } => {
                let family = if kind.is_v6 { "IPv6 " } else { "" };
                let pods = if kind.is_ip { "pods on " } else { "" };
                write!(
                    f,
                    "create {family}target group {name} for {pods}{protocol}:{port}, checked by {health_check}"
                )
            }
            Self::SetHealthCheck(arn, check) => {
                write!(f, "set the health check of {}: {check}", short_arn(arn))
            }
            Self::DeleteTargetGroup(arn) => write!(f, "delete target group {}", short_arn(arn)),
            Self::CreateListener {
                port,
                front,
                target_group,
                ..
            } => {
                let group = short_arn(target_group);
                write!(f, "create listener {port}: {front} -> {group}")
            }
            Self::ModifyListener {
                port,
                front,
                target_group,
                ..
            } => {
                let group = short_arn(target_group);
                write!(f, "change listener {port}: {front} -> {group}")
            }
            Self::SetListenerAttributes {
                port, attributes, ..
            } => write!(
                f,
                "set attributes of listener {port}: {}",
                pairs(attributes)
            ),
            Self::DeleteListener { port, .. } => write!(f, "delete listener {port}"),
            Self::AddCertificates {
                port, certificates, ..
            } => {
                let certificates = listed(certificates);
                write!(f, "add certificates to listener {port}: {certificates}")
            }
            Self::RemoveCertificates {
                port, certificates, ..
            } => {
                let certificates = listed(certificates);
                write!(
                    f,
                    "remove certificates from listener {port}: {certificates}"
                )
            }
        }
    }
}
