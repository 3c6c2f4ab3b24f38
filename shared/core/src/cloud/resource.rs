//! The resources that elbow keeps, by the names that anyone's calls give them.

use std::fmt;

use crate::base::ids::{GroupId, TableId};

/// A listener counts as a part of its load balancer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceId {
    Balancer(String),
    TargetGroup(String),
    SecurityGroup(GroupId),
    RouteTable(TableId),
}

impl ResourceId {
    /// Of a load balancer, a listener or a target group.
    pub fn of_arn(arn: &str) -> Option<Self> {
        let (_, path) = arn.rsplit_once(':')?;
        let mut parts = path.split('/');

        match (parts.next()?, parts.next()?) {
            ("targetgroup", name) => Some(Self::TargetGroup(name.into())),
            ("loadbalancer" | "listener" | "listener-rule", _) => {
                Some(Self::Balancer(parts.next()?.into()))
            }
            _ => None,
        }
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Balancer(name) => write!(f, "load balancer {name}"),
            Self::TargetGroup(name) => write!(f, "target group {name}"),
            Self::SecurityGroup(id) => write!(f, "security group {id}"),
            Self::RouteTable(id) => write!(f, "route table {id}"),
        }
    }
}
