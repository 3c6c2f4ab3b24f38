//! The safe defaults of a network load balancer's target groups and listeners.

use crate::cloud::elb::Scheme;
use crate::cloud::network::{
    IDLE_TIMEOUT, ObservedListener, PRESERVE_CLIENT_IP, Protocol, TargetGroup,
};
use crate::model::balancer::{Backend, SpecField, V2Spec};
use crate::model::managed::PLAIN_HTTPS;
use crate::plan::balancer::builder::PlanBuilder;

pub(super) const HAIRPINS: &str = "hairpins";

/// Lets pods reach an internal load balancer of their own cluster.
///
/// With clients' addresses preserved, a connection that comes back to the node that made it has the
/// same address at both ends, and hangs. Call this only if the nodes admit the load balancer's group:
/// rules for address ranges would no longer match.
pub(super) fn allow_hairpins(
    builder: &mut PlanBuilder<'_>,
    spec: &mut V2Spec,
    owned: &[&TargetGroup],
) {
    if builder.desired.scheme != Scheme::Internal {
        return;
    }
    let hides_clients = |group: &TargetGroup| {
        let preserves = group.attributes.get(PRESERVE_CLIENT_IP);
        preserves.is_some_and(|value| value == "false")
    };
    let mut live = owned.to_vec();
    live.retain(|group| {
        !group.balancers.is_empty() && !group.kind.is_ip && !group.protocol.has_udp()
    });
    let has_it = !live.is_empty() && live.into_iter().all(hides_clients);
    let applies = builder.takes_default(HAIRPINS, has_it);
    let mut fix =
        format!("add {PRESERVE_CLIENT_IP}=false to the annotation target-group-attributes");
    if spec.groups.iter().any(|backend| backend.protocol.has_udp()) {
        fix = format!("move the UDP ports to a Service of their own, and {fix}");
    }
    for backend in &mut spec.groups {
        // AWS always preserves the addresses of UDP.
        if !backend.is_masqueraded
            || backend.protocol.has_udp()
            || backend.attributes.contains_key(PRESERVE_CLIENT_IP)
        {
            continue;
        }
        if applies {
            backend
                .attributes
                .insert(PRESERVE_CLIENT_IP.into(), "false".into());
        } else {
            builder.keeps_old_default(
                "drops a pod's connection whenever that comes back to the pod's own node",
                &fix,
            );
        }
    }
}

/// `backend-protocol: https` means TLS, except on a port that has been serving plain text in spite
/// of it. Those pods evidently expect plain text.
pub(super) fn keep_plain_text(
    builder: &mut PlanBuilder<'_>,
    wanted: &mut Backend,
    live: Option<(&ObservedListener, &TargetGroup)>,
) {
    if !builder.desired.backends.is_https || wanted.protocol != Protocol::Tls {
        return;
    }
    let port = wanted.key;
    let plain = format!("{PLAIN_HTTPS}:{port}");
    let was_plain = builder.context.memory.settings.contains(&plain);
    // A listener that was deleted by hand comes back as it was.
    let is_plain = live.map_or(was_plain, |(listener, group)| {
        (listener.front.protocol, group.protocol) == (Protocol::Tls, Protocol::Tcp)
    });
    let is_edit = builder
        .accepted
        .is_some_and(|accepted| !accepted.backends.is_https);
    let is_kept = is_plain && was_plain && !is_edit;
    if !is_kept && builder.takes_default(&format!("https-is-tls:{port}"), !is_plain || is_edit) {
        return;
    }
    builder.memory.settings.insert(plain);
    wanted.protocol = Protocol::Tcp;
    let finding =
        format!("sends the pods plain text on port {port}, though backend-protocol is https");
    let fix = "set that annotation to ssl if the pods speak TLS, and otherwise to tcp";
    let text = format!("the load balancer {finding}; {fix}");
    builder.warn(SpecField::Protocols, text);
    builder.keeps_old_default(finding, fix);
}

/// Keeps idle connections for as long as the Service's Classic load balancer would.
pub(super) fn keep_idle_timeout(
    builder: &mut PlanBuilder<'_>,
    spec: &mut V2Spec,
    live: &[ObservedListener],
) {
    let Some(seconds) = spec.idle_seconds else {
        return;
    };
    let is_edit = builder
        .accepted
        .and_then(|accepted| accepted.class.v2())
        .is_some_and(|accepted| accepted.idle_seconds != spec.idle_seconds);
    let has_it = live
        .iter()
        .any(|live| live.attributes.get(IDLE_TIMEOUT) == Some(&seconds.to_string()));
    let applies = builder.takes_default("idle-timeout", is_edit || has_it);
    for listener in &mut spec.listeners {
        if !listener.front.protocol.has_attributes()
            || listener.attributes.contains_key(IDLE_TIMEOUT)
        {
            continue;
        }
        if applies {
            listener
                .attributes
                .insert(IDLE_TIMEOUT.into(), seconds.to_string());
        } else {
            let (protocol, port) = (listener.front.protocol, listener.port);
            builder.keeps_old_default(
format!("does not go by connection-idle-timeout on port {port}"),
format!("set the annotation listener-attributes.{protocol}-{port} to {IDLE_TIMEOUT}={seconds}"),
);
        }
    }
}
