//! `elbow approve`: releases held removals.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::bail;
use elbow_core::base::message::listed;
use elbow_core::event::{Approval, REMOVAL_APPROVED};
use elbow_core::plan::holds::HeldRemoval;
use elbow_engine::is_called;
use serde_json::json;

use crate::screen::{Screen, WARN, paint};
use crate::site::Site;

pub async fn run(
    site: &Site,
    name: Option<&str>,
    yes: bool,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let status = site.deployed()?.status().await?;
    if name.is_some() {
        super::ensure_current(&status, "would release every hold, and not only this one")?;
    }
    let mut holds = status.holds;
    let key = name.map(|name| key_of(name, &holds)).transpose()?;
    holds.retain(|hold| key.as_ref().is_none_or(|key| *key == hold.key));

    let approved = json!({"approved": Vec::from_iter(holds.iter().map(|hold| &hold.text))});
    if holds.is_empty() {
        screen.show(&approved, || vec!["Nothing is held.".into()]);
        return Ok(ExitCode::SUCCESS);
    }

    for hold in &holds {
        screen.say(&format!("Held: {}", paint(WARN, &hold.text)));
    }
    let names = BTreeSet::from_iter(holds.iter().map(|hold| &hold.name));
    if names.len() > 1 {
        screen.say(&format!("To release only one, name it: {}.", listed(names)));
    }
    screen.say("`elbow plan --approved` shows what releasing every hold would remove.");
    screen.confirm(yes, "approve")?;

    site.send(REMOVAL_APPROVED, &[Approval { key }]).await?;
    screen.show(&approved, || {
        vec![
            "Approved. What is held now will be removed; a later mass removal is held again."
                .into(),
        ]
    });
    Ok(ExitCode::SUCCESS)
}

fn key_of(name: &str, holds: &[HeldRemoval]) -> anyhow::Result<String> {
    let matching = holds
        .iter()
        .filter(|hold| hold.key == name || is_called(&hold.name, name));
    match Vec::from_iter(BTreeSet::from_iter(matching.clone().map(|hold| &hold.key))).as_slice() {
        [key] => Ok(key.to_string()),
        [] if holds.is_empty() => bail!("nothing is held, for {name} or any other"),
        [] => {
            let names = BTreeSet::from_iter(holds.iter().map(|hold| &hold.name));
            bail!("nothing is held for {name}; name one of {}", listed(names))
        }
        _ => bail!(
            "several Services have been called {name}; name one of {}",
            listed(matching.map(|hold| format!("{} ({})", hold.key, hold.text)))
        ),
    }
}
