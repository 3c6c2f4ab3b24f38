//! The relay's whole use of AWS: events out, results in.

use std::time::Duration;

use aws_config::BehaviorVersion;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_eventbridge::types::{PutEventsRequestEntry, PutEventsResultEntry};
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, Message};
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use elbow_core::event::Topic;
use elbow_core::report::Report;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender};
use futures::{StreamExt, stream};
use serde::Deserialize;
use tokio::time::sleep;

use crate::Options;
use crate::telemetry::Telemetry;

const ENTRIES_PER_CALL: usize = 10;
/// Below even the 256 KB that older documents give for one call.
const BYTES_PER_CALL: usize = 200_000;
const CALLS_AT_ONCE: usize = 4;
const LONG_POLL_SECONDS: i32 = 20;

/// An event's topic, and its detail as JSON.
pub type Outgoing = (Topic, String);

pub struct Bus {
    events: aws_sdk_eventbridge::Client,
    sqs: aws_sdk_sqs::Client,
    name: String,
    queue: String,
    telemetry: Telemetry,
}

#[derive(Deserialize)]
struct Envelope {
    detail: Report,
}

impl Bus {
    pub async fn connect(options: &Options, telemetry: &Telemetry) -> Self {
        let client = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .build_https();
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(3))
            .operation_attempt_timeout(Duration::from_secs(30));
        let config = aws_config::defaults(BehaviorVersion::latest())
            .http_client(client)
            .timeout_config(timeouts.build())
            .load()
            .await;
        Self {
            events: aws_sdk_eventbridge::Client::new(&config),
            sqs: aws_sdk_sqs::Client::new(&config),
            name: options.event_bus.clone(),
            queue: options.status_queue_url.clone(),
            telemetry: telemetry.clone(),
        }
    }

    /// Publishes events as they come, in batches of whatever is waiting. Order does not matter.
    pub async fn publish(&self, events: UnboundedReceiver<Outgoing>) {
        let batches = events.ready_chunks(ENTRIES_PER_CALL).flat_map(|events| stream::iter(by_size(events)));
        batches.for_each_concurrent(CALLS_AT_ONCE, |batch| self.put(batch)).await;
    }

    /// Gives up after a few tries: whatever gets no result is sent again anyway.
    async fn put(&self, mut batch: Vec<Outgoing>) {
        for attempt in 1..=4 {
            let entry = |((source, detail_type), detail): &Outgoing| {
                PutEventsRequestEntry::builder()
                    .event_bus_name(&self.name)
                    .source(*source)
                    .detail_type(*detail_type)
                    .detail(detail)
                    .build()
            };
            let reply = match self
                .events
                .put_events()
                .set_entries(Some(batch.iter().map(entry).collect()))
                .send()
                .await
            {
                Ok(reply) => reply,
                Err(error) => return self.telemetry.failed("publish events", &error), // The SDK has retried.
            };
            // HTTP 200 can carry failed entries, in the order of the request.
            let mut outcomes = reply.entries().iter().map(PutEventsResultEntry::error_code);
            batch.retain(|((_, detail_type), _)| match outcomes.next() {
                Some(None) => {
                    self.telemetry.published.inc();
                    false
                }
                failed => {
                    let code = failed.flatten();
                    tracing::warn!(detail_type, code, "the bus refused an event");
                    self.telemetry.errors.inc();
                    matches!(code, None | Some("InternalFailure" | "ThrottlingException"))
                }
            });
            if batch.is_empty() {
                return;
            }
            sleep(Duration::from_millis(fastrand::u64(50..=100) << attempt)).await;
        }
    }

    /// Passes on results for ever. One that is lost here is asked for again by the next listing.
    pub async fn receive(&self, results: UnboundedSender<Report>) {
        let polls = stream::repeat(()).then(async |()| {
            let request = self
                .sqs
                .receive_message()
                .queue_url(&self.queue)
                .max_number_of_messages(10)
                .wait_time_seconds(LONG_POLL_SECONDS);
            match request.send().await {
                Ok(reply) => reply.messages.unwrap_or_default(),
                Err(error) => {
                    self.telemetry.failed("read the status queue", &error);
                    sleep(Duration::from_secs(2)).await;
                    Vec::new()
                }
            }
        });
        polls.for_each_concurrent(CALLS_AT_ONCE, |messages| self.take(messages, &results)).await;
    }

    async fn take(&self, messages: Vec<Message>, results: &UnboundedSender<Report>) {
        for message in &messages {
            self.telemetry.results.inc();
            match serde_json::from_str::<Envelope>(message.body().unwrap_or_default()) {
                Ok(envelope) => drop(results.unbounded_send(envelope.detail)),
                Err(error) => self.telemetry.failed("understand a message in the status queue", &error),
            }
        }
        let entries = messages.into_iter().enumerate().filter_map(|(index, message)| {
            DeleteMessageBatchRequestEntry::builder()
                .id(index.to_string())
                .set_receipt_handle(message.receipt_handle)
                .build()
                .ok()
        });
        let entries: Vec<_> = entries.collect();
        // A result that comes back is harmless, so single entries that fail need no attention.
        if !entries.is_empty()
            && let Err(error) =
                self.sqs.delete_message_batch().queue_url(&self.queue).set_entries(Some(entries)).send().await
        {
            self.telemetry.failed("delete results from the status queue", &error);
        }
    }
}

fn by_size(events: Vec<Outgoing>) -> Vec<Vec<Outgoing>> {
    let mut batches: Vec<Vec<Outgoing>> = Vec::new();
    for event in events {
        let fits = |batch: &Vec<Outgoing>| {
            batch.iter().chain([&event]).map(|(_, detail)| detail.len()).sum::<usize>() <= BYTES_PER_CALL
        };
        match batches.last_mut() {
            Some(batch) if fits(batch) => batch.push(event),
            _ => batches.push(vec![event]),
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_events_do_not_share_a_call() {
        let event = |bytes| (elbow_core::event::SERVICE_CHANGED, "x".repeat(bytes));
        let batches = by_size(vec![event(90_000), event(90_000), event(90_000), event(10)]);
        assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2]);
    }
}
