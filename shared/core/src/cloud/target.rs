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
}

impl HasIds for BackendPool {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        match self {
            Self::Group(arn) => arn.visit_ids(visit),
            Self::Classic(_) => {}
        }
    }
}

impl fmt::Display for BackendPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic(name) => name.fmt(f),
            Self::Group(arn) => short_arn(arn).fmt(f),
        }
    }
}

/// One entry of a pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Instance(InstanceId),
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
        Target::Ip { .. } => None,
    };
    pool.iter().filter_map(instance).collect()
}

/// A pool's members: the instances that are not on their way out.
pub fn members(pool: &PoolHealth) -> InstanceIds {
    instances_where(pool, |health| *health != Health::Draining)
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Instance(id) => id.fmt(f),
            Self::Ip { address, port, .. } => SocketAddr::new(*address, *port).fmt(f),
        }
    }
}
