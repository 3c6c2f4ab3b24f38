//! The Lambda side of a function: an SQS batch or one bare event in, and a verdict on each out.

use std::process::ExitCode;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent, SqsMessage};
use aws_sdk_sqs::types::ChangeMessageVisibilityBatchRequestEntry;
use elbow_core::base::Millis;
use elbow_core::base::settings::Settings;
use elbow_core::event::{Event, Function};
use elbow_engine::world::Clock;
use elbow_engine::{Cache, Delivery, Disposition, Engine, InvocationSummary, Retry};
use futures::future::join_all;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::{Value, json};
use tracing::{Instrument, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::{Aws, Faulty, Stack, loader};

/// Stands in for a deadline that has passed, such as the one that `cargo lambda watch` gives.
const DEFAULT_TIMEOUT: Millis = 90_000;

/// Serves `function` until Lambda ends the process.
pub fn main(function: Function) -> ExitCode {
    let ours = Targets::new()
        .with_default(Level::WARN)
        .with_target("elbow", Level::INFO);
    tracing_subscriber::registry()
        .with(
            tracing_subscriber::fmt::layer()
                .json()
                .flatten_event(true)
                .with_span_list(false),
        )
        .with(ours)
        .init();
    let serve = async {
        let host = Host::from_env(function).await?;
        lambda_runtime::run(service_fn(|event| host.invoke(event))).await
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    match runtime
        .map_err(Error::from)
        .and_then(|runtime| runtime.block_on(serve))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(%error, "cannot run");
            ExitCode::FAILURE
        }
    }
}

/// What lasts from one invocation to the next.
struct Host {
    function: Function,
    settings: Settings,
    aws: Aws,
    sqs: aws_sdk_sqs::Client,
    /// The URLs of the queues that it reads.
    queues: Vec<String>,
    cache: Cache,
    own_roles: Vec<String>,
}

impl Host {
    async fn from_env(function: Function) -> Result<Self, Error> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let required = |name| {
            variable(name)
                .map(Some)
                .ok_or_else(|| format!("{name} is not set: set it to the stack's output"))
        };
        let settings = Settings::read(variable)?;
        let stack = Stack {
            table: required("ELBOW_TABLE")?,
            bus: required("ELBOW_EVENT_BUS")?,
        };
        let config = loader().load().await;
        let (aws, sqs) = (
            Aws::new(&config, &settings, stack),
            aws_sdk_sqs::Client::new(&config),
        );
        Ok(Self {
            function,
            settings,
            aws,
            sqs,
            cache: Cache::default(),
            own_roles: variable("ELBOW_ROLE_IDS")
                .iter()
                .flat_map(|ids| ids.split(','))
                .map(Into::into)
                .collect(),
            queues: ["ELBOW_QUEUE_URL", "ELBOW_POD_QUEUE_URL"]
                .into_iter()
                .filter_map(variable)
                .collect(),
        })
    }

    async fn invoke(
        &self,
        LambdaEvent { payload, context }: LambdaEvent<Value>,
    ) -> Result<Value, Error> {
        let span = tracing::info_span!("invocation", function = %self.function, request = context.request_id);
        let now = self.aws.now();
        let deadline = if context.deadline > now {
            context.deadline
        } else {
            now + DEFAULT_TIMEOUT
        };
        if payload.get("Records").is_some() {
            let response = self
                .batch(serde_json::from_value(payload)?, deadline)
                .instrument(span)
                .await;
            Ok(serde_json::to_value(response)?)
        } else {
            self.bare(&payload.to_string(), deadline)
                .instrument(span)
                .await
        }
    }

    async fn handle(
        &self,
        deliveries: &[Delivery<'_>],
        deadline: Millis,
    ) -> (Vec<Disposition>, InvocationSummary) {
        let engine = Engine::new(&self.aws, &self.settings, deadline)
            .with_cache(&self.cache)
            .with_own_roles(&self.own_roles);
        let dispositions = Box::pin(engine.handle(self.function, deliveries)).await;
        let account = engine.into_summary();
        self.emit_metrics(&account);
        (dispositions, account)
    }

    async fn bare(&self, body: &str, deadline: Millis) -> Result<Value, Error> {
        let (
            dispositions,
            InvocationSummary {
                actions,
                results,
                notes,
                ..
            },
        ) = self
            .handle(&[Delivery { body, receives: 0 }], deadline)
            .await;
        let (outcome, waiting) = match dispositions.into_iter().next() {
            Some(Disposition::Malformed(malformed)) => return Err(malformed.into()),
            Some(Disposition::Deferred(retry)) => {
                self.log_deferral("", Delivery { body, receives: 0 }, &retry);
                ("waiting", vec![retry.reason])
            }
            Some(Disposition::Done) | None => ("done", Vec::new()),
        };
        Ok(
            json!({"outcome": outcome, "actions": actions, "results": results, "waiting": waiting, "notes": notes}),
        )
    }

    async fn batch(&self, batch: SqsEvent, deadline: Millis) -> SqsBatchResponse {
        let deliveries: Vec<_> = batch.records.iter().map(delivery).collect();
        let (dispositions, _) = self.handle(&deliveries, deadline).await;
        let (mut response, mut returns) = (SqsBatchResponse::default(), Vec::new());
        for (message, disposition) in batch.records.iter().zip(dispositions) {
            let id = message.message_id.clone().unwrap_or_default();
            let after = match disposition {
                Disposition::Done => continue,
                Disposition::Deferred(retry) => {
                    self.log_deferral(&id, delivery(message), &retry);
                    retry.after
                }
                // At once, so that it uses up its receives and reaches the dead-letter queue soon.
                Disposition::Malformed(reason) => {
                    tracing::error!(message_id = id, %reason, "malformed message");
                    0
                }
            };
            response.add_failure(id);
            returns.extend(
                message
                    .receipt_handle
                    .as_deref()
                    .map(|handle| (handle, after)),
            );
        }
        if let Some(queue) = batch
            .records
            .first()
            .and_then(|message| self.queue_of(message))
        {
            join_all(returns.chunks(10).map(|returns| self.defer(queue, returns))).await;
        }
        response
    }

    fn log_deferral(
        &self,
        message_id: &str,
        Delivery { body, receives }: Delivery<'_>,
        retry: &Retry,
    ) {
        let Ok(event) = Event::parse(body, self.aws.now()) else {
            return;
        };
        let (key, object, cause) = (event.keys().join(","), event.about(), event.cause());
        tracing::warn!(
            message_id,
            key,
            object,
            cause,
            error = retry.reason,
            receives,
            "deferred"
        );
    }

    /// A queue's ARN and its URL both end with its name.
    fn queue_of(&self, message: &SqsMessage) -> Option<&String> {
        let name = message
            .event_source_arn
            .as_deref()
            .and_then(|arn| arn.rsplit(':').next());
        let named = self
            .queues
            .iter()
            .find(|url| url.rsplit('/').next() == name);
        named.or(self.queues.first())
    }

    /// Sets when messages come back. Sending them again instead would trip Lambda's loop detection.
    /// If this fails they come back all the same, only later.
    async fn defer(&self, queue: &str, returns: &[(&str, Millis)]) {
        let entries = returns
            .iter()
            .enumerate()
            .filter_map(|(index, &(handle, after))| {
                let entry = ChangeMessageVisibilityBatchRequestEntry::builder()
                    .id(index.to_string())
                    .receipt_handle(handle);
                entry
                    .visibility_timeout(after.div_ceil(1000).try_into().unwrap_or(0))
                    .build()
                    .ok()
            });
        let request = self
            .sqs
            .change_message_visibility_batch()
            .queue_url(queue)
            .set_entries(Some(entries.collect()));
        match Box::pin(request.send()).await.or_fault() {
            Ok(reply) if reply.failed().is_empty() => {}
            Ok(reply) => {
                tracing::warn!(messages = reply.failed().len(), "could not shorten a wait")
            }
            Err(fault) => tracing::warn!(%fault, "could not shorten a wait"),
        }
    }

    /// Prints a line in CloudWatch's embedded metric format.
    fn emit_metrics(&self, account: &InvocationSummary) {
        if account.metrics.is_empty() {
            return;
        }
        let unit = |name: &str| {
            if name.ends_with("Seconds") {
                "Seconds"
            } else {
                "Count"
            }
        };
        let metrics: Vec<_> = account
            .metrics
            .keys()
            .map(|name| json!({"Name": name, "Unit": unit(name)}))
            .collect();
        let directive =
            json!({"Namespace": "elbow", "Dimensions": [["Cluster"]], "Metrics": metrics});
        let mut line: serde_json::Map<_, _> = account
            .metrics
            .iter()
            .map(|(&name, &value)| (name.into(), value.into()))
            .collect();
        line.insert("Cluster".into(), self.settings.cluster.name.as_str().into());
        line.insert(
            "_aws".into(),
            json!({"Timestamp": self.aws.now(), "CloudWatchMetrics": [directive]}),
        );
        println!("{}", Value::Object(line));
    }
}

fn delivery(message: &SqsMessage) -> Delivery<'_> {
    let receives = message
        .attributes
        .get("ApproximateReceiveCount")
        .and_then(|count| count.parse().ok());
    Delivery {
        body: message.body.as_deref().unwrap_or_default(),
        receives: receives.unwrap_or(1),
    }
}
