//! Sends events to elbow's bus.

use elbow_core::base::message::Message;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::event::{RECONCILE_RESULT, Topic, one_call};
use futures::future::join_all;
use serde::Serialize;

use super::Runtime;
use crate::error::Error;
use crate::world::World;

impl<W: World> Runtime<'_, W> {
    pub async fn publish(&self, topic: Topic, details: &[impl Serialize]) -> Result<(), Error> {
        let details: Vec<_> = details
            .iter()
            .filter_map(|detail| serde_json::to_string(detail).ok())
            .collect();
        let (mut calls, mut rest) = (Vec::new(), details.as_slice());
        while !rest.is_empty() {
            let (call, later) = rest.split_at(one_call(rest.iter().map(String::as_str)));
            calls.push(call);
            rest = later;
        }
        let sent = calls.iter().map(|call| {
            self.housekeep("publish events", async || {
                self.world.publish(topic, call).await
            })
        });
        join_all(sent).await.into_iter().collect()
    }

    pub async fn report_one(&self, report: Report, messages: Vec<Message>) -> Result<(), Error> {
        self.report(vec![report.with_messages(messages)]).await
    }

    pub async fn report(&self, mut reports: Vec<Report>) -> Result<(), Error> {
        for report in &mut reports {
            report.listing_wanted_at = self.listing_wanted_at.get();
            let (kind, name, outcome) = (report.kind, &report.name, report.outcome);
            let messages: Vec<_> = report.messages.iter().map(ToString::to_string).collect();
            let messages = messages.join("; ");
            tracing::info!(?kind, name, ?outcome, messages, "result");
            self.count("Refusals", (outcome == Outcome::Refused).into());
            self.count("Failures", (outcome == Outcome::Failed).into());
        }
        let sent = self.publish(RECONCILE_RESULT, &reports).await;
        self.summary.borrow_mut().results.extend(reports);
        sent
    }
}
