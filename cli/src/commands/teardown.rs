//! `elbow teardown`: removes what elbow owns, with the caller's own credentials.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use elbow_core::base::settings::Mode;
use elbow_engine::Teardown;
use serde_json::json;

use super::diff::{Diff, Section};
use crate::screen::{Screen, count};
use crate::site::Site;

const PAUSE: Duration = Duration::from_secs(5);

pub async fn run(
    site: &Site,
    yes: bool,
    force: bool,
    timeout: u32,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    ensure!(
        site.settings.mode == Mode::Enforce,
        "the stack is in observe mode, so these load balancers are another controller's"
    );
    if !force {
        let running = site
            .engine()
            .inventory()
            .await?
            .instances
            .values()
            .filter(|instance| instance.is_running())
            .count();
        ensure!(
            running == 0,
            "{running} of the cluster's instances are running, so it may be alive; delete it \
             first, or pass --force"
        );
    }
    let Teardown {
        balancers,
        orphans,
        routes,
        kept,
    } = screen
        .during("Reading AWS", site.engine().preview_teardown())
        .await?;
    let orphans: Vec<_> = orphans.into_iter().map(|orphan| orphan.removal).collect();
    let others = [
        Section::new("found by their tags", &orphans, &[], kept),
        routes.into(),
    ];
    let diff = Diff {
        tags: Vec::new(),
        sections: balancers
            .into_iter()
            .map(Section::from)
            .chain(others)
            .collect(),
    };
    diff.lines().iter().for_each(|line| screen.say(line));
    if !site.has_table() {
        screen.say(
            "Without a stack, elbow cannot tell whether the API load balancer is its own, and \
             leaves it.",
        );
    }
    let mut removed = Vec::new();
    if diff.has_changes() {
        screen.confirm(yes, &site.settings.cluster.name)?;
        removed = screen
            .during("Removing", remove(site, timeout, screen))
            .await?;
    }
    screen.show(&json!({"plan": diff, "actions": removed}), || {
        vec![format!("Done, after {}.", count(removed.len(), "write"))]
    });
    Ok(ExitCode::SUCCESS)
}

/// A deleted load balancer's network interfaces hold on to its security group for some minutes.
async fn remove(site: &Site, timeout: u32, screen: &Screen) -> anyhow::Result<Vec<String>> {
    let (deadline, mut actions, mut shown) = (
        site.now() + u64::from(timeout) * 1000,
        Vec::new(),
        String::new(),
    );
    loop {
        let engine = site.engine();
        let outcome = engine.tear_down().await;
        actions.extend(engine.into_summary().actions);
        match outcome {
            Err(error) if !error.is_rejection() && site.now() < deadline => {
                if error.to_string() != shown {
                    shown = error.to_string();
                    screen.waiting(&shown);
                }
                tokio::time::sleep(PAUSE).await;
            }
            outcome => {
                return outcome
                    .map(|()| actions)
                    .context("not everything is removed; run this again to go on");
            }
        }
    }
}
