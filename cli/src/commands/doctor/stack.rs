//! The checks of a deployed stack: its relay, its sweep, its load balancers and its routes.

use elbow_core::base::Millis;
use elbow_core::base::message::{Message, listed};
use elbow_core::base::settings::Mode;
use elbow_core::cloud::effect::Effect;
use elbow_core::event::report::Outcome;
use elbow_core::event::request::ROUTES;
use elbow_core::model::health::Flow;
use elbow_core::plan::sweep::is_stuck;
use elbow_engine::{BalancerStatus, Status};

use super::signals;
use super::{Checks, Level};
use crate::commands::relay_mismatch;
use crate::commands::status::dead_letters;
use crate::screen::count;
use crate::site::Site;

pub(super) async fn check(
    site: &Site,
    status: &Status,
    switch_off: &str,
    checks: &mut Checks,
) -> anyhow::Result<()> {
    let engine = site.engine();
    if status.snapshot_complete {
        let orphans = engine.orphans().await?;
        let strangers: Vec<_> = orphans
            .iter()
            .filter(|orphan| orphan.kind.ends_with("load balancer"))
            .map(|orphan| &orphan.name)
            .collect();
        if !strangers.is_empty() {
            let finding = format!(
                "load balancers with the cluster's tag belong to no Service that elbow knows: {}",
                listed(strangers)
            );
            checks.add(
                "controllers",
                Level::Warning,
                finding,
                format!("if they are new, {switch_off}; if not, see `elbow orphans`"),
            );
        }
    }
    signals::check_relay(site, status, checks);
    if let Some(letters) = dead_letters(site).await?.filter(|&letters| letters > 0) {
        checks.add(
            "stack",
            Level::Error,
            count(letters, "dead letter"),
            "see `elbow redrive --dry-run`",
        );
    }
    signals::check_sweep(site, status, checks);
    signals::check_watch(site, status, checks);
    signals::check_trail(site, status, checks);
    signals::check_topic(site, checks).await;
    if let Some(mismatch) = relay_mismatch(status, site) {
        let fix = "give the chart the same values as the stack's parameters, which `elbow helm-values` prints; a relay that has just been upgraded needs a moment";
        checks.add("stack", Level::Error, mismatch, fix);
    }
    check_balancers(site, status, checks);
    check_rival(site, status, checks);
    check_routes(site, status, checks).await?;
    for violation in &status.out_of_bounds {
        let fix = "bring the Service within the guardrail, or widen that parameter";
        checks.add(
            "guardrails",
            Level::Error,
            format!("out of bounds: {violation}"),
            fix,
        );
    }
    for hold in &status.holds {
        let fix = format!("if that is right, run `elbow approve {}`", hold.name);
        checks.add("stack", Level::Error, format!("held: {}", hold.text), fix);
    }
    Ok(())
}

fn check_balancers(site: &Site, status: &Status, checks: &mut Checks) {
    for balancer in &status.balancers {
        for contest in &balancer.contests {
            add_error("controllers", &balancer.name, contest, checks);
        }
        if let Some(hazard) = balancer.hazard() {
            add_error("balancers", &balancer.name, hazard, checks);
        }
        if let Some((level, finding)) = trouble(balancer, site.now()) {
            let name = &balancer.name;
            checks.add(
                "balancers",
                level,
                format!("{name} {finding}"),
                format!("see `elbow status {name} --live`"),
            );
        }
    }
    let is_unread =
        |balancer: &&BalancerStatus| balancer.layout.is_some() && balancer.health.is_none();
    let unread: Vec<_> = status
        .balancers
        .iter()
        .filter(is_unread)
        .map(|balancer| &balancer.name)
        .collect();
    if !unread.is_empty() {
        checks.add(
            "balancers",
            Level::Skipped,
            format!("the health of {} could not be read", listed(unread)),
            "",
        );
    }
}

/// The message ends in its fix.
fn add_error(topic: &'static str, name: &str, message: &Message, checks: &mut Checks) {
    let (finding, fix) = message.text.split_once("; ").unwrap_or((&message.text, ""));
    checks.add(topic, Level::Error, format!("{name}: {finding}"), fix);
}

/// When enforcing, the relay takes the other controller's finalizer off. So one that is there has
/// been put back.
fn check_rival(site: &Site, status: &Status, checks: &mut Checks) {
    let contested = status
        .balancers
        .iter()
        .filter(|balancer| balancer.has_rival);
    let names: Vec<_> = contested.map(|balancer| &balancer.name).collect();
    if names.is_empty() || !site.settings.external.enabled {
        return;
    }
    let level = if site.settings.mode == Mode::Observe {
        Level::Warning
    } else {
        Level::Error
    };
    let finding = format!(
        "the AWS Load Balancer Controller's finalizer is on {}, so it may still serve them",
        listed(names)
    );
    checks.add(
        "controllers",
        level,
        finding,
        "stop it before elbow enforces, in the order that docs/migrating-from-lbc.md gives",
    );
}

async fn check_routes(site: &Site, status: &Status, checks: &mut Checks) -> anyhow::Result<()> {
    let Some(routes) = status
        .routes
        .as_ref()
        .filter(|_| !site.settings.pod_cidrs.is_empty())
    else {
        return Ok(());
    };
    for contest in &status.contested_routes {
        add_error("controllers", ROUTES, contest, checks);
    }
    let fix = "see `elbow status`";
    if routes.unrouted > 0 {
        // While elbow only observes, another controller may be about to make them.
        let level = if site.settings.mode == Mode::Observe {
            Level::Warning
        } else {
            Level::Error
        };
        checks.add(
            "routes",
            level,
            format!("{} without a route", count(routes.unrouted, "Node")),
            fix,
        );
    } else if is_stuck(routes.failing_since, site.now()) {
        checks.add(
            "routes",
            Level::Error,
            "the routes have been failing for over 15 minutes",
            fix,
        );
    } else if site.settings.mode == Mode::Enforce {
        let engine = site.engine();
        let preview = engine.preview_routes(&engine.known_nodes().await?).await?;
        if let Some(first) = preview
            .actions
            .iter()
            .find(|action| action.effect() != Effect::Remove)
        {
            let finding = format!("the routes differ from the Nodes; elbow would {first}");
            checks.add(
                "routes",
                Level::Error,
                finding,
                "unless that Node has only just joined, run `elbow sync routes`",
            );
        }
    }
    Ok(())
}

/// The worst that can be said of one load balancer.
fn trouble(balancer: &BalancerStatus, now: Millis) -> Option<(Level, String)> {
    let result = balancer.result.as_ref();
    let reason = result
        .and_then(|result| result.messages.first())
        .map(Message::to_string)
        .unwrap_or_default();
    let health = balancer.health.as_ref().map(|health| &health.summary);
    Some(match (result.map(|result| result.outcome), health) {
        _ if balancer.is_gone() && balancer.is_binding() => {
            (Level::Error, "has lost its target group".into())
        }
        _ if balancer.is_gone() => (Level::Error, "is gone from AWS".into()),
        (Some(Outcome::Failed), _) => (Level::Error, format!("has failed: {reason}")),
        (Some(Outcome::Refused), _) => (Level::Error, format!("is refused: {reason}")),
        _ if is_stuck(balancer.failing_since, now) => (Level::Error, format!("is stuck: {reason}")),
        (Some(Outcome::Ready), _)
            if balancer.current
                && let Some(live) = &balancer.live
                && let [first, ..] = live.differences.as_slice() =>
        {
            let is_empty = health.is_some_and(|health| health.registered == 0);
            let is_passing = (live.is_only_targets && !is_empty) || balancer.in_progress;
            let level = if is_passing {
                Level::Warning
            } else {
                Level::Error
            };
            (
                level,
                format!("differs from what it asks for; elbow would {first}"),
            )
        }
        (_, Some(health)) if health.state == Flow::Unhealthy => {
            (Level::Error, format!("is unhealthy: {}", health.message))
        }
        (_, Some(health)) if health.state == Flow::Unknown => (
            Level::Warning,
            format!("may be unhealthy: {}", health.message),
        ),
        (Some(Outcome::Waiting), _) => (Level::Warning, format!("is waiting: {reason}")),
        _ if !balancer.current => (
            Level::Warning,
            "has no result for its latest version yet".into(),
        ),
        _ => return None,
    })
}
