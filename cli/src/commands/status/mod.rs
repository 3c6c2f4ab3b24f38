//! `elbow status`: what the stack knows, and with `--live` how AWS compares with that.

mod detail;
mod rules;

use std::process::ExitCode;

use anstyle::Style;
use anyhow::Context;
use aws_sdk_sqs::types::QueueAttributeName;
use elbow_aws::Faulty;
use elbow_core::base::Millis;
use elbow_core::base::message::{Message, Severity, listed};
use elbow_core::event::report::{Outcome, Report};
use elbow_core::input::ingress;
use elbow_core::input::service::annotations::PREFIX;
use elbow_core::model::health::Flow;
use elbow_core::plan::application;
use elbow_engine::{BalancerStatus, Status};
use futures::TryFutureExt;
use serde::Serialize;

use super::WATCH_SILENCE;
use super::{relay_mismatch, relay_silence, snapshot_trouble};
use crate::screen::{BAD, GOOD, PLAIN, Screen, WARN, ago, count, finding, paint, table};
use crate::site::{DEAD_LETTERS, Site};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview {
    #[serde(flatten)]
    status: Status,
    /// Absent if the queue's URL is not known.
    dead_letters: Option<usize>,
    /// The writes that the routes have just been found to need.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    route_differences: Vec<String>,
}

#[derive(Serialize)]
struct Detail<'a> {
    #[serde(flatten)]
    balancer: &'a BalancerStatus,
    /// The load balancer that an Ingress shares.
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<&'a application::Overview>,
}

pub async fn run(
    site: &Site,
    name: Option<&str>,
    live: bool,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let engine = site.deployed()?;
    let (mut status, dead_letters) =
        futures::try_join!(engine.status().err_into(), dead_letters(site))?;
    if let Some(url) = name.filter(|name| name.contains("://")) {
        return rules::trace(&status, url, screen);
    }
    match name {
        Some(name) => status.balancers = vec![take(&mut status.balancers, name)?],
        None => status.balancers.retain(|balancer| !is_over(balancer)),
    }
    if live {
        screen
            .during("Reading AWS", engine.refresh(&mut status.balancers))
            .await?;
    }

    match status.balancers.first().filter(|_| name.is_some()) {
        Some(balancer) => {
            let group = status
                .groups
                .iter()
                .find(|group| group.members.contains(&balancer.name));
            screen.show(&Detail { balancer, group }, || {
                [
                    detail::lines(balancer, site.now()),
                    group.map(rules::lines).unwrap_or_default(),
                ]
                .concat()
            });
        }
        None => {
            let mut route_differences = Vec::new();
            if live {
                let preview = engine.preview_routes(&engine.known_nodes().await?).await?;
                route_differences.extend(preview.actions.iter().map(ToString::to_string));
            }
            let overview = Overview {
                status,
                dead_letters,
                route_differences,
            };
            screen.show(&overview, || summary(&overview, site));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether there is nothing more to say of it.
pub(super) fn is_over(balancer: &BalancerStatus) -> bool {
    balancer.current && matches!(outcome(balancer), Some(Outcome::Deleted | Outcome::Ignored))
}

/// Takes out the row that a person means by this name. Of namesakes, that is the one that is still there.
pub(super) fn take(rows: &mut Vec<BalancerStatus>, name: &str) -> anyhow::Result<BalancerStatus> {
    let known = listed(rows.iter().filter(|row| !is_over(row)).map(|row| &row.name));
    let matching = rows.extract_if(.., |row| row.is_called(name));
    let row = matching.min_by_key(|row| {
        (
            is_over(row),
            row.is_going,
            row.is_binding(),
            row.is_ingress(),
        )
    });
    row.with_context(|| format!("elbow has no load balancer called {name}; it has {known}"))
}

pub async fn dead_letters(site: &Site) -> anyhow::Result<Option<usize>> {
    let Ok(queue) = site.variable(DEAD_LETTERS) else {
        return Ok(None);
    };
    let names = vec![
        QueueAttributeName::ApproximateNumberOfMessages,
        QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
    ];
    let request = site
        .sqs
        .get_queue_attributes()
        .queue_url(queue)
        .set_attribute_names(Some(names.clone()));
    let attributes = Box::pin(request.send())
        .await
        .or_fault()
        .context("cannot read the dead-letter queue")?
        .attributes
        .unwrap_or_default();
    Ok(Some(
        names
            .iter()
            .filter_map(|name| attributes.get(name)?.parse::<usize>().ok())
            .sum(),
    ))
}

fn outcome(balancer: &BalancerStatus) -> Option<Outcome> {
    balancer.result.as_ref().map(|result| result.outcome)
}

pub(super) fn describe(outcome: Option<Outcome>) -> (Style, &'static str) {
    let style = match outcome {
        Some(Outcome::Ready) => GOOD,
        None | Some(Outcome::Waiting) => WARN,
        Some(Outcome::Refused | Outcome::Failed) => BAD,
        Some(Outcome::Deleted | Outcome::Ignored | Outcome::Planned) => PLAIN,
    };
    (style, outcome.map_or("pending", Outcome::as_str))
}

/// What AWS has shown since overrules the last result.
fn verdict(balancer: &BalancerStatus) -> (Style, String) {
    let (style, word) = match outcome(balancer).filter(|_| balancer.current) {
        _ if balancer.is_gone() => (BAD, "gone"),
        Some(Outcome::Ready)
            if !balancer.differences().is_empty() || balancer.hazard().is_some() =>
        {
            (BAD, "drifted")
        }
        Some(Outcome::Ready) if !balancer.contests.is_empty() => (BAD, "contested"),
        outcome => describe(outcome),
    };
    (style, word.into())
}

/// The one thing most worth knowing, cut to fit a table.
fn headline(balancer: &BalancerStatus, now: Millis) -> String {
    const WIDTH: usize = 70;
    let Some(result) = &balancer.result else {
        return String::new();
    };
    let illness = balancer
        .health
        .as_ref()
        .map(|health| &health.summary)
        .filter(|health| health.state != Flow::Healthy);
    let message = result
        .messages
        .iter()
        .find(|message| message.severity != Severity::Info);
    let text = match message {
        _ if let Some(contest) = balancer.contests.first() => contest.text.clone(),
        _ if let Some(hazard) = balancer.hazard() => hazard.text.clone(),
        _ if let [first, ..] = balancer.differences()
            && !balancer.is_gone()
            && !message.is_some_and(Message::is_error) =>
        {
            format!("would {first}")
        }
        _ if let Some(illness) = illness.filter(|_| !message.is_some_and(Message::is_error)) => {
            illness.message.clone()
        }
        _ if !result.actions.is_empty() => {
            format!("would make {}", count(result.actions.len(), "change"))
        }
        _ if let Some(step) = result
            .replacement
            .as_ref()
            .filter(|_| !message.is_some_and(Message::is_error)) =>
        {
            format!("replacing: {}", detail::replacement(step, now))
        }
        Some(message) => match message
            .field
            .split_once(PREFIX)
            .or(message.field.split_once(ingress::annotations::PREFIX))
        {
            Some((_, annotation)) => {
                format!("{}: {}", annotation.trim_end_matches(']'), message.text)
            }
            None => message.to_string(),
        },
        None => String::new(),
    };
    if text.chars().count() > WIDTH {
        format!("{text:.0$}...", WIDTH - 3)
    } else {
        text
    }
}

/// Healthy out of registered targets, for the listener that is worst off.
fn healthy(balancer: &BalancerStatus) -> (Style, String) {
    match (&balancer.health, &balancer.targets) {
        (Some(health), _) => (
            detail::style(health),
            format!("{}/{}", health.summary.healthy, health.summary.registered),
        ),
        (None, Some(targets)) => (PLAIN, format!("?/{}", targets.len())),
        (None, None) => (PLAIN, "-".into()),
    }
}

/// The mode, the versions, and how old the figures for health are.
fn about_the_stack(status: &Status, site: &Site) -> Vec<String> {
    let stack = super::stack(status, site);
    let version = |version: &str| {
        if version.is_empty() {
            "unknown".into()
        } else {
            paint(PLAIN, version)
        }
    };
    let relay = version(status.relay.as_ref().map_or("", |relay| &relay.version));
    let mut lines = vec![
        format!("Mode:          {}", paint(PLAIN, &stack.mode)),
        format!(
            "Versions:      stack {}, relay {relay}, this CLI {}",
            version(&stack.version),
            env!("CARGO_PKG_VERSION")
        ),
    ];
    lines.extend(
        relay_mismatch(status, site)
            .map(|text| format!("  {}", finding(&Message::error("", text)))),
    );
    let readings = status
        .balancers
        .iter()
        .filter_map(|balancer| Some(balancer.health.as_ref()?.summary.checked_at));
    let has_stopped = |time: &Millis| site.now() > time + WATCH_SILENCE;
    lines.extend(status.watched_at.filter(has_stopped).map(|time| {
        let text = format!(
            "the last watch of health was {}; see `elbow doctor`",
            ago(time, site.now())
        );
        format!("  {}", finding(&Message::error("", text)))
    }));
    lines.extend(readings.min().map(|oldest| {
        let watch = status
            .watched_at
            .map(|time| format!(", last watch {}", ago(time, site.now())));
        format!(
            "Health:        oldest full reading {}{}",
            ago(oldest, site.now()),
            watch.unwrap_or_default()
        )
    }));
    lines
}

/// A binding has no hostname of its own.
fn place(result: &Report) -> Option<String> {
    let group = result.target_groups.first();
    result
        .hostname
        .clone()
        .or(group.map(|name| format!("(target group {name})")))
}

fn balancer_table(status: &Status, now: Millis) -> Vec<String> {
    const HEADINGS: [&str; 7] = [
        "NAME", "RESULT", "CLASS", "SCHEME", "HEALTHY", "HOSTNAME", "DETAIL",
    ];
    if status.balancers.is_empty() {
        return vec!["No load balancers.".into()];
    }
    let cell = |text: Option<&String>| (PLAIN, text.map_or("-", String::as_str).to_owned());
    let row = |balancer: &BalancerStatus| {
        let (layout, result) = (balancer.layout.as_ref(), balancer.result.as_ref());
        [
            (PLAIN, balancer.name.clone()),
            verdict(balancer),
            cell(layout.map(|layout| &layout.class)),
            cell(
                layout
                    .map(|layout| &layout.scheme)
                    .filter(|scheme| !scheme.is_empty()),
            ),
            healthy(balancer),
            cell(result.and_then(place).as_ref()),
            (PLAIN, headline(balancer, now)),
        ]
    };
    table(HEADINGS, &Vec::from_iter(status.balancers.iter().map(row)))
}

fn summary(overview: &Overview, site: &Site) -> Vec<String> {
    let (status, now) = (&overview.status, site.now());
    let mut lines = balancer_table(status, now);
    let routes = match &status.routes {
        _ if site.settings.pod_cidrs.is_empty() => paint(PLAIN, "off"),
        _ if !overview.route_differences.is_empty() => paint(
            BAD,
            format_args!(
                "drifted; elbow would {}",
                listed(&overview.route_differences)
            ),
        ),
        _ if !status.contested_routes.is_empty() => {
            paint(BAD, "contested; `--live` shows which are missing")
        }
        Some(routes) if routes.checked_at > 0 => {
            let text = format!(
                "{} routed, {} not, checked {}",
                count(routes.routed, "Node"),
                routes.unrouted,
                ago(routes.checked_at, now)
            );
            paint(if routes.unrouted == 0 { GOOD } else { BAD }, text)
        }
        _ => paint(WARN, "not looked at yet"),
    };
    let relay = match (status.relay_heard_at, snapshot_trouble(status, now)) {
        (None, _) => paint(
            WARN,
            "never heard; until it is, no target or route is removed because its Node is missing",
        ),
        (Some(time), _) if now.saturating_sub(time) > relay_silence(site) => {
            paint(BAD, format_args!("last heard {}", ago(time, now)))
        }
        (Some(time), Some(trouble)) => paint(
            WARN,
            format_args!("last heard {}, but {trouble}", ago(time, now)),
        ),
        (Some(time), None) => format!("last heard {}", ago(time, now)),
    };
    let dead_letters = match overview.dead_letters {
        None => paint(
            PLAIN,
            format_args!("unknown; pass --stack, or set {DEAD_LETTERS}"),
        ),
        Some(0) => "0".into(),
        Some(number) => paint(BAD, format_args!("{number}; see `elbow redrive --dry-run`")),
    };
    lines.push(String::new());
    lines.extend(about_the_stack(status, site));
    lines.push(format!("Routes:        {routes}"));
    let messages = status
        .routes
        .iter()
        .flat_map(|routes| &routes.messages)
        .chain(&status.contested_routes);
    lines.extend(messages.map(|message| format!("  {}", finding(message))));
    lines.extend([
        format!("Relay:         {relay}"),
        format!("Dead letters:  {dead_letters}"),
    ]);
    lines.extend(
        (!status.draining.is_empty())
            .then(|| format!("Draining:      {}", paint(PLAIN, listed(&status.draining)))),
    );
    let held = status.held.iter();
    lines.extend(held.map(|held| format!("Held:          {}", paint(BAD, held))));
    let violations = status.out_of_bounds.iter();
    lines.extend(violations.map(|text| format!("Out of bounds: {}", paint(BAD, text))));
    lines
}
