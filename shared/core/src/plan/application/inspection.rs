//! Describes a member for people: what it opens up, and how its targets are.

use super::applicant::Applicant;
use super::context::Context;
use super::target_groups::Groups;
use super::{certificates, exposure, firewall};
use crate::base::{Millis, SECOND};
use crate::cloud::target::{BackendPool, Target};
use crate::model::application::{Application, Backend, Member};
use crate::model::health::{Layout, ListenerLayout, first_of};
use crate::plan::balancer::Status;
use crate::plan::guardrails;
use crate::plan::health::{Diagnosis, Inspection, PoolReading};

pub(super) fn describe(
    context: Context<'_>,
    applicant: &Applicant<'_>,
    member: &Member,
    (application, groups): (&Application, &Groups<'_>),
    status: &mut Status,
) {
    let exposure = exposure::within(context, member, application);
    let violations =
        guardrails::violations(context.settings, &member.source.to_string(), &exposure);
    status.out_of_bounds = violations.iter().map(ToString::to_string).collect();
    status.messages.extend(
        violations
            .iter()
            .map(|violation| violation.in_an_ingress(true)),
    );

    let (port, protocol) = member
        .ports
        .last_key_value()
        .map(|(&port, &protocol)| (port, protocol))
        .unwrap_or_default();
    let label = |backend: &Backend| format!("{}:{}", backend.key.service, backend.key.port);
    let listener = |backend: &Backend| ListenerLayout {
        port,
        protocol: protocol.to_string(),
        backend: label(backend),
        proxy_protocol: false,
        check: format!("{:.60}", backend.health_check.target()),
    };
    let layout = Layout {
        class: Layout::APPLICATION.into(),
        scheme: context.scheme(application).to_string(),
        clients: first_of(&exposure.clients),
        certificates: first_of(
            member
                .certificates
                .iter()
                .cloned()
                .chain(certificates::discovered_for(context, member)),
        ),
        listeners: member.backends.iter().map(listener).collect(),
    };
    let in_use = groups
        .kept
        .iter()
        .filter(|kept| context.is_in_use(&kept.group));
    let readings = in_use.filter_map(|kept| {
        let (backend, check) = (kept.backend?, &kept.group.health_check);
        let diagnose = |_: &Target, code: &str, reason, _| Diagnosis {
            expected: false,
            reason,
            likely_cause: likely_cause(code, backend),
        };
        Some(PoolReading {
            pool: Some(BackendPool::Group(kept.group.arn.clone())),
            listener_ports: vec![port],
            backend: Some(label(backend)),
            warm_up: Millis::from(check.interval.unwrap_or(15).saturating_mul(check.healthy))
                * SECOND,
            ..PoolReading::of(&kept.group.health, diagnose)
        })
    });
    let is_read = applicant.entry.look.is_some_and(|look| look.is_recheck);
    let inspection = Inspection {
        layout: layout.clone(),
        provisioning: context.balancer().map(|found| found.state.clone()),
        admitted: member
            .ports
            .keys()
            .map(|&port| (port, firewall::admitted(context, port)))
            .collect(),
        pools: Some(Vec::from_iter(readings)).filter(|pools| is_read && !pools.is_empty()),
        ..Inspection::default()
    };
    status.inspection = context.balancer().map(|_| inspection);
    (status.layout, status.exposure) = (Some(layout), Some(exposure));
}

fn likely_cause(code: &str, backend: &Backend) -> String {
    let path = backend.health_check.probe.path().unwrap_or("/");
    match code {
        "Target.NotInUse" => "the load balancer has no subnet in the target's zone; add or tag one".into(),
        "Target.ResponseCodeMismatch" => format!("the targets answer {path:.50} with a code that the check does not accept; set healthcheck-path or success-codes"),
        _ => "nothing answers the check; see that the pods are ready, that backend-protocol is theirs, and that their security group admits the load balancer".into(),
    }
}
