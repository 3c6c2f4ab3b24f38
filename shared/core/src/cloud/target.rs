//! What a load balancer sends traffic to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::base::Port;
use crate::base::ids::{Arn, InstanceId, short_arn};
use crate::base::pending::{Assignment, HasIds};

pub type InstanceIds = BTreeSet<InstanceId>;

/// Something that instances are registered with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendPool {
    Classic(String),
    Group(Arn),
    /// One port of a target group that someone else owns, and that can have other people's targets too.
    Shared(Arn, Port),
}

impl BackendPool {
    pub fn shared_port(&self) -> Option<Port> {
        let Self::Shared(_, port) = self else {
            return None;
        };
        Some(*port)
    }

    /// Leaves out the instances that its target group has on other ports.
    pub fn own_part(&self, mut health: PoolHealth) -> PoolHealth {
        let Self::Shared(_, own_port) = self else {
            return health;
        };
        let on_ports = Vec::from_iter(
            health.extract_if(.., |target, _| matches!(target, Target::NodePort(..))),
        );
        health.extend(
            on_ports
                .into_iter()
                .filter_map(|(target, health)| match target {
                    Target::NodePort(id, port) if port == *own_port => {
                        Some((Target::Instance(id), health))
                    }
                    _ => None,
                }),
        );
        health
    }
}

impl HasIds for BackendPool {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        match self {
            Self::Group(arn) | Self::Shared(arn, _) => arn.visit_ids(visit),
            Self::Classic(_) => {}
        }
    }
}

impl fmt::Display for BackendPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic(name) => name.fmt(f),
            Self::Group(arn) => short_arn(arn).fmt(f),
            Self::Shared(arn, port) => write!(f, "{} on port {port}", short_arn(arn)),
        }
    }
}

/// One entry of a pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Instance(InstanceId),
    /// In a [`BackendPool::Shared`], as AWS lists it.
    NodePort(InstanceId, Port),
    /// In a target group of the type `ip`, where one address can be there on several ports.
    Ip {
        address: IpAddr,
        port: Port,
        /// As AWS gives it. An address outside the VPC has to be deregistered with its zone.
        zone: Option<String>,
    },
}

/// What a load balancer's checks make of a target. It is observed, and never enters a fingerprint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// It has yet to pass or fail its first checks.
    Initial,
    Healthy,
    /// With AWS's code for the reason, and its words.
    Unhealthy {
        code: String,
        description: String,
    },
    /// It has been deregistered, and is finishing its connections.
    Draining,
    /// AWS cannot check it at present.
    Unknown,
}

impl Health {
    /// Whether traffic may be getting through to the target, or soon will.
    pub fn may_serve(&self) -> bool {
        matches!(self, Self::Initial | Self::Healthy | Self::Unknown)
    }
}

pub type PoolHealth = BTreeMap<Target, Health>;

/// The instances that a pool has now.
#[derive(Clone, Debug, Default)]
pub struct PoolState {
    pub members: InstanceIds,
    /// Absent if it has not been read.
    pub health: Option<PoolHealth>,
}

impl From<PoolHealth> for PoolState {
    fn from(health: PoolHealth) -> Self {
        Self {
            members: members(&health),
            health: Some(health),
        }
    }
}

/// The instances of a pool whose health is `wanted`.
pub fn instances_where(pool: &PoolHealth, wanted: impl Fn(&Health) -> bool) -> InstanceIds {
    let instance = |(target, health): (&Target, &Health)| match target {
        Target::Instance(id) => wanted(health).then(|| id.clone()),
        Target::NodePort(..) | Target::Ip { .. } => None,
    };
    pool.iter().filter_map(instance).collect()
}

/// A pool's members: the instances that are not on their way out.
pub fn members(pool: &PoolHealth) -> InstanceIds {
    instances_where(pool, |health| *health != Health::Draining)
}

impl Target {
    pub fn socket(&self) -> Option<SocketAddr> {
        let Self::Ip { address, port, .. } = *self else {
            return None;
        };
        Some(SocketAddr::new(address, port))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Instance(id) => id.fmt(f),
            Self::NodePort(id, port) => write!(f, "{id}:{port}"),
            Self::Ip { address, port, .. } => SocketAddr::new(*address, *port).fmt(f),
        }
    }
}
