//! `elbow orphans`: what was made for the cluster's Services and has been left behind.

use std::process::ExitCode;

use anyhow::ensure;
use elbow_core::cloud::action::Action;
use elbow_core::plan::orphans::Orphan;
use serde_json::json;

use crate::screen::{PLAIN, Screen, paint, table};
use crate::site::Site;

pub async fn run(site: &Site, screen: &Screen) -> anyhow::Result<ExitCode> {
    let engine = site.deployed()?;
    ensure!(
        engine.status().await?.snapshot_complete,
        "no complete snapshot has arrived, so live load balancers could not be told from orphans; \
         start the relay",
    );
    let orphans = screen.during("Reading AWS", engine.orphans()).await?;
    let entry = |Orphan {
                     kind,
                     name,
                     service,
                     removal,
                 }: &Orphan| json!({"kind": kind, "name": name, "service": service, "removal": removal.to_string()});
    screen.show(
        &json!({"orphans": orphans.iter().map(entry).collect::<Vec<_>>()}),
        || lines(&orphans),
    );
    Ok(ExitCode::SUCCESS)
}

fn lines(orphans: &[Orphan]) -> Vec<String> {
    if orphans.is_empty() {
        return vec!["No orphans.".into()];
    }
    let row = |orphan: &Orphan| {
        [
            orphan.kind,
            &orphan.name,
            orphan.service.as_deref().unwrap_or("-"),
        ]
        .map(|text| (PLAIN, text.into()))
    };
    let mut lines = table(
        ["KIND", "NAME", "MADE FOR"],
        &orphans.iter().map(row).collect::<Vec<_>>(),
    );
    let advice = "elbow never deletes these by itself. Once you are sure of them, delete them in \
                  this order.";
    lines.extend([String::new(), advice.into()]);
    let rules = orphans
        .iter()
        .filter(|orphan| matches!(orphan.removal, Action::Revoke { .. }));
    lines.extend(
        rules.map(|rules| paint(PLAIN, format_args!("For the node rules, {}", rules.removal))),
    );
    lines
}
