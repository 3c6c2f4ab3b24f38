//! `elbow approve`: releases a held mass removal.

use std::process::ExitCode;

use elbow_core::event::REMOVAL_APPROVED;
use serde_json::json;

use crate::screen::{Screen, WARN, paint};
use crate::site::Site;

pub async fn run(site: &Site, yes: bool, screen: &Screen) -> anyhow::Result<ExitCode> {
    let held = site.deployed()?.status().await?.held;
    if held.is_empty() {
        screen.show(&json!({"approved": held}), || {
            vec!["Nothing is held.".into()]
        });
        return Ok(ExitCode::SUCCESS);
    }
    held.iter()
        .for_each(|held| screen.say(&format!("Held: {}", paint(WARN, held))));
    screen.say("`elbow plan --approved` shows what would be removed.");
    screen.confirm(yes, "approve")?;
    site.send(REMOVAL_APPROVED, &json!({})).await?;
    screen.show(&json!({"approved": held}), || {
        vec![
            "Approved. What is held now will be removed; a later mass removal is held again."
                .into(),
        ]
    });
    Ok(ExitCode::SUCCESS)
}
