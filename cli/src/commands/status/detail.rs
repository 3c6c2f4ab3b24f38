//! `elbow status NAME`: all that is known about one load balancer.

use elbow_core::base::Port;
use elbow_core::base::message::listed;
use elbow_core::model::health::ListenerHealth;
use elbow_core::model::replacement::{Progress, Summary};

use anstyle::Style;
use elbow_core::base::{MINUTE, Millis};
use elbow_core::event::report::Outcome;
use elbow_core::model::health::{Checkup, Flow, Layout, ListenerLayout};
use elbow_engine::BalancerStatus;

use super::{outcome, verdict};
use crate::screen::{BAD, BOLD, GOOD, PLAIN, WARN, ago, finding, paint, table};

pub(super) fn style(health: &Checkup) -> Style {
    match health.summary.state {
        Flow::Healthy => GOOD,
        Flow::Unknown => WARN,
        Flow::Unhealthy => BAD,
    }
}

pub(super) fn lines(balancer: &BalancerStatus, now: Millis) -> Vec<String> {
    let (result, (style, word)) = (balancer.result.as_ref(), verdict(balancer));
    let mut lines = fields(balancer, now);
    if let Some(layout) = &balancer.layout {
        lines.push(String::new());
        lines.extend(listeners(layout, balancer.health.as_ref()));
        lines.push(String::new());
        if !balancer.is_binding() {
            lines.extend(admitted(layout, balancer));
        }
        lines.extend(health(balancer, now));
    }
    if balancer.is_gone() && !balancer.is_binding() {
        let text = "The load balancer is not in AWS. The next sweep makes it again under a new DNS name, and \
                    `elbow sync` does that now.";
        lines.push(paint(BAD, text));
    }
    lines.extend(balancer.contests.iter().map(finding));
    let said = result.map_or(&[][..], |result| &result.messages);
    let news = balancer.hazard().filter(|&hazard| !said.contains(hazard));
    lines.extend(said.iter().chain(news).map(finding));
    let planned = result.map_or(&[][..], |result| &result.actions);
    let actions = if balancer.live.is_some() {
        balancer.differences()
    } else {
        planned
    };
    let actions = actions.iter().filter(|_| !balancer.is_gone());
    lines.extend(actions.map(|action| paint(PLAIN, format_args!("would {action}"))));
    let is_unhealthy = balancer
        .health
        .as_ref()
        .is_some_and(|health| health.summary.state == Flow::Unhealthy);
    let state = if is_unhealthy && !balancer.is_gone() {
        paint(BAD, format_args!("{word}, and unhealthy"))
    } else {
        paint(style, word)
    };
    let title = format!("{}: {state}", paint(BOLD, &balancer.name));
    let indented = lines
        .into_iter()
        .map(|line| format!("  {line}").trim_end().into());
    [title].into_iter().chain(indented).collect()
}

/// The step of a replacement, and the time that is left.
pub(super) fn replacement(step: &Summary, now: Millis) -> String {
    match (step.progress, step.progress.ends_at()) {
        (_, Some(end)) => {
            let minutes = end.saturating_sub(now).div_ceil(MINUTE);
            format!(
                "retiring the old one, {} h {} min left",
                minutes / 60,
                minutes % 60
            )
        }
        (Progress::Building { .. }, _) => "building the new one".into(),
        (Progress::Published { .. }, _) => "the hostname has moved".into(),
        (Progress::Retiring { .. }, _) => "the old one waits for --remove-old".into(),
        (Progress::Removing, _) => "removing the other one".into(),
    }
}

fn fields(balancer: &BalancerStatus, now: Millis) -> Vec<String> {
    // The names of what was deleted are remembered, until a later look confirms that it is gone.
    let is_gone = outcome(balancer) == Some(Outcome::Deleted);
    let all = |items: &[String]| Some(items.join(", ")).filter(|text| !text.is_empty() && !is_gone);
    let layout = balancer.layout.as_ref();
    let targets = balancer.targets.as_ref().map(|targets| {
        let ids: Vec<_> = targets.iter().map(Into::into).collect();
        all(&ids).unwrap_or("none".into())
    });
    let fields = [
        ("Key", Some(balancer.key.clone())),
        ("Service", balancer.service.clone()),
        (
            "Hostname",
            balancer
                .result
                .as_ref()
                .and_then(|result| result.hostname.clone()),
        ),
        (
            "Class",
            layout.map(|layout| {
                listed(
                    [&layout.class, &layout.scheme]
                        .into_iter()
                        .filter(|word| !word.is_empty()),
                )
            }),
        ),
        (
            "AWS's state",
            balancer
                .health
                .as_ref()
                .and_then(|health| health.provisioning.clone()),
        ),
        (
            "Origin",
            balancer
                .origin
                .map(|origin| format!("{origin:?}").to_lowercase()),
        ),
        (
            if balancer.is_binding() {
                "Sources"
            } else {
                "Clients"
            },
            layout
                .filter(|_| !is_gone)
                .map(|layout| all(&layout.clients).unwrap_or("none".into())),
        ),
        (
            "Certificates",
            layout.and_then(|layout| all(&layout.certificates)),
        ),
        (
            "Replacement",
            balancer
                .result
                .as_ref()
                .and_then(|result| result.replacement.as_ref())
                .map(|step| format!("{}. {}", replacement(step, now), step.message)),
        ),
        ("Targets", targets),
        ("Target groups", all(&balancer.target_groups)),
        ("Own group", all(&balancer.security_groups)),
        ("Checked", balancer.checked_at.map(|time| ago(time, now))),
        (
            "Failing since",
            balancer.failing_since.map(|time| ago(time, now)),
        ),
        ("In progress", balancer.in_progress.then(|| "yes".into())),
    ];
    let line = |(label, value): (&str, Option<String>)| {
        Some(format!(
            "{:15}{}",
            format!("{label}:"),
            paint(PLAIN, value?)
        ))
    };
    fields.into_iter().filter_map(line).collect()
}

fn listeners(layout: &Layout, health: Option<&Checkup>) -> Vec<String> {
    let row = |listener: &ListenerLayout| {
        let is_its = |counts: &&ListenerHealth| {
            counts.port == listener.port
                && counts
                    .backend
                    .as_ref()
                    .is_none_or(|backend| *backend == listener.backend)
        };
        let counts = health.and_then(|health| health.listeners.iter().find(is_its));
        let healthy = counts.map_or((PLAIN, "?".into()), |counts| {
            (
                if counts.healthy > 0 { GOOD } else { BAD },
                format!("{}/{}", counts.healthy, counts.registered),
            )
        });
        [
            (PLAIN, format!("{}:{}", listener.protocol, listener.port)),
            (PLAIN, listener.backend.clone()),
            (
                PLAIN,
                if listener.proxy_protocol { "on" } else { "off" }.into(),
            ),
            (PLAIN, listener.check.clone()),
            healthy,
        ]
    };
    let rows: Vec<_> = layout.listeners.iter().map(row).collect();
    if [Layout::BINDING, Layout::APPLICATION].contains(&layout.class.as_str()) {
        let rows = Vec::from_iter(
            rows.into_iter()
                .map(|[_, backend, _, check, healthy]| [backend, check, healthy]),
        );
        return table(["TO", "CHECK", "HEALTHY"], &rows);
    }
    table(["LISTENER", "TO NODES", "PROXY", "CHECK", "HEALTHY"], &rows)
}

/// Who can really connect, if AWS has just been asked.
fn admitted(layout: &Layout, balancer: &BalancerStatus) -> Vec<String> {
    let Some(live) = &balancer.live else {
        return Vec::new();
    };
    let row = |listener: &ListenerLayout| {
        let clients = match live
            .admitted
            .get(&listener.port)
            .map_or(&[][..], Vec::as_slice)
        {
            [] => (BAD, "nobody".into()),
            clients => (PLAIN, listed(clients)),
        };
        [
            (PLAIN, format!("{}:{}", listener.protocol, listener.port)),
            clients,
        ]
    };
    // An Ingress's layout has a row for each backend, and none for a port.
    let of_port = |&port: &Port| ListenerLayout {
        port,
        protocol: "TCP".into(),
        ..ListenerLayout::default()
    };
    let ports = if balancer.is_ingress() {
        &live.admitted.keys().map(of_port).collect()
    } else {
        &layout.listeners
    };
    let rows = Vec::from_iter(ports.iter().map(row));
    [
        table(["LISTENER", "AWS ADMITS"], &rows),
        vec![String::new()],
    ]
    .concat()
}

fn health(balancer: &BalancerStatus, now: Millis) -> Vec<String> {
    let Some(health) = &balancer.health else {
        let text = format!(
            "Health is not known until the next watch. `elbow status {} --live` reads it now.",
            balancer.name
        );
        return vec![paint(WARN, text)];
    };
    let (when, message) = (ago(health.summary.checked_at, now), &health.summary.message);
    let mut lines = vec![format!("Health, {when}: {}", paint(style(health), message))];
    for ailment in &health.ailments {
        let style = if ailment.expected { PLAIN } else { BAD };
        lines.extend([
            format!("  {}", paint(style, ailment.targets.join(", "))),
            paint(PLAIN, format_args!("    AWS says:     {}", ailment.reason)),
            paint(
                PLAIN,
                format_args!("    Likely cause: {}", ailment.likely_cause),
            ),
        ]);
    }
    lines
}
