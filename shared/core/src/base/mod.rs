//! What every other layer uses: ids, digests, messages, limits, tags and settings.

pub mod digest;
pub mod external;
pub mod function;
pub mod guardrails;
pub mod ids;
pub mod limits;
pub mod message;
pub mod mode;
pub mod pending;
pub mod settings;
pub mod tags;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

/// A TCP or UDP port.
pub type Port = u16;

/// Where kube-proxy answers health checks.
pub(crate) const KUBE_PROXY_PORT: Port = 10256;

/// Lets serde leave out a field that has its default value.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads `null` as the default, as Kubernetes does.
pub(crate) fn nullable<'de, T, D>(deserializer: D) -> Result<T, D::Error>
where
    T: Default + serde::Deserialize<'de>,
    D: serde::Deserializer<'de>,
{
    serde::Deserialize::deserialize(deserializer).map(Option::unwrap_or_default)
}
