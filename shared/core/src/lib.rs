//! Everything that elbow decides, with no I/O.
//!
//! A [`service::Service`] or an [`api_server::Manifest`] becomes a desired
//! [`balancer::LoadBalancer`]. Pure planners compare that, or a list of Nodes, with what was read
//! from AWS, and give ordered [`action::Action`]s, each of which is one API call.

pub mod action;
pub mod api_server;
pub mod balancer;
pub mod classic;
pub mod digest;
pub mod drain;
pub mod event;
pub mod ids;
pub mod limits;
pub mod listing;
pub mod message;
pub mod network;
pub mod node;
pub mod node_rules;
pub mod orphans;
pub mod report;
pub mod routes;
pub mod rules;
mod security_groups;
pub mod service;
pub mod settings;
pub mod snapshot;
pub mod subnets;
pub mod tags;
pub mod targets;
pub mod vpc;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

/// A TCP or UDP port.
pub type Port = u16;

/// Lets serde leave out a field that has its default value.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads `null` as the default, as Kubernetes does.
fn nullable<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: Default + serde::Deserialize<'de>,
    D: serde::Deserializer<'de>,
{
    serde::Deserialize::deserialize(deserializer).map(Option::unwrap_or_default)
}
