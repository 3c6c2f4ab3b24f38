//! `elbow doctor`: whether the account is fit for elbow, and how to make it so.

mod account;
mod defaults;
mod signals;
mod stack;

use elbow_engine::Error;
use std::process::ExitCode;

use elbow_core::base::message::listed;
use elbow_core::base::settings::Mode;
use serde::Serialize;
use serde_json::json;

use crate::input::live;
use crate::screen::{BAD, GOOD, PLAIN, Screen, WARN, count, paint};
use crate::site::Site;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Skipped,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Check {
    topic: &'static str,
    level: Level,
    finding: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(
        &mut self,
        topic: &'static str,
        level: Level,
        finding: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.0.push(Check {
            topic,
            level,
            finding: finding.into(),
            fix: matches!(level, Level::Warning | Level::Error).then(|| fix.into()),
        });
    }

    fn headroom(&mut self, what: &str, used: usize, quota: usize, fix: &str) {
        let level = if used * 10 >= quota * 8 {
            Level::Warning
        } else {
            Level::Ok
        };
        self.add("quotas", level, format!("{what}: {used} of {quota}"), fix);
    }
}

/// `live` holds the kubeconfig context, if the cluster is to be read.
pub async fn run(
    site: &Site,
    live: Option<Option<String>>,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let Checks(mut checks) = screen.during("Looking around", examine(site, live)).await?;
    checks.sort_by_key(|check| check.topic == "quotas");
    let of = |level| checks.iter().filter(|check| check.level == level).count();
    screen.show(&json!({"checks": checks}), || {
        let lines = |check: &Check| {
            let label = match check.level {
                Level::Ok => paint(GOOD, "ok     "),
                Level::Skipped => paint(PLAIN, "skipped"),
                Level::Warning => paint(WARN, "warning"),
                Level::Error => paint(BAD, "error  "),
            };
            let fix = check
                .fix
                .as_ref()
                .map(|fix| paint(PLAIN, format_args!("{:21}fix: {fix}", "")));
            [format!(
                "{label} {:13}{}",
                check.topic,
                paint(PLAIN, &check.finding)
            )]
            .into_iter()
            .chain(fix)
        };
        let summary = format!(
            "{}, {}.",
            count(of(Level::Error), "error"),
            count(of(Level::Warning), "warning")
        );
        checks
            .iter()
            .flat_map(lines)
            .chain([String::new(), summary])
            .collect()
    });
    super::exit(of(Level::Error) == 0)
}

async fn examine(site: &Site, live: Option<Option<String>>) -> anyhow::Result<Checks> {
    let (engine, settings, mut checks) = (site.engine(), &site.settings, Checks::default());
    match engine.check_tenant().await {
        Err(Error::Blocked(text)) => {
            let (finding, fix) = text.split_once("; ").unwrap_or((&text, ""));
            checks.add("stack", Level::Error, finding, fix);
            return Ok(checks);
        }
        checked => checked?,
    }
    for message in &site.undeployed {
        let (finding, fix) = message
            .text
            .rsplit_once("; ")
            .unwrap_or((&message.text, ""));
        checks.add(
            "stack",
            if message.is_error() {
                Level::Error
            } else {
                Level::Warning
            },
            finding,
            fix,
        );
    }
    let (inventory, known) = futures::try_join!(engine.inventory(), engine.known_nodes())?;
    let cluster = match live {
        Some(context) => Some(live::Cluster::connect(context).await?),
        None => None,
    };
    let (nodes, rivals) = match &cluster {
        Some(cluster) => (
            cluster.nodes().await?,
            Some(cluster.rival_controllers().await?),
        ),
        None => (known.nodes, None),
    };
    if cluster.is_some()
        && let Err(error) = site.check_cluster(&nodes).await
    {
        let text = format!("{error:#}");
        let (finding, fix) = text.rsplit_once("; ").unwrap_or((&text, ""));
        checks.add("stack", Level::Error, finding, fix);
    }
    account::check(settings, &inventory, &nodes, &mut checks);

    let switch_off = "run cloud-controller-manager with --controllers=*,-service,-route";
    let expected = settings.mode == Mode::Observe || !site.has_table();
    match rivals {
        Some(rivals) if !rivals.is_empty() => {
            let finding = format!("{} left Events within about the last hour", listed(rivals));
            checks.add(
                "controllers",
                Level::Warning,
                finding,
                if expected {
                    format!("before enforcing, {switch_off}")
                } else {
                    switch_off.into()
                },
            );
        }
        Some(_) => checks.add(
            "controllers",
            Level::Ok,
            "no Events from Kubernetes' own service or route controller",
            "",
        ),
        None => checks.add(
            "controllers",
            Level::Skipped,
            "the cluster's Events were not read; pass --live for that",
            "",
        ),
    }
    let mut balancers = Vec::new();
    if site.has_table() {
        let mut status = engine.status().await?;
        engine.refresh(&mut status.balancers).await?;
        if let Some(cluster) = &cluster {
            signals::check_lease(site, &status, cluster, &mut checks).await;
        }
        stack::check(site, &status, switch_off, &mut checks).await?;
        balancers = status.balancers;
    }
    defaults::check(site, &balancers, &mut checks);
    Ok(checks)
}
