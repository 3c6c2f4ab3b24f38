//! The checks of a deployed stack: its relay, its sweep, its load balancers and its routes.

use elbow_core::base::message::{Message, listed};
use elbow_core::base::settings::Mode;
use elbow_core::base::{MINUTE, Millis};
use elbow_core::event::report::Outcome;
use elbow_core::model::health::Flow;
use elbow_core::plan::sweep::is_stuck;
use elbow_engine::{BalancerStatus, Status};

use super::{Checks, Level};
use crate::commands::status::dead_letters;
use crate::commands::{relay_mismatch, relay_silence, snapshot_trouble};
use crate::screen::{ago, count};
use crate::site::Site;

pub(super) async fn check(
    site: &Site,
    switch_off: &str,
    checks: &mut Checks,
) -> anyhow::Result<()> {
    let (engine, now) = (site.engine(), site.now());
    let status = engine.status().await?;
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
    check_relay(site, &status, checks);
    if let Some(letters) = dead_letters(site).await?.filter(|&letters| letters > 0) {
        checks.add(
            "stack",
            Level::Error,
            count(letters, "dead letter"),
            "see `elbow redrive --dry-run`",
        );
    }
    check_sweep(site, &status, checks);
    if let Some(mismatch) = relay_mismatch(&status, site) {
        let fix = "give the chart's mode and loadBalancerClass the values of the stack's Mode and \
                   LoadBalancerClass";
        checks.add("stack", Level::Error, mismatch, fix);
    }
    check_balancers(&status, now, checks);
    check_rival(site, &status, checks);
    check_routes(site, &status, checks);
    for violation in &status.out_of_bounds {
        let fix = "bring the Service within the guardrail, or widen that parameter";
        checks.add(
            "guardrails",
            Level::Error,
            format!("out of bounds: {violation}"),
            fix,
        );
    }
    for held in status.held {
        checks.add(
            "stack",
            Level::Error,
            format!("held: {held}"),
            "if that is right, run `elbow approve`",
        );
    }
    Ok(())
}

fn check_relay(site: &Site, status: &Status, checks: &mut Checks) {
    let now = site.now();
    let (level, finding) = match status.relay_heard_at {
        None => (Level::Warning, "the relay has never been heard".into()),
        Some(time) => (
            if now.saturating_sub(time) > relay_silence(site) {
                Level::Error
            } else {
                Level::Ok
            },
            format!("the relay was last heard {}", ago(time, now)),
        ),
    };
    checks.add(
        "stack",
        level,
        finding,
        "install the relay, or read its log",
    );
    if let Some(trouble) = status.relay_heard_at.and(snapshot_trouble(status, now)) {
        let fix = "look in the relay's log for an object that it cannot send, and in `elbow \
                   redrive --dry-run`";
        checks.add("stack", Level::Warning, trouble, fix);
    }
}

fn check_balancers(status: &Status, now: Millis, checks: &mut Checks) {
    for balancer in &status.balancers {
        if let Some((level, finding)) = trouble(balancer, now) {
            let name = &balancer.name;
            checks.add(
                "balancers",
                level,
                format!("{name} {finding}"),
                format!("see `elbow status {name}`"),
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
            format!(
                "the health of {} is not known until the next sweep",
                listed(unread)
            ),
            "",
        );
    }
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

/// A stack whose functions cannot start answers nothing, so its last results look fine for ever.
fn check_sweep(site: &Site, status: &Status, checks: &mut Checks) {
    let minutes = site
        .variable("ELBOW_SWEEP_MINUTES")
        .ok()
        .and_then(|text| text.parse::<Millis>().ok());
    let silence = minutes
        .unwrap_or(10)
        .saturating_mul(2 * MINUTE)
        .saturating_add(5 * MINUTE);
    let Some(time) = status.swept_at else {
        let fix = "wait for the first; if none comes within SweepMinutes, read the log group \
                   /elbow/STACK";
        return checks.add(
            "stack",
            Level::Warning,
            "no sweep has run yet, so the functions may not be starting",
            fix,
        );
    };
    let level = if site.now().saturating_sub(time) > silence {
        Level::Error
    } else {
        Level::Ok
    };
    let fix =
        "read the log group /elbow/STACK; until a sweep runs, these findings may be out of date";
    checks.add(
        "stack",
        level,
        format!("the last sweep was {}", ago(time, site.now())),
        fix,
    );
}

fn check_routes(site: &Site, status: &Status, checks: &mut Checks) {
    let Some(routes) = status
        .routes
        .as_ref()
        .filter(|_| !site.settings.pod_cidrs.is_empty())
    else {
        return;
    };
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
    }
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
        (Some(Outcome::Failed), _) => (Level::Error, format!("has failed: {reason}")),
        (Some(Outcome::Refused), _) => (Level::Error, format!("is refused: {reason}")),
        _ if is_stuck(balancer.failing_since, now) => (Level::Error, format!("is stuck: {reason}")),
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
