//! `elbow redrive`: gives dead letters another try. Order and age do not matter: a fact that has
//! been overtaken changes nothing.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Context;
use aws_sdk_sqs::types::Message;
use elbow_aws::Faulty;
use elbow_core::event::Event;
use serde::Serialize;
use serde_json::json;

use crate::screen::{PLAIN, Screen, count, table};
use crate::site::{DEAD_LETTERS, Site};

/// Long enough to get through the queue without meeting a message twice.
const HIDE_SECONDS: i32 = 120;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Fate {
    Sent,
    Discarded,
    Kept,
}

#[derive(Serialize)]
struct Letter {
    id: String,
    fate: Fate,
    /// What it is about, or why it cannot be read.
    event: String,
}

pub async fn run(
    site: &Site,
    dry_run: bool,
    discard_malformed: bool,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let letters =
        screen.during("Going through the dead letters", drain(site, dry_run, discard_malformed)).await?;
    screen.show(&json!({"letters": letters}), || {
        if letters.is_empty() {
            return vec!["No dead letters.".into()];
        }
        let word = |fate| match fate {
            Fate::Sent => "sent",
            Fate::Discarded => "discarded",
            Fate::Kept => "kept",
        };
        let rows: Vec<_> = letters
            .iter()
            .map(|letter| [&letter.id, word(letter.fate), &letter.event].map(|text| (PLAIN, text.into())))
            .collect();
        let of = |fate| letters.iter().filter(|letter| letter.fate == fate).count();
        let summary = format!(
            "{}: {} sent, {} discarded, {} kept.",
            count(letters.len(), "dead letter"),
            of(Fate::Sent),
            of(Fate::Discarded),
            of(Fate::Kept)
        );
        [table(["MESSAGE", "FATE", "EVENT"], &rows), vec![String::new(), summary]].concat()
    });
    Ok(ExitCode::SUCCESS)
}

async fn drain(site: &Site, dry_run: bool, discard_malformed: bool) -> anyhow::Result<Vec<Letter>> {
    let queue = site.variable(DEAD_LETTERS)?;
    let (mut letters, mut kept) = (BTreeMap::new(), Vec::new());
    loop {
        let request = site
            .sqs
            .receive_message()
            .queue_url(queue)
            .max_number_of_messages(10)
            .wait_time_seconds(1)
            .visibility_timeout(HIDE_SECONDS);
        let messages = request
            .send()
            .await
            .or_fault()
            .context("cannot read the dead-letter queue")?
            .messages
            .unwrap_or_default();
        let known = letters.len();
        for Message { message_id, receipt_handle, body, .. } in messages {
            let (id, body) = (message_id.unwrap_or_default(), body.unwrap_or_default());
            let (fate, event) = match Event::parse(&body, site.now()) {
                Ok(event) if dry_run => (Fate::Kept, describe(&event)),
                // It would release whatever is held now, which nobody has looked at.
                Ok(event @ Event::Approval) => (Fate::Discarded, describe(&event)),
                Ok(event) => send(site, &event, &body).await.map(|()| (Fate::Sent, describe(&event)))?,
                Err(reason) => (
                    if discard_malformed { Fate::Discarded } else { Fate::Kept },
                    format!("malformed: {reason}"),
                ),
            };
            if fate == Fate::Kept {
                kept.push(receipt_handle);
            } else {
                site.sqs
                    .delete_message()
                    .queue_url(queue)
                    .set_receipt_handle(receipt_handle)
                    .send()
                    .await
                    .or_fault()?;
            }
            letters.insert(id.clone(), Letter { id, fate, event });
        }
        if letters.len() == known {
            break;
        }
    }
    for handle in kept {
        site.sqs
            .change_message_visibility()
            .queue_url(queue)
            .set_receipt_handle(handle)
            .visibility_timeout(0)
            .send()
            .await
            .or_fault()?;
    }
    let mut letters: Vec<_> = letters.into_values().collect();
    letters.sort_by(|a, b| a.event.cmp(&b.event));
    Ok(letters)
}

/// Straight to the queues, because the bus takes no event in AWS's name.
async fn send(site: &Site, event: &Event, body: &str) -> anyhow::Result<()> {
    for function in event.functions() {
        let queue = site.variable(&format!(
            "ELBOW_{}_QUEUE_URL",
            function.to_string().to_uppercase().replace('-', "_")
        ))?;
        site.sqs
            .send_message()
            .queue_url(queue)
            .message_body(body)
            .send()
            .await
            .or_fault()
            .with_context(|| format!("cannot send to {queue}"))?;
    }
    Ok(())
}

fn describe(event: &Event) -> String {
    let about = match event {
        Event::Service(fact) => fact.object.qualified_name(),
        Event::Node(fact) | Event::Route(fact) => fact.object.metadata.name.clone(),
        Event::InstanceState { instance, .. } | Event::SpotWarning(instance) => instance.to_string(),
        Event::TerminateHook(hook) => hook.instance.to_string(),
        Event::Approval => "never sent again; run `elbow approve` instead".into(),
        Event::Snapshot(_) | Event::Api(_) | Event::Nudge(_) | Event::Schedule => {
            return event.cause().into();
        }
    };
    format!("{}: {about}", event.cause())
}
