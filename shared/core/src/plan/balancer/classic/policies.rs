//! A Classic load balancer's policies: the PROXY header, and the TLS versions that it accepts.

use std::collections::BTreeSet;

use crate::base::Port;
use crate::cloud::action::Action;
use crate::cloud::classic::{Change, Listener, Observed, Policy};
use crate::model::balancer::ClassicSpec;
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::balancer::defaults::{CLASSIC_TLS_POLICY, TLS_POLICY, accepts_old_tls};
use crate::plan::balancer::stages::Stage;

fn push(builder: &mut PlanBuilder<'_>, stage: Stage, change: Change) {
    let name = builder.name.clone();
    builder.push(stage, Action::Classic { name, change });
}

/// Makes a policy when it is first needed. One that is attached to nothing has no effect, and stays.
fn define(builder: &mut PlanBuilder<'_>, policy: Policy, found: &Observed) {
    if !found.policies.contains(&policy.name()) {
        push(builder, Stage::Attach, Change::CreatePolicy(policy));
    }
}

pub(super) fn proxy_protocol(builder: &mut PlanBuilder<'_>, spec: &ClassicSpec, found: &Observed) {
    let name = Policy::ProxyProtocol.name();
    if !spec.proxy_ports.is_empty() {
        define(builder, Policy::ProxyProtocol, found);
    }
    let live = &found.backend_policies;
    for &port in BTreeSet::from_iter(live.keys().chain(&spec.proxy_ports)) {
        let mut policies = live.get(&port).cloned().unwrap_or_default();
        let changed = if spec.proxy_ports.contains(&port) {
            policies.insert(name.clone())
        } else {
            policies.remove(&name)
        };
        // A port that is going keeps the header for as long as its listener is there.
        let in_use = spec
            .listeners
            .iter()
            .any(|listener| listener.instance_port == port);
        if changed {
            let stage = if in_use { Stage::Backends } else { Stage::Last };
            let change = Change::SetBackendPolicies { port, policies };
            push(builder, stage, change);
        }
    }
}

/// `remade` are the ports whose listener is made anew, and so has no policies.
pub(super) fn negotiation(
    builder: &mut PlanBuilder<'_>,
    spec: &ClassicSpec,
    wanted: &[Listener],
    remade: &BTreeSet<Port>,
    found: &Observed,
) {
    builder.manages(TLS_POLICY, spec.tls_policy.is_some());
    let mut needed = None;
    for listener in wanted {
        let port = listener.port;
        let before = found.listener_policies.get(&port);
        let before = before.cloned().unwrap_or_default();
        // A listener has one negotiation policy. Any that is not about cookies is taken to be it.
        let (for_cookies, for_tls): (BTreeSet<_>, BTreeSet<_>) = before
            .iter()
            .cloned()
            .partition(|name| found.stickiness_policies.contains(name));
        let mut policies = if listener.protocol.is_http() {
            for_cookies
        } else {
            BTreeSet::new()
        };
        if listener.protocol.is_encrypted() {
            let live = found.listeners.get(&port);
            let has_tls = live.is_some_and(|live| live.protocol.is_encrypted());
            let is_old = has_tls.then(|| for_tls.iter().all(|name| accepts_old_tls(name)));
            let name = spec.tls_policy.clone().or_else(|| {
                let is_needed = builder.needs_default_tls(port, is_old, CLASSIC_TLS_POLICY);
                is_needed.then(|| CLASSIC_TLS_POLICY.into())
            });
            match name.map(Policy::Negotiation) {
                Some(policy) => _ = policies.insert(needed.insert(policy).name()),
                None => policies.extend(for_tls),
            }
        }
        let current = if remade.contains(&port) {
            BTreeSet::new()
        } else {
            before
        };
        if policies != current {
            let change = Change::SetListenerPolicies { port, policies };
            push(builder, Stage::Tidy, change);
        }
    }
    if let Some(policy) = needed {
        define(builder, policy, found);
    }
}
