//! Writes to AWS, as data. Each [`Action`] is one API call.

mod step;

use std::collections::BTreeSet;
use std::fmt;

use ipnet::IpNet;

pub use self::step::Step;
use crate::base::ids::{Arn, CreatedIds, GroupId, InstanceId, InterfaceId, TableId, short_arn};
use crate::base::message::{listed, pairs};
use crate::base::tags::Tags;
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
    Classic {
        name: String,
        change: classic::Change,
    },
    Network(network::Change),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Add,
    Change,
    Remove,
}

impl Action {
    /// The API call, as `service:Operation`. `elb` and `elbv2` are one service to IAM.
    pub fn call(&self) -> &'static str {
        use Direction::{Egress, Ingress};
        match self {
            Self::CreateGroup { .. } => "ec2:CreateSecurityGroup",
            Self::DeleteGroup(_) => "ec2:DeleteSecurityGroup",
            Self::Authorize { direction: Ingress, .. } => "ec2:AuthorizeSecurityGroupIngress",
            Self::Authorize { direction: Egress, .. } => "ec2:AuthorizeSecurityGroupEgress",
            Self::Revoke { direction: Ingress, .. } => "ec2:RevokeSecurityGroupIngress",
            Self::Revoke { direction: Egress, .. } => "ec2:RevokeSecurityGroupEgress",
            Self::Relabel { .. } => "ec2:UpdateSecurityGroupRuleDescriptionsIngress",
            Self::Tag { resource: Resource::Group(_), .. } => "ec2:CreateTags",
            Self::Tag { resource: Resource::Classic(_), .. } => "elb:AddTags",
            Self::Tag { resource: Resource::Network(_), .. } => "elbv2:AddTags",
            Self::Untag { resource: Resource::Group(_), .. } => "ec2:DeleteTags",
            Self::Untag { resource: Resource::Classic(_), .. } => "elb:RemoveTags",
            Self::Untag { resource: Resource::Network(_), .. } => "elbv2:RemoveTags",
            Self::Register { pool: BackendPool::Classic(_), .. } => "elb:RegisterInstancesWithLoadBalancer",
            Self::Register { pool: BackendPool::Group(_), .. } => "elbv2:RegisterTargets",
            Self::Deregister { pool: BackendPool::Classic(_), .. } => {
                "elb:DeregisterInstancesFromLoadBalancer"
            }
            Self::Deregister { pool: BackendPool::Group(_), .. } => "elbv2:DeregisterTargets",
            Self::Classic { change, .. } => change.call(),
            Self::Network(change) => change.call(),
            Self::StopCheckingSource(Hop { interface: None, .. }) => "ec2:ModifyInstanceAttribute",
            Self::StopCheckingSource(_) => "ec2:ModifyNetworkInterfaceAttribute",
            Self::CreateRoute { .. } => "ec2:CreateRoute",
            Self::ReplaceRoute { .. } => "ec2:ReplaceRoute",
            Self::DeleteRoute { .. } => "ec2:DeleteRoute",
            Self::CompleteHook(_) => "autoscaling:CompleteLifecycleAction",
        }
    }

    pub fn effect(&self) -> Effect {
        let operation = self.call().split(':').next_back().unwrap_or_default();
        let starts = |verbs: &[&str]| verbs.iter().any(|verb| operation.starts_with(verb));
        if starts(&["Create", "Authorize", "Register", "Add", "Attach"]) {
            Effect::Add
        } else if starts(&["Delete", "Revoke", "Deregister", "Remove", "Detach"]) {
            Effect::Remove
        } else {
            Effect::Change
        }
    }

    /// Whether connections, open or new, could be cut or could start to behave differently.
    pub fn may_disturb_traffic(&self) -> bool {
        match self {
            Self::Revoke { .. }
            | Self::Deregister { .. }
            | Self::ReplaceRoute { .. }
            | Self::DeleteRoute { .. } => true,
            Self::Classic { change, .. } => change.may_disturb_traffic(),
            Self::Network(change) => change.may_disturb_traffic(),
            _ => false,
        }
    }

    /// The name by which later actions refer to what this one creates.
    pub fn births(&self) -> Option<String> {
        match self {
            Self::CreateGroup { name, .. } => Some(name.clone()),
            Self::Network(change) => change.births(),
            _ => None,
        }
    }

    /// Fills in the ids of what earlier actions created.
    pub fn resolved(mut self, births: &CreatedIds) -> Self {
        match &mut self {
            Self::Authorize { group, rules, .. } => {
                births.resolve(group);
                *rules = std::mem::take(rules)
                    .into_iter()
                    .map(|(rule, text)| (rule.resolved(births), text))
                    .collect();
            }
            Self::Register { pool, .. } => *pool = pool.clone().resolved(births),
            Self::Classic { change, .. } => change.resolve(births),
            Self::Network(change) => change.resolve(births),
            _ => {} // The others name only what was observed.
        }
        self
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
            _ => return None,
        }
        Some([first, second])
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

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = |direction: &Direction| if *direction == Direction::Ingress { "into" } else { "out of" };
        match self {
            Self::CreateGroup { name, .. } => write!(f, "create security group {name}"),
            Self::DeleteGroup(id) => write!(f, "delete security group {id}"),
            Self::Authorize { group, direction, rules } => {
                write!(f, "allow {} {group}: {}", way(direction), listed(rules.keys()))
            }
            Self::Revoke { group, direction, rules } => {
                write!(f, "stop allowing {} {group}: {}", way(direction), listed(rules.keys()))
            }
            Self::Relabel { group, rules } => write!(f, "relabel rules of {group}: {}", listed(rules.keys())),
            Self::Tag { resource, tags } => write!(f, "tag {resource}: {}", pairs(tags)),
            Self::Untag { resource, keys } => write!(f, "untag {resource}: {}", listed(keys)),
            Self::Register { pool, instances } => write!(f, "register with {pool}: {}", listed(instances)),
            Self::Deregister { pool, instances } => {
                write!(f, "deregister from {pool}: {}", listed(instances))
            }
            Self::Classic { name, change } => change.describe(name, f),
            Self::Network(change) => change.fmt(f),
            Self::StopCheckingSource(hop) => {
                write!(f, "turn off the source/destination check of {}", hop.instance)
            }
            Self::CreateRoute { table, destination, hop } => {
                write!(f, "create route {destination} -> {} in {table}", hop.instance)
            }
            Self::ReplaceRoute { table, destination, hop } => {
                write!(f, "replace route {destination} -> {} in {table}", hop.instance)
            }
            Self::DeleteRoute { table, destination } => write!(f, "delete route {destination} in {table}"),
            Self::CompleteHook(hook) => {
                write!(f, "complete lifecycle hook {} for {}", hook.name, hook.instance)
            }
        }
    }
}
