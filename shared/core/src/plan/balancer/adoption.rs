//! Differences that a load balancer had when elbow adopted it.
//!
//! The old controller ignored some annotations, so clients rely on the load balancer as it is, and
//! not as its Service describes it. Each such difference is held: it stays until an edit is about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::builder::PlanBuilder;
use crate::base::Port;
use crate::base::digest::Digest;
use crate::cloud::target::{Health, PoolHealth};
use crate::model::balancer::{Class, LoadBalancer, SpecField};

/// The part of a field that cannot be divided by port or key.
pub(super) const WHOLE: &str = "";

/// elbow 0.1 did not apply these, so a load balancer that it made may differ from its spec too.
const ONCE_IGNORED: [SpecField; 5] = [
    SpecField::ListenerAttributes,
    SpecField::Ipv6,
    SpecField::PrivateLink,
    SpecField::Capacity,
    SpecField::TargetRules,
];

/// This is among a record's `settings` once such a field has been compared with AWS.
fn compared(field: SpecField) -> String {
    format!("compared:{field:?}")
}

/// Those entries, for a record that is about to be made from this spec.
pub(super) fn compared_fields(spec: &LoadBalancer) -> impl Iterator<Item = String> {
    let named = ONCE_IGNORED
        .into_iter()
        .filter(|field| spec.sources.contains_key(field));
    named.map(compared)
}

impl PlanBuilder<'_> {
    /// This is elbow's first look at a load balancer that someone else has made.
    pub fn is_adopting(&self) -> bool {
        self.adopted() && self.context.memory.origin.is_none()
    }

    /// Call this on finding that a live load balancer differs from its spec, in one port or key of a
    /// field, and in a way that traffic depends on. Says whether to leave it so.
    pub fn keeps_difference(&mut self, field: SpecField, part: &str, difference: &str) -> bool {
        let source = self.desired.sources.get(&field);
        let Some(source) = source.filter(|_| self.would_keep_difference(field, part)) else {
            return false;
        };
        self.memory
            .adopted_differences
            .insert(field, source.digest.clone());
        if part != WHOLE {
            let parts = self.memory.adopted_parts.entry(field).or_default();
            parts.insert(part.into());
        }
        let past = if self.adopted() {
            "was adopted"
        } else {
            "has been serving"
        };
        let text = format!(
            "{difference}. It {past} like this and a change could break live traffic, so \
             it stays until this setting is edited"
        );
        self.warn(field, text);
        true
    }

    /// What [`Self::keeps_difference`] would answer.
    pub fn would_keep_difference(&self, field: SpecField, part: &str) -> bool {
        let can_differ = self.adopted() || (!self.is_new && ONCE_IGNORED.contains(&field));
        let Some(source) = self.desired.sources.get(&field).filter(|_| can_differ) else {
            return false;
        };
        let earlier = self.context.memory;
        let Some(digest) = earlier.adopted_differences.get(&field) else {
            return self.is_adopting() || self.has_been_ignored(field);
        };
        let parts = earlier.adopted_parts.get(&field);
        parts.is_none_or(|parts| parts.contains(part))
            && (*digest == source.digest || self.is_edit_about_another(field, part))
    }

    /// Whether the spec has said this for some time, and nothing has compared it with AWS.
    fn has_been_ignored(&self, field: SpecField) -> bool {
        let says_the_same = |accepted: &LoadBalancer| {
            accepted.sources.get(&field) == self.desired.sources.get(&field)
        };
        ONCE_IGNORED.contains(&field)
            && !self.context.memory.settings.contains(&compared(field))
            && self.accepted.is_some_and(says_the_same)
    }

    /// Whether an edit to a field's annotations asks for something new, but not of this part.
    ///
    /// An edit that asks for nothing new, such as an added comma, is about every part. That is how
    /// people say that they want what the annotation has said all along.
    fn is_edit_about_another(&self, field: SpecField, part: &str) -> bool {
        self.accepted.is_some_and(|accepted| {
            let (before, after) = (parts(accepted, field), parts(self.desired, field));
            before != after && before.get(part) == after.get(part)
        })
    }

    /// What an optional setting is to be, where a load balancer has one value for it.
    ///
    /// One that is no longer `asked` for goes back to its default, but one that never was stays as it
    /// is `live`. `name` is its entry in the record, and what messages call it.
    pub fn optional<T>(&mut self, (field, name): (SpecField, &str), asked: Option<T>, live: T) -> T
    where
        T: Copy + Default + PartialEq + Display,
    {
        if let Some(asked) = asked.filter(|&asked| asked != live) {
            let difference = format!("this asks for {name} to be {asked}, but it is {live}");
            if self.keeps_difference(field, WHOLE, &difference) {
                return live;
            }
        }
        if self.manages(name, asked.is_some()) {
            asked.unwrap_or_default()
        } else {
            live
        }
    }

    /// Whether a live health check stays, though the spec has another. One that fails is put right.
    pub fn keeps_check(
        &mut self,
        part: &str,
        health: Option<&PoolHealth>,
        difference: &str,
    ) -> bool {
        !(self.is_adopting() && is_failing(health))
            && self.keeps_difference(SpecField::HealthCheck, part, difference)
    }

    /// Whether a live check is of a node port that the Service has given up. Another Service's node
    /// port looks the same, but that carries none of this one's traffic, and may well be passing.
    pub fn checks_dead_port(
        &self,
        port: Port,
        has_traffic: bool,
        health: Option<&PoolHealth>,
    ) -> bool {
        let has_it = |spec: &LoadBalancer| !spec.backends.is_given_up(port);
        let was_its_own = has_traffic || self.accepted.is_some_and(has_it);
        !has_it(self.desired) && (was_its_own || is_failing(health))
    }
}

fn is_failing(health: Option<&PoolHealth>) -> bool {
    let all = || health.into_iter().flat_map(PoolHealth::values);
    all().any(|health| matches!(health, Health::Unhealthy { .. }))
        && all().all(|health| *health != Health::Healthy)
}

/// All that the annotations of a field ask for, by port or key.
fn parts(spec: &LoadBalancer, field: SpecField) -> BTreeMap<String, Digest> {
    let mut parts = BTreeMap::new();
    match (&spec.class, field) {
        (Class::Classic(spec), SpecField::Protocols) => {
            for listener in &spec.listeners {
                let protocols = (listener.protocol, listener.instance_protocol);
                let (port, certificate) = (listener.port, &listener.certificate);
                parts.insert(port.to_string(), Digest::of(&protocols));
                parts.insert(format!("certificate {port}"), Digest::of(certificate));
            }
        }
        (Class::Network(spec), SpecField::Protocols) => {
            for (listener, backend) in spec.paths() {
                let (port, front) = (listener.port, &listener.front);
                let protocols = (front.protocol, backend.protocol);
                parts.insert(port.to_string(), Digest::of(&protocols));
                let certificates = (&front.certificate, &listener.extra_certificates);
                parts.insert(format!("certificate {port}"), Digest::of(&certificates));
            }
        }
        (Class::Network(spec), SpecField::ProxyProtocol | SpecField::TargetGroupAttributes) => {
            let mut values = BTreeMap::<_, BTreeSet<_>>::new();
            for backend in &spec.groups {
                parts.insert(backend.key.to_string(), Digest::of(&backend.proxy_protocol));
                for (key, value) in &backend.attributes {
                    values.entry(key.clone()).or_default().insert(value);
                }
            }
            if field == SpecField::TargetGroupAttributes {
                parts.extend(values.into_iter().map(|(key, all)| (key, Digest::of(&all))));
            }
        }
        (Class::Network(spec), SpecField::Attributes) => {
            let values = spec.extra_attributes.iter();
            parts.extend(values.map(|(key, value)| (key.clone(), Digest::of(value))));
        }
        (Class::Network(spec), SpecField::ListenerAttributes) => {
            for listener in &spec.listeners {
                let values = listener.attributes.iter();
                parts
                    .extend(values.map(|(key, value)| {
                        (listener_part(listener.port, key), Digest::of(value))
                    }));
            }
        }
        _ => {}
    }
    parts
}

/// The part of [`SpecField::ListenerAttributes`] that is one key of one listener.
pub(super) fn listener_part(port: Port, key: &str) -> String {
    format!("{port}:{key}")
}
