//! Describes a binding's own targets as they were found. Other people's say nothing of its health.

use super::fit::Fit;
use super::{Context, instances};
use crate::base::{Millis, SECOND};
use crate::cloud::rules::Peer;
use crate::cloud::target::{BackendPool, Target};
use crate::model::exposure::Exposure;
use crate::model::health::{Layout, ListenerLayout};
use crate::plan::health::{Diagnosis, Inspection, PoolReading};
use crate::plan::record::BalancerRecord;

pub(super) fn of(context: Context<'_>, fit: &Fit<'_>, record: &BalancerRecord) -> Inspection {
    let (group, check) = (fit.group, &fit.group.health_check);
    let on_record = || record.targets.as_ref()?.pools.first()?.shared_port();
    let node_port = fit
        .port
        .as_ref()
        .ok()
        .map(|port| port.node_port)
        .or_else(on_record)
        .unwrap_or_default();
    let (pool, health, backend) = if group.kind.is_ip {
        (
            BackendPool::Group(group.arn.clone()),
            context
                .pods
                .shares
                .own_part(group.health.clone(), context.set),
            "pods".into(),
        )
    } else {
        (
            instances::pool(group, node_port),
            context.own(group, node_port, Some(&fit.selector)).health,
            node_port.to_string(),
        )
    };

    let diagnose = |_: &Target, code: &str, reason, _| Diagnosis {
        expected: false,
        reason,
        likely_cause: likely_cause(fit, code).into(),
    };
    let reading = health
        .filter(|_| !group.balancers.is_empty())
        .map(|health| PoolReading {
            pool: Some(pool),
            listener_ports: vec![group.port],
            warm_up: Millis::from(check.interval.unwrap_or(30).saturating_mul(check.healthy))
                * SECOND,
            ..PoolReading::of(&health, diagnose)
        });

    let (protocol, path) = (
        check.probe.protocol(),
        check.probe.path().unwrap_or_default(),
    );
    let listener = ListenerLayout {
        port: group.port,
        protocol: group.protocol.to_string(),
        check: format!(
            "{protocol}:{}{path:.50}",
            check.port.map_or(backend.clone(), |port| port.to_string())
        ),
        backend: format!("{}:{backend}", group.protocol),
        proxy_protocol: false,
    };
    let mut clients = Vec::from_iter(
        fit.openings
            .iter()
            .map(|opening| opening.source.to_string()),
    );
    clients.dedup();
    let layout = Layout {
        class: Layout::BINDING.into(),
        clients,
        listeners: vec![listener],
        ..Layout::default()
    };
    Inspection {
        layout,
        pools: reading.map(|reading| vec![reading]),
        ..Inspection::default()
    }
}

/// What guardrails would have to allow. Its load balancer's scheme and clients are not known.
pub(super) fn exposure(context: Context<'_>, fit: &Fit<'_>) -> Exposure {
    let sources = fit.openings.iter().map(|opening| &opening.source);
    let is_outside = |source: &&Peer| matches!(source, Peer::Cidr(range) if !context.vpc.ranges().any(|own| own.contains(range)));
    let node_port = fit
        .port
        .as_ref()
        .ok()
        .filter(|_| !fit.group.kind.is_ip)
        .map(|port| port.node_port);
    Exposure {
        clients: sources.clone().filter(is_outside).cloned().collect(),
        resources: sources
            .filter(|source| !matches!(source, Peer::Cidr(_)))
            .map(Peer::to_string)
            .collect(),
        node_ports: node_port.into_iter().collect(),
        ..Exposure::default()
    }
}

fn likely_cause(fit: &Fit<'_>, code: &str) -> &'static str {
    match code {
        _ if fit.port.is_err() => "the binding's Service or its port is missing",
        "Target.NotInUse" => {
            "no listener forwards to the target group, or its load balancer has no subnet in the target's zone"
        }
        "Target.ResponseCodeMismatch" => {
            "the targets answer the check with an error; check the target group's health check path"
        }
        _ if fit.openings.is_empty() => {
            "nothing answers the check; add the load balancer's security group to the binding's networking, unless a rule admits it already"
        }
        _ => {
            "nothing answers the check; see that networking names the load balancer's security group and the check's port, and that the pods are ready"
        }
    }
}
