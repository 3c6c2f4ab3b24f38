//! Writes to AWS, as data. Each [`Action`] is one API call.

mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;

use ipnet::IpNet;

pub use self::step::Step;
use crate::base::ids::{Arn, GroupId, InstanceId, InterfaceId, TableId, short_arn};
use crate::base::message::{listed, pairs, printable};
use crate::base::pending::{Assignment, CreatedIds, HasIds, PendingId};
use crate::base::tags::Tags;
use crate::cloud::application;
use crate::cloud::effect::Effect;
use crate::cloud::hook::Hook;
use crate::cloud::rules::{Direction, Rules};
use crate::cloud::target::BackendPool;
use crate::cloud::{classic, network};

/// Something that carries tags.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Group(GroupId),
    Classic(String),
    Network(Arn),
}

/// An instance, as the target of a route.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hop {
    pub instance: InstanceId,
    /// Named in the call instead of the instance, which then has several.
    pub interface: Option<InterfaceId>,
}

/// Some targets of a group that holds addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTargets {
    pub group: Arn,
    /// Each with its zone, which AWS has to be told if the address is outside the VPC.
    pub pods: BTreeMap<SocketAddr, Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    CreateGroup {
        name: String,
        description: String,
        tags: Tags,
    },
    DeleteGroup(GroupId),
    Authorize {
        group: GroupId,
        direction: Direction,
        rules: Rules,
    },
    Revoke {
        group: GroupId,
        direction: Direction,
        rules: Rules,
    },
    /// Gives ingress rules new descriptions, without interrupting them.
    Relabel {
        group: GroupId,
        rules: Rules,
    },
    Tag {
        resource: Resource,
        tags: Tags,
    },
    Untag {
        resource: Resource,
        keys: BTreeSet<String>,
    },
    Register {
        pool: BackendPool,
        instances: BTreeSet<InstanceId>,
    },
    Deregister {
        pool: BackendPool,
        instances: BTreeSet<InstanceId>,
    },
    RegisterPods(PodTargets),
    DeregisterPods(PodTargets),
    Classic {
        name: String,
        change: classic::Change,
    },
    Network(network::Change),
    Application(application::Change),
    StopCheckingSource(Hop),
    CreateRoute {
        table: TableId,
        destination: IpNet,
        hop: Hop,
    },
    ReplaceRoute {
        table: TableId,
        destination: IpNet,
        hop: Hop,
    },
    DeleteRoute {
        table: TableId,
        destination: IpNet,
    },
    CompleteHook(Hook),
}

impl Action {
    /// The API call, as `service:Operation`. `elb` and `elbv2` are one service to IAM.
    pub fn call(&self) -> &'static str {
        match self {
            Self::CreateGroup { .. } => "ec2:CreateSecurityGroup",
            Self::DeleteGroup(_) => "ec2:DeleteSecurityGroup",
            Self::Authorize { direction, .. } => match direction {
                Direction::Ingress => "ec2:AuthorizeSecurityGroupIngress",
                Direction::Egress => "ec2:AuthorizeSecurityGroupEgress",
            },
            Self::Revoke { direction, .. } => match direction {
                Direction::Ingress => "ec2:RevokeSecurityGroupIngress",
                Direction::Egress => "ec2:RevokeSecurityGroupEgress",
            },
            Self::Relabel { .. } => "ec2:UpdateSecurityGroupRuleDescriptionsIngress",
            Self::Tag { resource, .. } => match resource {
                Resource::Group(_) => "ec2:CreateTags",
                Resource::Classic(_) => "elb:AddTags",
                Resource::Network(_) => "elbv2:AddTags",
            },
            Self::Untag { resource, .. } => match resource {
                Resource::Group(_) => "ec2:DeleteTags",
                Resource::Classic(_) => "elb:RemoveTags",
                Resource::Network(_) => "elbv2:RemoveTags",
            },
            Self::Register { pool, .. } => match pool {
                BackendPool::Classic(_) => "elb:RegisterInstancesWithLoadBalancer",
                BackendPool::Group(_) | BackendPool::Shared(..) => "elbv2:RegisterTargets",
            },
            Self::Deregister { pool, .. } => match pool {
                BackendPool::Classic(_) => "elb:DeregisterInstancesFromLoadBalancer",
                BackendPool::Group(_) | BackendPool::Shared(..) => "elbv2:DeregisterTargets",
            },
            Self::RegisterPods(_) => "elbv2:RegisterTargets",
            Self::DeregisterPods(_) => "elbv2:DeregisterTargets",
            Self::Classic { change, .. } => change.call(),
            Self::Network(change) => change.call(),
            Self::Application(change) => change.call(),
            Self::StopCheckingSource(hop) => match hop.interface {
                None => "ec2:ModifyInstanceAttribute",
                Some(_) => "ec2:ModifyNetworkInterfaceAttribute",
            },
            Self::CreateRoute { .. } => "ec2:CreateRoute",
            Self::ReplaceRoute { .. } => "ec2:ReplaceRoute",
            Self::DeleteRoute { .. } => "ec2:DeleteRoute",
            Self::CompleteHook(_) => "autoscaling:CompleteLifecycleAction",
        }
    }

    pub fn effect(&self) -> Effect {
        match self {
            Self::CreateGroup { .. }
            | Self::Authorize { .. }
            | Self::Tag { .. }
            | Self::Register { .. }
            | Self::RegisterPods(_)
            | Self::CreateRoute { .. } => Effect::Add,
            Self::Relabel { .. }
            | Self::StopCheckingSource(_)
            | Self::ReplaceRoute { .. }
            | Self::CompleteHook(_) => Effect::Change,
            Self::DeleteGroup(_)
            | Self::Revoke { .. }
            | Self::Untag { .. }
            | Self::Deregister { .. }
            | Self::DeregisterPods(_)
            | Self::DeleteRoute { .. } => Effect::Remove,
            Self::Classic { change, .. } => change.effect(),
            Self::Network(change) => change.effect(),
            Self::Application(change) => change.effect(),
        }
    }

    /// Whether connections, open or new, could be cut or could start to behave differently.
    pub fn may_disturb_traffic(&self) -> bool {
        match self {
            Self::Revoke { .. }
            | Self::Deregister { .. }
            | Self::DeregisterPods(_)
            | Self::ReplaceRoute { .. }
            | Self::DeleteRoute { .. } => true,
            Self::Classic { change, .. } => change.may_disturb_traffic(),
            Self::Network(change) => change.may_disturb_traffic(),
            Self::Application(change) => change.effect() != Effect::Add,
            Self::CreateGroup { .. }
            | Self::DeleteGroup(_)
            | Self::Authorize { .. }
            | Self::Relabel { .. }
            | Self::Tag { .. }
            | Self::Untag { .. }
            | Self::Register { .. }
            | Self::RegisterPods(_)
            | Self::StopCheckingSource(_)
            | Self::CreateRoute { .. }
            | Self::CompleteHook(_) => false,
        }
    }

    pub fn creates_balancer(&self) -> bool {
        matches!(
            self,
            Self::Classic {
                change: classic::Change::Create { .. },
                ..
            } | Self::Network(network::Change::Create { .. })
                | Self::Application(application::Change::Create { .. })
        )
    }

    pub fn changes_check(&self) -> bool {
        match self {
            Self::Classic { change, .. } => matches!(change, classic::Change::SetHealthCheck(_)),
            Self::Network(change) => matches!(change, network::Change::SetHealthCheck(..)),
            Self::Application(change) => matches!(change, application::Change::SetHealthCheck(..)),
            _ => false,
        }
    }

    /// The name by which later actions refer to what this one creates.
    pub fn creates(&self) -> Option<String> {
        match self {
            Self::CreateGroup { name, .. } => Some(name.clone()),
            Self::Network(change) => change.creates(),
            Self::Application(change) => change.creates(),
            _ => None,
        }
    }

    /// The call to send, with the ids of what earlier actions created.
    pub fn with_ids(mut self, created: &CreatedIds) -> Result<Self, PendingId> {
        created.fill(&mut self).map_or(Ok(self), Err)
    }

    /// The security group and the rules of a call that changes rules.
    pub fn rules(&self) -> Option<(&GroupId, &Rules)> {
        match self {
            Self::Authorize { group, rules, .. }
            | Self::Revoke { group, rules, .. }
            | Self::Relabel { group, rules } => Some((group, rules)),
            _ => None,
        }
    }

    /// Splits a call on several items in two. AWS fails a whole call for one bad item.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let (mut first, mut second) = (self.clone(), self.clone());
        match (&mut first, &mut second) {
            (Self::Authorize { rules: a, .. }, Self::Authorize { rules: b, .. })
            | (Self::Revoke { rules: a, .. }, Self::Revoke { rules: b, .. })
            | (Self::Relabel { rules: a, .. }, Self::Relabel { rules: b, .. })
                if a.len() > 1 =>
            {
                let middle = a.keys().nth(a.len() / 2)?.clone();
                *b = a.split_off(&middle);
            }
            (Self::Register { instances: a, .. }, Self::Register { instances: b, .. })
            | (Self::Deregister { instances: a, .. }, Self::Deregister { instances: b, .. })
                if a.len() > 1 =>
            {
                let middle = a.iter().nth(a.len() / 2)?.clone();
                *b = a.split_off(&middle);
            }
            (Self::RegisterPods(a), Self::RegisterPods(b))
            | (Self::DeregisterPods(a), Self::DeregisterPods(b))
                if a.pods.len() > 1 =>
            {
                let middle = *a.pods.keys().nth(a.pods.len() / 2)?;
                b.pods = a.pods.split_off(&middle);
            }
            _ => return None,
        }
        Some([first, second])
    }
}

impl HasIds for Action {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        match self {
            Self::Authorize { group, rules, .. }
            | Self::Revoke { group, rules, .. }
            | Self::Relabel { group, rules } => {
                group.visit_ids(visit);
                rules.visit_ids(visit);
            }
            Self::Tag { resource, .. } | Self::Untag { resource, .. } => match resource {
                Resource::Group(group) => group.visit_ids(visit),
                Resource::Network(arn) => arn.visit_ids(visit),
                Resource::Classic(_) => {}
            },
            Self::DeleteGroup(group) => group.visit_ids(visit),
            Self::Register { pool, .. } | Self::Deregister { pool, .. } => pool.visit_ids(visit),
            Self::RegisterPods(targets) | Self::DeregisterPods(targets) => {
                targets.group.visit_ids(visit)
            }
            Self::Classic { change, .. } => change.visit_ids(visit),
            Self::Network(change) => change.visit_ids(visit),
            Self::Application(change) => change.visit_ids(visit),
            Self::CreateGroup { .. }
            | Self::StopCheckingSource(_)
            | Self::CreateRoute { .. }
            | Self::ReplaceRoute { .. }
            | Self::DeleteRoute { .. }
            | Self::CompleteHook(_) => {}
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(id) => id.fmt(f),
            Self::Classic(name) => name.fmt(f),
            Self::Network(arn) => short_arn(arn).fmt(f),
        }
    }
}

/// Tags, prefixes and paths are users' text, and this goes to logs and terminals.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&fmt::from_fn(|f| self.describe(f)).to_string()))
    }
}

impl Action {
    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = |direction: &Direction| match direction {
            Direction::Ingress => "into",
            Direction::Egress => "out of",
        };
        use fmt::Display;
        match self {
            Self::CreateGroup { name, .. } => write!(f, "create security group {name}"),
            Self::DeleteGroup(id) => write!(f, "delete security group {id}"),
            Self::Authorize {
                group,
                direction,
                rules,
            } => {
                let rules = listed(rules.keys());
                write!(f, "allow {} {group}: {rules}", way(direction))
            }
            Self::Revoke {
                group,
                direction,
                rules,
            } => {
                let rules = listed(rules.keys());
                write!(f, "stop allowing {} {group}: {rules}", way(direction))
            }
            Self::Relabel { group, rules } => {
                write!(f, "relabel rules of {group}: {}", listed(rules.keys()))
            }
            Self::Tag { resource, tags } => write!(f, "tag {resource}: {}", pairs(tags)),
            Self::Untag { resource, keys } => write!(f, "untag {resource}: {}", listed(keys)),
            Self::Register { pool, instances } => {
                write!(f, "register with {pool}: {}", listed(instances))
            }
            Self::Deregister { pool, instances } => {
                write!(f, "deregister from {pool}: {}", listed(instances))
            }
            Self::RegisterPods(PodTargets { group, pods }) => {
                write!(
                    f,
                    "register with {}: {}",
                    short_arn(group),
                    listed(pods.keys())
                )
            }
            Self::DeregisterPods(PodTargets { group, pods }) => {
                write!(
                    f,
                    "deregister from {}: {}",
                    short_arn(group),
                    listed(pods.keys())
                )
            }
            Self::Classic { name, change } => change.describe(name, f),
            Self::Network(change) => change.fmt(f),
            Self::Application(change) => change.fmt(f),
            Self::StopCheckingSource(Hop { instance, .. }) => {
                write!(f, "turn off the source/destination check of {instance}")
            }
            Self::CreateRoute {
                table,
                destination,
                hop: Hop { instance, .. },
            } => write!(f, "create route {destination} -> {instance} in {table}"),
            Self::ReplaceRoute {
                table,
                destination,
                hop: Hop { instance, .. },
            } => write!(f, "replace route {destination} -> {instance} in {table}"),
            Self::DeleteRoute { table, destination } => {
                write!(f, "delete route {destination} in {table}")
            }
            Self::CompleteHook(Hook { name, instance, .. }) => {
                write!(f, "complete lifecycle hook {name} for {instance}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_names_what_was_never_created_cannot_be_sent() {
        let action = Action::DeleteGroup(GroupId::pending("web"));
        let mut created = CreatedIds::default();
        assert!(action.clone().with_ids(&created).is_err());
        created.record("web", "sg-1".into());
        let sent = action.with_ids(&created);
        assert_eq!(sent, Ok(Action::DeleteGroup("sg-1".into())));
    }

    #[test]
    fn text_never_becomes_a_pending_id_but_a_stored_one_stays_so() {
        let pending = GroupId::pending("web");
        assert!(!GroupId::from(pending.as_str()).is_pending());
        let stored: GroupId = serde_json::from_str(r#""(new web)""#).unwrap();
        assert_eq!(stored, pending);
    }
}
