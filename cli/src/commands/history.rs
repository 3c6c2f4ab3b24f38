//! `elbow history`: what has been done lately, why, and by whom.

use std::process::ExitCode;

use anstyle::Style;
use elbow_core::base::DAY;
use elbow_core::base::message::{listed, timestamp};
use elbow_core::input::subject::Key;
use elbow_core::model::history::{Act, Entry, HISTORY_LIFE};
use elbow_engine::is_called;
use serde_json::json;

use crate::screen::{BAD, GOOD, PLAIN, Screen, WARN, paint, table};
use crate::site::Site;

pub async fn run(
    site: &Site,
    name: Option<&str>,
    most: usize,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let engine = site.deployed()?;
    // Entries have names, and no keys.
    let rows = match name.and_then(Key::parse) {
        Some(_) => engine.status().await?.balancers,
        None => Vec::new(),
    };
    let row_of_key = rows.iter().find(|row| name == Some(&row.key));
    let name = row_of_key.map(|row| row.name.as_str()).or(name);
    let is_wanted =
        |entry: &Entry| name.is_none_or(|name| entry.names.iter().any(|own| is_called(own, name)));
    let entries = screen
        .during("Reading the history", engine.history(most, is_wanted))
        .await?;

    screen.show(&json!({"entries": entries}), || {
        if entries.is_empty() {
            let about = name
                .map(|name| format!(" about {name}"))
                .unwrap_or_default();
            let days = HISTORY_LIFE / DAY;
            return vec![paint(
                PLAIN,
                format_args!("The last {days} days have nothing{about}."),
            )];
        }
        table(
            ["TIME", "NAME", "ACT", "CAUSE", "WHO", "WHAT"],
            &Vec::from_iter(entries.iter().map(row)),
        )
    });
    Ok(ExitCode::SUCCESS)
}

fn row(entry: &Entry) -> [(Style, String); 6] {
    let (style, act) = match entry.act {
        Act::Write => (PLAIN, "write"),
        Act::Drift => (WARN, "drift"),
        Act::Repair => (GOOD, "repair"),
        Act::Refusal => (BAD, "refusal"),
        Act::Approval => (WARN, "approval"),
    };
    let names = match entry.names.as_slice() {
        [first, others @ ..] if others.len() > 1 => format!("{first} and {} more", others.len()),
        names => listed(names),
    };
    [
        (PLAIN, timestamp(entry.time)),
        (PLAIN, names),
        (style, act.into()),
        (PLAIN, entry.cause.clone()),
        (PLAIN, entry.who.clone()),
        (PLAIN, entry.text.clone()),
    ]
}
