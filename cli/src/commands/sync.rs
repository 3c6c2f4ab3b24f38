//! `elbow sync`: has the stack compare with AWS now, and waits for what comes of that.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use elbow_core::base::SECOND;
use elbow_core::base::message::{Message, Severity, listed};
use elbow_core::base::mode::Mode;
use elbow_core::event::RECONCILE_REQUESTED;
use elbow_core::event::report::Outcome;
use elbow_core::event::request::{Purpose, ROUTES};
use elbow_core::input::subject::Key;
use elbow_core::model::history::Receipt;
use elbow_core::plan::sweep;
use elbow_engine::Status;
use serde::Serialize;
use serde_json::json;

use super::status::{self, is_over};
use crate::screen::{BOLD, PLAIN, Screen, count, finding, paint};
use crate::site::Site;

const POLL: Duration = Duration::from_millis(300);

/// What has come of it, for one load balancer or for the routes.
#[derive(Serialize)]
struct Synced {
    name: String,
    outcome: Outcome,
    writes: Vec<String>,
    /// In observe mode, the writes that enforcing would make.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    actions: Vec<String>,
    messages: Vec<Message>,
}

pub async fn run(
    site: &Site,
    name: Option<&str>,
    timeout: u32,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let mut status = site.deployed()?.status().await?;
    super::ensure_current(&status, "would never answer")?;
    if !status.snapshot_complete && name.is_none_or(|name| name == ROUTES) {
        bail!(
            "the relay has not listed the cluster yet, so elbow cannot tell what AWS should have; see `elbow doctor`"
        );
    }
    let names = choose(site, &mut status, name)?;
    let id = format!("{:016x}", site.random());
    let requests =
        sweep::requests_for(names.keys().map(String::as_str), &Purpose::Sync(id.clone()));
    site.send(RECONCILE_REQUESTED, &requests).await?;

    let receipts = screen
        .during(
            "Waiting for the result",
            wait(site, &id, &names, timeout, screen),
        )
        .await?;
    let status = site.engine().status().await?;
    let mut all = Vec::from_iter(
        names
            .iter()
            .map(|(key, name)| synced(site, key, name, &status, &receipts)),
    );
    all.sort_by(|one, other| one.name.cmp(&other.name));

    screen.show(&json!({"results": all}), || match all.as_slice() {
        [] => vec!["There is nothing to compare.".into()],
        all => all.iter().flat_map(lines).collect(),
    });
    let is_as_asked = |one: &Synced| {
        !matches!(
            one.outcome,
            Outcome::Refused | Outcome::Failed | Outcome::Waiting
        )
    };
    super::exit(all.iter().all(is_as_asked))
}

/// The keys to ask about, each with its name.
fn choose(
    site: &Site,
    status: &mut Status,
    name: Option<&str>,
) -> anyhow::Result<BTreeMap<String, String>> {
    let routes =
        (!site.settings.pod_cidrs.is_empty()).then(|| (ROUTES.to_owned(), ROUTES.to_owned()));
    match name {
        Some(ROUTES) if routes.is_none() => bail!("routes are off, because PodCidrs is none"),
        Some(ROUTES) => return Ok(routes.into_iter().collect()),
        Some(name) => status.balancers = vec![status::take(&mut status.balancers, name)?],
        None => status.balancers.retain(|row| !is_over(row)),
    }

    let balancers = status
        .balancers
        .iter()
        .filter(|row| Key::parse(&row.key).is_some());
    let balancers = balancers.map(|row| (row.key.clone(), row.name.clone()));
    Ok(balancers.chain(routes.filter(|_| name.is_none())).collect())
}

async fn wait(
    site: &Site,
    id: &str,
    names: &BTreeMap<String, String>,
    timeout: u32,
    screen: &Screen,
) -> anyhow::Result<Vec<Receipt>> {
    let (deadline, mut shown) = (site.now() + u64::from(timeout) * SECOND, BTreeSet::new());
    loop {
        let receipts = site.engine().receipts(id).await?;
        let is_answered = |key| {
            receipts
                .iter()
                .any(|receipt| receipt.is_last && receipt.keys.contains(key))
        };
        let open = Vec::from_iter(
            names
                .iter()
                .filter(|(key, _)| !is_answered(*key))
                .map(|(_, name)| name),
        );
        if open.is_empty() {
            return Ok(receipts);
        }
        if site.now() >= deadline {
            bail!(
                "there is no result for {} after {timeout} s; elbow goes on by itself, and `elbow doctor` shows whether the stack is alive",
                listed(open)
            );
        }

        let reasons = receipts
            .iter()
            .filter(|receipt| !receipt.is_last)
            .filter_map(|receipt| receipt.error.as_ref());
        reasons
            .filter(|&reason| shown.insert(reason.clone()))
            .for_each(|reason| screen.waiting(reason));
        tokio::time::sleep(POLL).await;
    }
}

fn synced(
    site: &Site,
    key: &String,
    name: &String,
    status: &Status,
    receipts: &[Receipt],
) -> Synced {
    let own = Vec::from_iter(receipts.iter().filter(|receipt| receipt.keys.contains(key)));
    let writes = own
        .iter()
        .flat_map(|receipt| &receipt.writes)
        .filter(|write| write.names.contains(name));

    let row = status.balancers.iter().find(|row| row.key == *key);
    let (outcome, messages) = match (row, &status.routes) {
        (Some(row), _) => {
            let result = row.result.as_ref().filter(|_| row.current);
            result.map_or((Outcome::Waiting, Vec::new()), |result| {
                (result.outcome, result.messages.clone())
            })
        }
        (None, Some(routes)) if key == ROUTES => {
            let outcome = match site.settings.mode {
                Mode::Observe => Outcome::Planned,
                Mode::Enforce if routes.failing_since.is_some() => Outcome::Failed,
                Mode::Enforce if routes.held => Outcome::Waiting,
                Mode::Enforce => Outcome::Ready,
            };
            (outcome, routes.messages.clone())
        }
        (None, _) => (Outcome::Waiting, Vec::new()),
    };
    // With several keys, a receipt does not say whose error it has, and each one's result must.
    let error = own
        .last()
        .filter(|receipt| receipt.keys.len() == 1)
        .and_then(|receipt| receipt.error.as_ref());
    let error = error
        .filter(|_| outcome == Outcome::Ready)
        .map(|text| Message::warning("", text));

    Synced {
        name: name.clone(),
        outcome: if error.is_some() {
            Outcome::Waiting
        } else {
            outcome
        },
        writes: writes.map(|write| write.text.clone()).collect(),
        actions: row
            .iter()
            .flat_map(|row| &row.result)
            .flat_map(|result| result.actions.clone())
            .collect(),
        messages: messages.into_iter().chain(error).collect(),
    }
}

fn lines(synced: &Synced) -> Vec<String> {
    let (style, word) = status::describe(Some(synced.outcome));
    let title = format!(
        "{}: {}, after {}",
        paint(BOLD, &synced.name),
        paint(style, word),
        count(synced.writes.len(), "write")
    );

    let writes = synced.writes.iter().map(|write| paint(PLAIN, write));
    let messages = synced
        .messages
        .iter()
        .filter(|message| message.severity != Severity::Info);
    let actions = synced
        .actions
        .iter()
        .map(|action| paint(PLAIN, format_args!("would {action}")));
    let details = writes
        .chain(actions)
        .chain(messages.map(finding))
        .map(|line| format!("  {line}"));
    [title].into_iter().chain(details).collect()
}
