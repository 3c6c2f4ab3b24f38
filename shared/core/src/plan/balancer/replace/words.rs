//! What a replacement tells the Service's owner.

use super::pair::Side;
use crate::base::message::timestamp;
use crate::base::message::{Message, listed};
use crate::cloud::classic::{Policy, Protocol};
use crate::cloud::elb::Scheme;
use crate::cloud::observed::Found;
use crate::model::balancer::{Backend, Class, LoadBalancer};
use crate::model::replacement::Progress;
use crate::plan::balancer::Plan;

pub(super) const BEING_BUILT: &str = "the new load balancer is still being built";
pub(super) const PAUSED: &str =
    "The replacement is paused, and both load balancers stay as they are";
pub(super) const ONE_AT_A_TIME: &str = "this edit needs yet another load balancer, which is built once the last one that was replaced is gone; lower elbow/replace-keep-seconds to have it sooner";
pub(super) const OVER: &str =
    "the replacement is over, and nothing is left of the other load balancer";

fn hostname(side: &Side) -> &str {
    side.hostname().unwrap_or("the other load balancer")
}

pub(super) fn building(old: &Side, spec: &LoadBalancer) -> String {
    let class = spec.class.kind();
    format!(
        "Preparing an {} {class} load balancer, while {} serves as before",
        spec.scheme,
        hostname(old)
    )
}

/// Results can overtake each other, so each of these steps also tells of the move.
pub(super) fn serving_on(old: &Side, new: &Side, progress: Progress) -> String {
    let end = progress.ends_at().map(timestamp);
    let (old, new) = (hostname(old), hostname(new));
    let end = match (end, progress) {
        (Some(end), _) => format!(" until {end}"),
        (
            None,
            Progress::Published {
                keep_seconds: Some(_),
            },
        ) => "; its time starts once the Service shows the new one".into(),
        (None, _) => format!(
            "; once DNS and the API server's certificate have moved, run `elbow apply --remove-old {old}`"
        ),
    };
    format!("Moved the hostname from {old} to {new}. {old} serves on{end}")
}

pub(super) fn removing(old: &Side) -> String {
    let kind = old.kind;
    format!("Removing the {kind} load balancer that is no longer used")
}

/// The rest of a replacement that is only beginning.
pub(super) fn outlook(removal: &Plan, keep_seconds: Option<u64>) -> Message {
    let when = keep_seconds.map_or(
        "When `elbow apply --remove-old` says so".into(),
        |seconds| format!("{seconds} s later"),
    );
    Message::info(format!(
        "once the new load balancer is healthy wherever the old one is, the hostname moves to it. {when}, the old one goes with its rules: {}",
        listed(removal.writes.all())
    ))
}

pub(super) fn still_public(old: &Side, new: &Side) -> Option<Message> {
    (old.is_public() && new.exists() && !new.is_public()).then(|| public(old))
}

fn public(old: &Side) -> Message {
    let old = hostname(old);
    let text = format!("{old} is still internet-facing, until it is removed");
    Message::warning("", text)
}

/// What pods and people will find different about the new load balancer.
pub(super) fn consequences(old: &Side, new: &Side, spec: &LoadBalancer) -> Vec<Message> {
    let mut said = Vec::new();
    let mut warn = |text: &str| said.push(Message::warning("", text));
    match (old.observed().and_then(Found::classic), &spec.class) {
        (Some(old), Class::Network(new)) => {
            let backends = || new.groups.iter();
            let had_proxy = old
                .backend_policies
                .values()
                .any(|policies| policies.contains(&Policy::ProxyProtocol.name()));
            if had_proxy && backends().any(|backend| backend.proxy_protocol) {
                warn(
                    "the PROXY header changes from version 1 to version 2, and the pods get both while the two load balancers serve",
                );
            }
            if old
                .listeners
                .values()
                .any(|listener| matches!(listener.protocol, Protocol::Http | Protocol::Https))
            {
                warn(
                    "a network load balancer adds no X-Forwarded-For, X-Forwarded-Proto or X-Forwarded-Port header, as the Classic one does",
                );
            }
            let allows_hairpins = spec.scheme == Scheme::Internal && spec.class.wants_groups();
            let shows_clients = |backend: &Backend| {
                !(backend.hides_clients(&backend.attributes)
                    || (allows_hairpins && backend.is_masqueraded))
            };
            if backends().any(shows_clients) {
                warn(
                    "connections will reach the nodes from the clients' own addresses, and no longer from the load balancer's; check network policies and allow lists",
                );
            }
        }
        (None, Class::Classic(new)) => {
            warn(
                "connections will reach the nodes from the load balancer's addresses, and not from the clients' own",
            );
            if !new.proxy_ports.is_empty() {
                warn(
                    "a Classic load balancer sends version 1 of the PROXY header, where a network one sends version 2",
                );
            }
        }
        (Some(_), Class::Classic(_)) | (None, Class::Network(_)) => {}
    }
    if new.memory.naming.is_second && new.memory.naming.is_fixed() {
        let controller = spec.convention.behaviour().program;
        said.push(Message::info(format!(
            "the new load balancer cannot have {controller}'s name, because the old one has it; {controller} would not know it as its own, unless it is replaced once more"
        )));
    }
    if old.is_public() && spec.scheme == Scheme::Internal {
        said.push(public(old));
    }
    said
}
