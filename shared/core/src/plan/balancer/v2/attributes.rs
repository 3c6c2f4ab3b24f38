//! Plans the key-value attributes of network load balancers, listeners and target groups.

use std::collections::BTreeSet;

use crate::base::Port;
use crate::cloud::elb::Scheme;
use crate::cloud::network::{
    Attributes, CLOSE_DEREGISTERED, CLOSE_UNHEALTHY, CROSS_ZONE, DEREGISTRATION_DELAY,
    IDLE_TIMEOUT, LOG_BUCKET, LOG_ENABLED, LOG_PREFIX, PRESERVE_CLIENT_IP, PROXY_PROTOCOL,
    Protocol, TargetKind,
};
use crate::cloud::observed::Found;
use crate::model::balancer::{Backend, LoadBalancer, SpecField, V2Spec};
use crate::model::managed::LISTENER_ATTRIBUTE;
use crate::plan::balancer::adoption::{WHOLE, listener_part};
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::balancer::{Context, as_found};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Balancer,
    Listener(Port),
    /// Its defaults depend on its protocol, and on what it holds.
    TargetGroup(Protocol, TargetKind),
}

impl Scope {
    /// With a key, this is among a record's `settings` while elbow writes that attribute.
    pub fn prefix(self) -> String {
        match self {
            Self::Balancer => "attribute:".into(),
            Self::Listener(port) => format!("{LISTENER_ATTRIBUTE}{port}:"),
            Self::TargetGroup(..) => "target-group-attribute:".into(),
        }
    }

    /// The field of the spec that sets a key, and which part of that field it is.
    fn origin(self, key: &str) -> (SpecField, String) {
        match self {
            Self::Balancer => (SpecField::Attributes, key.into()),
            Self::Listener(port) => (SpecField::ListenerAttributes, listener_part(port, key)),
            Self::TargetGroup(..) => (SpecField::TargetGroupAttributes, key.into()),
        }
    }
}

/// AWS lets this go up, and never down.
const SECONDARY_IPS: &str = "secondary_ips.auto_assigned.per_subnet";

/// What AWS gives a new resource. No such value is written, and a removed attribute returns to it.
fn default(scope: Scope, key: &str, scheme: Scheme) -> Option<&'static str> {
    Some(match (scope, key) {
        (
            Scope::Balancer,
            CROSS_ZONE | LOG_ENABLED | "deletion_protection.enabled" | "zonal_shift.config.enabled",
        ) => "false",
        (Scope::Balancer, LOG_BUCKET | LOG_PREFIX) => "",
        (Scope::Balancer, "ipv6.deny_all_igw_traffic") if scheme == Scheme::Internal => "true",
        (Scope::Balancer, "ipv6.deny_all_igw_traffic") => "false",
        (Scope::Balancer, "dns_record.client_routing_policy") => "any_availability_zone",
        (Scope::Balancer, SECONDARY_IPS) => "0",
        (Scope::Listener(_), IDLE_TIMEOUT) => "350",
        (Scope::Balancer | Scope::Listener(_), _) => return None,
        (Scope::TargetGroup(protocol, _), CLOSE_DEREGISTERED) if protocol.has_udp() => "true",
        (Scope::TargetGroup(protocol, _), CLOSE_UNHEALTHY) if protocol.has_udp() => "false",
        (Scope::TargetGroup(protocol, kind), PRESERVE_CLIENT_IP)
            if kind.is_ip && !protocol.has_udp() =>
        {
            "false"
        }
        (_, PROXY_PROTOCOL | "stickiness.enabled" | CLOSE_DEREGISTERED) => "false",
        (_, PRESERVE_CLIENT_IP | CLOSE_UNHEALTHY) => "true",
        (_, DEREGISTRATION_DELAY) => "300",
        (_, CROSS_ZONE) => "use_load_balancer_configuration",
        (_, "stickiness.type") => "source_ip",
        (_, "target_health_state.unhealthy.draining_interval_seconds") => "0",
        (_, key) if key.starts_with("target_group_health.") && key.ends_with(".count") => "1",
        (_, key) if key.starts_with("target_group_health.") && key.ends_with(".percentage") => {
            "off"
        }
        _ => return None,
    })
}

fn keep_secondary_ips(
    builder: &mut PlanBuilder<'_>,
    spec_field: SpecField,
    found: &Attributes,
    wanted: &mut Attributes,
) {
    let count = |attributes: &Attributes| attributes.get(SECONDARY_IPS)?.parse::<u32>().ok();
    if let Some((asked, live)) = count(wanted).zip(count(found))
        && asked < live
    {
        let text = format!(
            "{SECONDARY_IPS} stays at {live}, because AWS cannot lower it to {asked}; set it to {live}"
        );
        builder.warn(spec_field, text);
        wanted.remove(SECONDARY_IPS);
    }
}

/// The attributes to write. `standard` ones are always elbow's, and `extra` ones for as long as
/// they are asked for. `live` is what traffic now gets: that of `found`, or of what it replaces.
pub(super) fn changes(
    builder: &mut PlanBuilder<'_>,
    scope: Scope,
    standard: &Attributes,
    extra: &Attributes,
    found: &Attributes,
    live: Option<&Attributes>,
) -> Attributes {
    let prefix = scope.prefix();
    let (spec_field, _) = scope.origin(WHOLE);
    let scheme = builder.desired.scheme;
    let value_in = |attributes: &Attributes, key: &str| {
        let value = attributes.get(key).cloned();
        value.or_else(|| default(scope, key, scheme).map(Into::into))
    };
    let mut wanted = Attributes::new();
    let managed = builder.context.memory.settings.iter();
    for key in managed.filter_map(|setting| setting.strip_prefix(&prefix)) {
        match default(scope, key, scheme) {
            _ if extra.contains_key(key) => {}
            Some(value) => wanted.extend([(key.into(), value.into())]),
            None => builder.warn(
                spec_field,
                format!(
                    "{key} keeps its last value, because elbow does not know its default; set it \
                     explicitly"
                ),
            ),
        }
    }
    wanted.extend(standard.clone());
    for (key, value) in extra {
        let mut is_kept = |live: &String| {
            let difference = format!("this asks for {key}={value}, but it is {live}");
            live != value && builder.keeps_difference(spec_field, &scope.origin(key).1, &difference)
        };
        let kept = live
            .and_then(|live| value_in(live, key))
            .filter(|live| is_kept(live));
        if kept.is_none() {
            builder.manages(&format!("{prefix}{key}"), true);
        }
        wanted.insert(key.clone(), kept.unwrap_or_else(|| value.clone()));
    }
    keep_secondary_ips(builder, spec_field, found, &mut wanted);
    let differs = |key: &str, value: &String| value_in(found, key).as_ref() != Some(value);
    // AWS checks the three log attributes together.
    let is_log = |key: &str| [LOG_ENABLED, LOG_BUCKET, LOG_PREFIX].contains(&key);
    let log_changes = wanted
        .iter()
        .any(|(key, value)| is_log(key) && differs(key, value));
    wanted.retain(|key, value| differs(key, value) || (log_changes && is_log(key)));
    wanted
}

/// The attributes of a live load balancer and its parts that are not at their defaults, though
/// neither elbow nor any of these specs has asked for that.
pub fn set_by_hand(
    context: Context<'_>,
    found: Found<'_>,
    specs: &[&LoadBalancer],
) -> BTreeSet<String> {
    let specs = || specs.iter().filter_map(|spec| spec.class.v2());
    let is_asked_for = |scope: Scope, key: &str| {
        let in_group = |group: &Backend| {
            group.attributes.contains_key(key)
                || (key == PRESERVE_CLIENT_IP && group.is_masqueraded)
        };
        let in_spec = |spec: &V2Spec| match scope {
            Scope::Balancer => {
                spec.attributes.contains_key(key) || spec.extra_attributes.contains_key(key)
            }
            Scope::Listener(port) => spec
                .listeners
                .iter()
                .any(|listener| listener.port == port && listener.attributes.contains_key(key)),
            Scope::TargetGroup(..) => spec.groups.iter().any(in_group),
        };
        let setting = format!("{}{key}", scope.prefix());
        key == PROXY_PROTOCOL || context.memory.settings.contains(&setting) || specs().any(in_spec)
    };
    let own = found.v2().map(|found| (Scope::Balancer, &found.attributes));
    let listeners = found.v2().into_iter().flat_map(|found| &found.listeners);
    let listeners =
        listeners.map(|listener| (Scope::Listener(listener.port), &listener.attributes));
    let groups = as_found::groups(context, found).map(|group| {
        (
            Scope::TargetGroup(group.protocol, group.kind),
            &group.attributes,
        )
    });
    let mut changed = BTreeSet::new();
    for (scope, attributes) in groups.chain(listeners).chain(own) {
        for (key, value) in attributes {
            let differs = default(scope, key, found.scheme()).is_some_and(|usual| usual != value);
            changed
                .extend((differs && !is_asked_for(scope, key)).then(|| format!("{key}={value}")));
        }
    }
    changed
}
