//! `elbow redrive`: gives dead letters another try. Order and age do not matter: a fact that has
//! been overtaken changes nothing.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, bail};
use aws_sdk_sqs::types::Message;
use aws_sdk_sqs::types::MessageSystemAttributeName::SentTimestamp;
use elbow_aws::Faulty;
use elbow_core::base::Millis;
use elbow_core::event::Event;
use serde::Serialize;
use serde_json::{Value, json};

use crate::screen::{PLAIN, Screen, ago, count, table};
use crate::site::{DEAD_LETTERS, Site};

/// Long enough to get through the queue without meeting a message twice.
const HIDE_SECONDS: i32 = 120;
/// EventBridge gives this attribute to an event that it could not put on a function's queue.
const BUS_ERROR: &str = "ERROR_MESSAGE";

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
    /// When it was first sent.
    time: Option<Millis>,
    #[serde(rename = "lastError")]
    last_error: Option<String>,
    /// The event itself, which `cargo lambda invoke` takes. It is text if it is not JSON.
    body: Value,
}

#[derive(Debug, clap::Args)]
pub struct Choice {
    /// Only list them
    #[arg(long)]
    dry_run: bool,
    /// Delete those that no function could read
    #[arg(long, conflicts_with = "dry_run")]
    discard_malformed: bool,
    /// Take only the letter with this message id
    #[arg(long, value_name = "ID")]
    id: Option<String>,
}

pub async fn run(site: &Site, choice: &Choice, screen: &Screen) -> anyhow::Result<ExitCode> {
    let letters = screen
        .during("Going through the dead letters", drain(site, choice))
        .await?;
    if let Some(id) = choice.id.as_ref().filter(|_| letters.is_empty()) {
        bail!("no dead letter has the id {id}; `elbow redrive --dry-run` lists them");
    }
    screen.show(&json!({"letters": letters}), || {
        if letters.is_empty() {
            return vec!["No dead letters.".into()];
        }
        let word = |fate| match fate {
            Fate::Sent => "sent",
            Fate::Discarded => "discarded",
            Fate::Kept => "kept",
        };
        let row = |letter: &Letter| {
            let sent = letter.time.map_or("-".into(), |time| ago(time, site.now()));
            let error = letter.last_error.as_deref().unwrap_or("-");
            [&letter.id, word(letter.fate), &sent, &letter.event, error]
                .map(|text| (PLAIN, text.into()))
        };
        let rows: Vec<_> = letters.iter().map(row).collect();
        let of = |fate| letters.iter().filter(|letter| letter.fate == fate).count();
        let summary = format!(
            "{}: {} sent, {} discarded, {} kept.",
            count(letters.len(), "dead letter"),
            of(Fate::Sent),
            of(Fate::Discarded),
            of(Fate::Kept)
        );
        [
            table(["MESSAGE", "FATE", "SENT", "EVENT", "LAST ERROR"], &rows),
            vec![String::new(), summary],
        ]
        .concat()
    });
    Ok(ExitCode::SUCCESS)
}

async fn drain(site: &Site, choice: &Choice) -> anyhow::Result<Vec<Letter>> {
    let queue = site.variable(DEAD_LETTERS)?;
    let (mut letters, mut seen, mut kept) = (Vec::new(), BTreeSet::new(), Vec::new());
    loop {
        let request = site
            .sqs
            .receive_message()
            .queue_url(queue)
            .max_number_of_messages(10)
            .message_system_attribute_names(SentTimestamp)
            .message_attribute_names(BUS_ERROR)
            .wait_time_seconds(1)
            .visibility_timeout(HIDE_SECONDS);
        let reply = request
            .send()
            .await
            .or_fault()
            .context("cannot read the dead-letter queue")?;
        let known = seen.len();
        for message in reply.messages.unwrap_or_default() {
            let id = message.message_id().unwrap_or_default();
            let mut fate = Fate::Kept;
            if seen.insert(id.to_owned()) && choice.id.as_ref().is_none_or(|chosen| chosen == id) {
                let letter = handle(site, &message, choice).await?;
                fate = letter.fate;
                letters.push(letter);
            }
            if fate == Fate::Kept {
                kept.push(message.receipt_handle);
            } else {
                let request = site.sqs.delete_message().queue_url(queue);
                request
                    .set_receipt_handle(message.receipt_handle)
                    .send()
                    .await
                    .or_fault()?;
            }
        }
        if seen.len() == known {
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
    letters.sort_by(|a, b| a.event.cmp(&b.event));
    Ok(letters)
}

async fn handle(site: &Site, message: &Message, choice: &Choice) -> anyhow::Result<Letter> {
    let body = message.body().unwrap_or_default();
    let (fate, event) = match Event::parse(body, site.now()) {
        Ok(event) if choice.dry_run => (Fate::Kept, describe(&event)),
        // It would release whatever is held now, which nobody has looked at.
        Ok(event @ Event::Approval(_)) => (Fate::Discarded, describe(&event)),
        Ok(event) => send(site, &event, body)
            .await
            .map(|()| (Fate::Sent, describe(&event)))?,
        Err(reason) if choice.discard_malformed => {
            (Fate::Discarded, format!("malformed: {reason}"))
        }
        Err(reason) => (Fate::Kept, format!("malformed: {reason}")),
    };
    let undelivered = message
        .message_attributes()
        .and_then(|all| all.get(BUS_ERROR)?.string_value());
    // The table may be what is wrong, and the letters matter more than their reasons.
    let deferred = site
        .engine()
        .last_deferral(body)
        .await
        .unwrap_or_else(|error| Some(format!("not known: {error}")));
    Ok(Letter {
        id: message.message_id().unwrap_or_default().into(),
        fate,
        event,
        time: message
            .attributes()
            .and_then(|all| all.get(&SentTimestamp)?.parse().ok()),
        last_error: undelivered.map(Into::into).or(deferred),
        body: serde_json::from_str(body).unwrap_or_else(|_| body.into()),
    })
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
        Event::Approval(_) => Some("never sent again; run `elbow approve` instead".into()),
        _ => event.about(),
    };
    about.map_or_else(
        || event.cause().into(),
        |about| format!("{}: {about}", event.cause()),
    )
}
