//! The key-value attributes of network load balancers, listeners and target groups.

use std::collections::BTreeMap;

pub type Attributes = BTreeMap<String, String>;

pub const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
pub const LOG_ENABLED: &str = "access_logs.s3.enabled";
pub const LOG_BUCKET: &str = "access_logs.s3.bucket";
pub const LOG_PREFIX: &str = "access_logs.s3.prefix";
pub const PROXY_PROTOCOL: &str = "proxy_protocol_v2.enabled";
pub const PRESERVE_CLIENT_IP: &str = "preserve_client_ip.enabled";
pub const CLOSE_DEREGISTERED: &str = "deregistration_delay.connection_termination.enabled";
pub const CLOSE_UNHEALTHY: &str = "target_health_state.unhealthy.connection_termination.enabled";
pub(crate) const DEREGISTRATION_DELAY: &str = "deregistration_delay.timeout_seconds";
pub const IDLE_TIMEOUT: &str = "tcp.idle_timeout.seconds";

pub(crate) const USUAL_IDLE_SECONDS: u32 = 350;

/// A deregistered target goes on getting new connections for about two minutes, however short its
/// group's delay is.
const LEAST_DRAIN_SECONDS: u64 = 180;

/// The attributes that every spec states.
pub(crate) fn standard_attributes(cross_zone: bool, log: Option<(&str, &str)>) -> Attributes {
    let mut attributes = Attributes::from([
        (CROSS_ZONE.into(), cross_zone.to_string()),
        (LOG_ENABLED.into(), log.is_some().to_string()),
    ]);
    if let Some((bucket, prefix)) = log {
        attributes.insert(LOG_BUCKET.into(), bucket.into());
        attributes.insert(LOG_PREFIX.into(), prefix.into());
    }
    attributes
}

pub(crate) fn is_on(attributes: &Attributes, key: &str) -> bool {
    attributes.get(key).is_some_and(|value| value == "true")
}

pub(crate) fn drain_seconds(attributes: &Attributes) -> u64 {
    let delay = attributes.get(DEREGISTRATION_DELAY);
    let delay = delay.and_then(|text| text.parse().ok()).unwrap_or(300);
    LEAST_DRAIN_SECONDS.max(delay)
}
