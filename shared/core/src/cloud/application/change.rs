//! The calls that only an Application Load Balancer has, or that it has in a form of its own.

use std::collections::BTreeSet;
use std::fmt;

use super::Priority;
use crate::base::Port;
use crate::base::ids::{Arn, GroupId, SubnetId, short_arn};
use crate::base::message::listed;
use crate::base::pending::{Assignment, HasIds};
use crate::base::tags::Tags;
use crate::cloud::effect::Effect;
use crate::cloud::elb::Scheme;
use crate::cloud::http::{Conditions, Handling, Version};
use crate::cloud::network::{Front, HealthCheck, Protocol, TargetKind, listener_name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Create {
        name: String,
        scheme: Scheme,
        subnets: BTreeSet<SubnetId>,
        address_type: String,
        groups: Vec<GroupId>,
        tags: Tags,
    },
    Delete(Arn),
    /// Replaces the whole set, as does the next.
    SetSubnets(Arn, BTreeSet<SubnetId>),
    SetGroups(Arn, Vec<GroupId>),
    SetAddressType(Arn, String),
    SetWebAcl(Arn, Option<String>),
    CreateTargetGroup {
        name: String,
        kind: TargetKind,
        protocol: Protocol,
        version: Version,
        port: Port,
        health_check: HealthCheck,
        tags: Tags,
    },
    /// The version says what kind of codes the check has.
    SetHealthCheck(Arn, Version, HealthCheck),
    CreateListener {
        balancer: Arn,
        port: Port,
        front: Front,
        default: Handling<Arn>,
        tags: Tags,
    },
    SetFront {
        listener: Arn,
        port: Port,
        front: Front,
    },
    SetDefault {
        listener: Arn,
        port: Port,
        default: Handling<Arn>,
    },
    CreateRule {
        listener: Arn,
        port: Port,
        priority: Priority,
        conditions: Conditions,
        handling: Handling<Arn>,
        tags: Tags,
    },
    ModifyRule {
        rule: Arn,
        port: Port,
        conditions: Conditions,
        handling: Handling<Arn>,
    },
    /// All at once.
    SetPriorities {
        port: Port,
        priorities: Vec<(Arn, Priority)>,
    },
    DeleteRule {
        rule: Arn,
        port: Port,
        conditions: Conditions,
    },
}

/// The name by which a plan refers to a rule that it creates.
pub(crate) fn rule_name(port: Port, priority: Priority) -> String {
    format!("rule {port}:{priority}")
}

impl Change {
    pub(crate) fn call(&self) -> &'static str {
        match self {
            Self::Create { .. } => "elbv2:CreateLoadBalancer",
            Self::Delete(_) => "elbv2:DeleteLoadBalancer",
            Self::SetSubnets(..) => "elbv2:SetSubnets",
            Self::SetGroups(..) => "elbv2:SetSecurityGroups",
            Self::SetAddressType(..) => "elbv2:SetIpAddressType",
            Self::SetWebAcl(_, Some(_)) => "wafv2:AssociateWebACL",
            Self::SetWebAcl(_, None) => "wafv2:DisassociateWebACL",
            Self::CreateTargetGroup { .. } => "elbv2:CreateTargetGroup",
            Self::SetHealthCheck(..) => "elbv2:ModifyTargetGroup",
            Self::CreateListener { .. } => "elbv2:CreateListener",
            Self::SetFront { .. } | Self::SetDefault { .. } => "elbv2:ModifyListener",
            Self::CreateRule { .. } => "elbv2:CreateRule",
            Self::ModifyRule { .. } => "elbv2:ModifyRule",
            Self::SetPriorities { .. } => "elbv2:SetRulePriorities",
            Self::DeleteRule { .. } => "elbv2:DeleteRule",
        }
    }

    pub(crate) fn effect(&self) -> Effect {
        match self {
            Self::Create { .. }
            | Self::CreateTargetGroup { .. }
            | Self::CreateListener { .. }
            | Self::CreateRule { .. } => Effect::Add,
            Self::SetSubnets(..)
            | Self::SetGroups(..)
            | Self::SetAddressType(..)
            | Self::SetWebAcl(..)
            | Self::SetHealthCheck(..)
            | Self::SetFront { .. }
            | Self::SetDefault { .. }
            | Self::ModifyRule { .. }
            | Self::SetPriorities { .. } => Effect::Change,
            Self::Delete(_) | Self::DeleteRule { .. } => Effect::Remove,
        }
    }

    pub(crate) fn creates(&self) -> Option<String> {
        match self {
            Self::Create { name, .. } | Self::CreateTargetGroup { name, .. } => Some(name.clone()),
            Self::CreateListener { port, .. } => Some(listener_name(*port)),
            Self::CreateRule { port, priority, .. } => Some(rule_name(*port, *priority)),
            _ => None,
        }
    }
}

impl HasIds for Change {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        match self {
            Self::Create { groups, .. } => groups.visit_ids(visit),
            Self::SetGroups(arn, groups) => {
                arn.visit_ids(visit);
                groups.visit_ids(visit);
            }
            Self::CreateListener {
                balancer: arn,
                default: handling,
                ..
            }
            | Self::SetDefault {
                listener: arn,
                default: handling,
                ..
            }
            | Self::CreateRule {
                listener: arn,
                handling,
                ..
            }
            | Self::ModifyRule {
                rule: arn,
                handling,
                ..
            } => {
                arn.visit_ids(visit);
                handling
                    .reply
                    .groups_mut()
                    .for_each(|group| group.visit_ids(visit));
            }
            Self::SetPriorities { priorities, .. } => priorities
                .iter_mut()
                .for_each(|(rule, _)| rule.visit_ids(visit)),
            Self::Delete(arn)
            | Self::SetSubnets(arn, _)
            | Self::SetAddressType(arn, _)
            | Self::SetWebAcl(arn, _)
            | Self::SetHealthCheck(arn, ..)
            | Self::SetFront { listener: arn, .. }
            | Self::DeleteRule { rule: arn, .. } => arn.visit_ids(visit),
            Self::CreateTargetGroup { .. } => {}
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |handling: &Handling<Arn>| handling.describe(short_arn);
        match self {
            Self::Create {
                name,
                scheme,
                subnets,
                ..
            } => write!(
                f,
                "create {scheme} application load balancer {name} in {}",
                listed(subnets)
            ),
            Self::Delete(arn) => write!(f, "delete application load balancer {}", short_arn(arn)),
            Self::SetSubnets(arn, subnets) => write!(
                f,
                "set the subnets of {}: {}",
                short_arn(arn),
                listed(subnets)
            ),
            Self::SetGroups(arn, groups) => write!(
                f,
                "set the security groups of {}: {}",
                short_arn(arn),
                listed(groups)
            ),
            Self::SetAddressType(arn, kind) => write!(f, "make {} {kind}", short_arn(arn)),
            Self::SetWebAcl(arn, acl) => {
                write!(f, "set the web ACL of {}: {}", short_arn(arn), listed(acl))
            }
            Self::CreateTargetGroup {
                name,
                kind,
                protocol,
                port,
                health_check,
                ..
            } => {
                let pods = if kind.is_ip { "pods on " } else { "" };
                write!(
                    f,
                    "create target group {name} for {pods}{protocol}:{port}, checked by {health_check}"
                )
            }
            Self::SetHealthCheck(arn, _, check) => {
                write!(f, "set the health check of {}: {check}", short_arn(arn))
            }
            Self::CreateListener {
                port,
                front,
                default,
                ..
            } => write!(f, "create listener {port}: {front} -> {}", shown(default)),
            Self::SetFront { port, front, .. } => write!(f, "change listener {port}: {front}"),
            Self::SetDefault { port, default, .. } => write!(
                f,
                "change listener {port}: anything else -> {}",
                shown(default)
            ),
            Self::CreateRule {
                port,
                conditions,
                handling,
                ..
            } => write!(
                f,
                "create a rule on {port}: {conditions} -> {}",
                shown(handling)
            ),
            Self::ModifyRule {
                port,
                conditions,
                handling,
                ..
            } => write!(
                f,
                "change a rule on {port}: {conditions} -> {}",
                shown(handling)
            ),
            Self::SetPriorities { port, priorities } => {
                write!(f, "renumber {} rules on {port}", priorities.len())
            }
            Self::DeleteRule {
                port, conditions, ..
            } => write!(f, "delete a rule on {port}: {conditions}"),
        }
    }
}
