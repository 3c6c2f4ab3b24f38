//! `elbow orphans`: what was made for the cluster's Services and has been left behind.

use std::process::ExitCode;

use anyhow::ensure;
use elbow_core::orphans::Orphan;
use serde_json::json;

use crate::screen::{PLAIN, Screen, table};
use crate::site::Site;

pub async fn run(site: &Site, screen: &Screen) -> anyhow::Result<ExitCode> {
    let engine = site.deployed()?;
    ensure!(
        engine.status().await?.snapshot_complete,
        "no complete snapshot has arrived, so live load balancers could not be told from orphans; start the relay",
    );
    let orphans = screen.during("Reading AWS", engine.orphans()).await?;
    screen.show(&json!({"orphans": orphans}), || {
        if orphans.is_empty() {
            return vec!["No orphans.".into()];
        }
        let row = |orphan: &Orphan| [orphan.kind, &orphan.name, orphan.service.as_deref().unwrap_or("-")].map(|text| (PLAIN, text.into()));
        let advice = "elbow never deletes these by itself. Once you are sure that they are unused, delete them in this order.";
        [table(["KIND", "NAME", "MADE FOR"], &orphans.iter().map(row).collect::<Vec<_>>()), vec![String::new(), advice.into()]].concat()
    });
    Ok(ExitCode::SUCCESS)
}
