//! `elbow status`: what the stack knows, without a call to EC2 or ELB.

use std::process::ExitCode;

use anstyle::Style;
use anyhow::Context;
use aws_sdk_sqs::types::QueueAttributeName;
use elbow_aws::Faulty;
use elbow_core::base::Millis;
use elbow_core::base::message::{Severity, listed};
use elbow_core::event::report::Outcome;
use elbow_core::input::service::annotations::PREFIX;
use elbow_engine::{BalancerStatus, Status};
use futures::TryFutureExt;
use serde::Serialize;

use super::{RELAY_SILENCE, snapshot_trouble};
use crate::screen::{BAD, BOLD, GOOD, PLAIN, Screen, WARN, ago, count, finding, paint, table};
use crate::site::{DEAD_LETTERS, Site};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Overview {
    #[serde(flatten)]
    status: Status,
    /// Absent if the queue's URL is not known.
    dead_letters: Option<usize>,
}

pub async fn run(site: &Site, name: Option<&str>, screen: &Screen) -> anyhow::Result<ExitCode> {
    let engine = site.deployed()?;
    let (mut status, dead_letters) = futures::try_join!(engine.status().err_into(), dead_letters(site))?;
    let is_over = |balancer: &BalancerStatus| {
        balancer.current && matches!(outcome(balancer), Some(Outcome::Deleted | Outcome::Ignored))
    };
    if let Some(name) = name {
        let matching = status.balancers.iter().filter(|balancer| balancer.is_called(name));
        let known = || {
            listed(
                status.balancers.iter().filter(|balancer| !is_over(balancer)).map(|balancer| &balancer.name),
            )
        };
        let balancer = matching
            .min_by_key(|balancer| is_over(balancer))
            .with_context(|| format!("elbow knows no {name}; it knows {}", known()))?;
        screen.show(balancer, || detail(balancer, site.now()));
    } else {
        status.balancers.retain(|balancer| !is_over(balancer));
        let overview = Overview { status, dead_letters };
        screen.show(&overview, || summary(&overview, site));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn dead_letters(site: &Site) -> anyhow::Result<Option<usize>> {
    let Ok(queue) = site.variable(DEAD_LETTERS) else { return Ok(None) };
    let names = vec![
        QueueAttributeName::ApproximateNumberOfMessages,
        QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
    ];
    let request = site.sqs.get_queue_attributes().queue_url(queue).set_attribute_names(Some(names.clone()));
    let attributes = Box::pin(request.send())
        .await
        .or_fault()
        .context("cannot read the dead-letter queue")?
        .attributes
        .unwrap_or_default();
    Ok(Some(names.iter().filter_map(|name| attributes.get(name)?.parse::<usize>().ok()).sum()))
}

fn outcome(balancer: &BalancerStatus) -> Option<Outcome> {
    balancer.result.as_ref().map(|result| result.outcome)
}

fn verdict(balancer: &BalancerStatus) -> (Style, String) {
    let (style, word) = match outcome(balancer).filter(|_| balancer.current) {
        None => (WARN, "pending"),
        Some(Outcome::Ready) => (GOOD, "ready"),
        Some(Outcome::Waiting) => (WARN, "waiting"),
        Some(Outcome::Refused) => (BAD, "refused"),
        Some(Outcome::Failed) => (BAD, "failed"),
        Some(Outcome::Deleted) => (PLAIN, "deleted"),
        Some(Outcome::Ignored) => (PLAIN, "ignored"),
        Some(Outcome::Planned) => (PLAIN, "planned"),
    };
    (style, word.into())
}

/// The one thing most worth knowing, cut to fit a table.
fn headline(balancer: &BalancerStatus) -> String {
    const WIDTH: usize = 70;
    let Some(result) = &balancer.result else { return String::new() };
    let text = match result.messages.iter().find(|message| message.severity != Severity::Info) {
        _ if !result.actions.is_empty() => format!("would make {}", count(result.actions.len(), "change")),
        Some(message) => match message.field.split_once(PREFIX) {
            Some((_, annotation)) => format!("{}: {}", annotation.trim_end_matches(']'), message.text),
            None => message.to_string(),
        },
        None => String::new(),
    };
    if text.chars().count() > WIDTH { format!("{text:.0$}...", WIDTH - 3) } else { text }
}

fn summary(Overview { status, dead_letters }: &Overview, site: &Site) -> Vec<String> {
    let (now, dash) = (site.now(), || "-".to_owned());
    let row = |balancer: &BalancerStatus| {
        let hostname = balancer.result.as_ref().and_then(|result| result.hostname.clone());
        [
            (PLAIN, balancer.name.clone()),
            verdict(balancer),
            (PLAIN, balancer.targets.as_ref().map_or_else(dash, |targets| targets.len().to_string())),
            (PLAIN, hostname.unwrap_or_else(dash)),
            (PLAIN, headline(balancer)),
        ]
    };
    let mut lines = match status.balancers.iter().map(row).collect::<Vec<_>>().as_slice() {
        [] => vec!["No load balancers.".into()],
        rows => table(["NAME", "RESULT", "TARGETS", "HOSTNAME", "DETAIL"], rows),
    };
    let routes = match &status.routes {
        _ if site.settings.pod_cidrs.is_empty() => paint(PLAIN, "off"),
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
        (None, _) => paint(WARN, "never heard; until it is, nothing is removed for want of a Node"),
        (Some(time), _) if now > time + RELAY_SILENCE => {
            paint(BAD, format_args!("last heard {}", ago(time, now)))
        }
        (Some(time), Some(trouble)) => {
            paint(WARN, format_args!("last heard {}, but {trouble}", ago(time, now)))
        }
        (Some(time), None) => format!("last heard {}", ago(time, now)),
    };
    let dead_letters = match dead_letters {
        None => paint(PLAIN, format_args!("unknown; pass --stack, or set {DEAD_LETTERS}")),
        Some(0) => "0".into(),
        Some(number) => paint(BAD, format_args!("{number}; see `elbow redrive --dry-run`")),
    };
    lines.extend([String::new(), format!("Routes:        {routes}")]);
    lines.extend(
        status
            .routes
            .iter()
            .flat_map(|routes| &routes.messages)
            .map(|message| format!("  {}", finding(message))),
    );
    lines.extend([format!("Relay:         {relay}"), format!("Dead letters:  {dead_letters}")]);
    lines.extend(
        (!status.draining.is_empty())
            .then(|| format!("Draining:      {}", paint(PLAIN, listed(&status.draining)))),
    );
    lines.extend(status.held.iter().map(|held| format!("Held:          {}", paint(BAD, held))));
    lines
}

fn detail(balancer: &BalancerStatus, now: Millis) -> Vec<String> {
    let (result, (style, word)) = (balancer.result.as_ref(), verdict(balancer));
    // The names of what was deleted are remembered, until a later look confirms that it is gone.
    let is_gone = outcome(balancer) == Some(Outcome::Deleted);
    let all = |items: Vec<String>| Some(items.join(", ")).filter(|text| !text.is_empty() && !is_gone);
    let fields = [
        ("Key", Some(balancer.key.clone())),
        ("Hostname", result.and_then(|result| result.hostname.clone())),
        ("Origin", balancer.origin.map(|origin| format!("{origin:?}").to_lowercase())),
        (
            "Targets",
            balancer
                .targets
                .as_ref()
                .map(|targets| all(targets.iter().map(Into::into).collect()).unwrap_or("none".into())),
        ),
        ("Target groups", all(balancer.target_groups.clone())),
        ("Own group", all(balancer.security_groups.clone())),
        ("Checked", balancer.checked_at.map(|time| ago(time, now))),
        ("Failing since", balancer.failing_since.map(|time| ago(time, now))),
        ("In progress", balancer.in_progress.then(|| "yes".into())),
    ];
    let mut lines = vec![format!("{}: {}", paint(BOLD, &balancer.name), paint(style, word))];
    lines.extend(
        fields.into_iter().filter_map(|(label, value)| {
            Some(format!("  {:15}{}", format!("{label}:"), paint(PLAIN, value?)))
        }),
    );
    lines.extend(
        result.iter().flat_map(|result| &result.messages).map(|message| format!("  {}", finding(message))),
    );
    lines.extend(
        result
            .iter()
            .flat_map(|result| &result.actions)
            .map(|action| paint(PLAIN, format_args!("  would {action}"))),
    );
    lines
}
