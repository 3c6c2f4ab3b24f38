//! The relay's whole use of AWS: events out, results in.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use aws_config::BehaviorVersion;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_eventbridge::types::{PutEventsRequestEntry, PutEventsResultEntry};
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, Message};
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use elbow_core::base::message::listed;
use elbow_core::event::report::Report;
use futures::channel::mpsc::UnboundedSender;
use futures::future::{join_all, pending};
use futures::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::telemetry::Telemetry;
use crate::{Options, seconds};
use elbow_relay_core::outbox::{Outbox, Outgoing, Urgency};

const CALLS_AT_ONCE: usize = 4;
const LONG_POLL_SECONDS: i32 = 20;

/// Since when every call of one kind has failed.
#[derive(Default)]
struct Failing(Cell<Option<Instant>>);

/// The way to the stack and back, for one term as the leader.
pub struct Link<'a> {
    bus: &'a Bus,
    outbox: RefCell<Outbox>,
    filled: Notify,
    publishing: Failing,
    receiving: Failing,
    refused: Notify,
}

pub struct Bus {
    events: aws_sdk_eventbridge::Client,
    sqs: aws_sdk_sqs::Client,
    name: String,
    queue: String,
    telemetry: Telemetry,
    /// How long calls may go on failing before another replica should try.
    patience: Duration,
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
            patience: seconds(options.lease_seconds),
        }
    }

    pub fn link(&self) -> Link<'_> {
        Link {
            bus: self,
            outbox: RefCell::default(),
            filled: Notify::new(),
            publishing: Failing::default(),
            receiving: Failing::default(),
            refused: Notify::new(),
        }
    }
}

impl Link<'_> {
    pub fn send(&self, urgency: Urgency, event: Outgoing) {
        self.outbox.borrow_mut().push(urgency, event);
        self.filled.notify_one();
    }

    /// Publishes what is sent and passes on results, until AWS keeps refusing one or the other.
    pub async fn run(&self, results: UnboundedSender<Report>) {
        let publishers = join_all((0..CALLS_AT_ONCE).map(|_| self.publish()));
        let work = async {
            futures::join!(publishers, self.receive(results));
            pending().await
        };
        tokio::select! {
            () = work => {}
            () = self.refused.notified() => {}
        }
    }

    fn note(&self, calls: &Failing, succeeded: bool) {
        let since = calls.0.get().unwrap_or_else(Instant::now);
        calls.0.set((!succeeded).then_some(since));
        if !succeeded && since.elapsed() >= self.bus.patience {
            self.refused.notify_one();
        }
    }

    async fn publish(&self) {
        loop {
            let batch = self.outbox.borrow_mut().take();
            if batch.is_empty() {
                self.filled.notified().await;
            } else {
                self.filled.notify_one(); // There may be more, for the next publisher.
                self.note(&self.publishing, self.bus.put(batch).await);
            }
        }
    }

    /// A result that is lost here is asked for again by the next listing.
    async fn receive(&self, results: UnboundedSender<Report>) {
        let polls = stream::repeat(()).then(async |()| {
            let messages = self.bus.poll().await;
            self.note(&self.receiving, messages.is_some());
            messages.unwrap_or_default()
        });
        polls
            .for_each_concurrent(CALLS_AT_ONCE, |messages| self.bus.take(messages, &results))
            .await;
    }
}

impl Bus {
    /// Says whether the bus accepted any event. Gives up after a few tries: whatever gets no result is sent again anyway.
    async fn put(&self, mut batch: Vec<Outgoing>) -> bool {
        let mut accepted = false;
        for attempt in 1..=4 {
            let entry = |event: &Outgoing| {
                let (source, detail_type) = event.topic;
                PutEventsRequestEntry::builder()
                    .event_bus_name(&self.name)
                    .source(source)
                    .detail_type(detail_type)
                    .detail(&event.detail)
                    .build()
            };
            let entries = batch.iter().map(entry).collect();
            let request = self.events.put_events().set_entries(Some(entries));
            let reply = match request.send().await {
                Ok(reply) => reply,
                // The SDK has retried.
                Err(error) => {
                    let names = listed(batch.iter().map(|event| &event.name));
                    self.telemetry.failed_for("publish events", &names, &error);
                    break;
                }
            };
            // HTTP 200 can carry failed entries, in the order of the request.
            let mut outcomes = reply.entries().iter().map(PutEventsResultEntry::error_code);
            batch.retain(|event| {
                let outcome = outcomes.next();
                if outcome == Some(None) {
                    accepted = true;
                    self.telemetry.published.inc();
                    return false;
                }
                let (object, detail_type, code) = (&event.name, event.topic.1, outcome.flatten());
                tracing::warn!(object, detail_type, code, "the bus refused an event");
                self.telemetry.errors.inc();
                matches!(code, None | Some("InternalFailure" | "ThrottlingException"))
            });
            if batch.is_empty() {
                break;
            }
            sleep(Duration::from_millis(fastrand::u64(50..=100) << attempt)).await;
        }
        accepted
    }

    /// Nothing, if the queue could not be read.
    async fn poll(&self) -> Option<Vec<Message>> {
        let request = self
            .sqs
            .receive_message()
            .queue_url(&self.queue)
            .max_number_of_messages(10)
            .wait_time_seconds(LONG_POLL_SECONDS);
        match request.send().await {
            Ok(reply) => Some(reply.messages.unwrap_or_default()),
            Err(error) => {
                self.telemetry
                    .failed_for("read the status queue", &self.queue, &error);
                sleep(Duration::from_secs(2)).await;
                None
            }
        }
    }

    async fn take(&self, messages: Vec<Message>, results: &UnboundedSender<Report>) {
        for message in &messages {
            self.telemetry.results.inc();
            match serde_json::from_str::<Envelope>(message.body().unwrap_or_default()) {
                Ok(envelope) => drop(results.unbounded_send(envelope.detail)),
                Err(error) => self
                    .telemetry
                    .failed("understand a message in the status queue", &error),
            }
        }
        let entry = |(index, message): (usize, Message)| {
            let entry = DeleteMessageBatchRequestEntry::builder().id(index.to_string());
            entry
                .set_receipt_handle(message.receipt_handle)
                .build()
                .ok()
        };
        let entries: Vec<_> = messages.into_iter().enumerate().filter_map(entry).collect();
        let request = self.sqs.delete_message_batch().queue_url(&self.queue);
        // A result that comes back is harmless, so single entries that fail need no attention.
        if !entries.is_empty()
            && let Err(error) = request.set_entries(Some(entries)).send().await
        {
            self.telemetry
                .failed("delete results from the status queue", &error);
        }
    }
}
