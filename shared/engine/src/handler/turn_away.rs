//! Answers a batch that has reached another cluster's table.
//!
//! Nothing is recorded or kept for later: the events may be a second cluster's. Once the stack is put
//! right, the relay's next digest differs, and it lists the cluster again.

use elbow_core::base::message::Message;
use elbow_core::event::Event;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::input::subject::Subject;

use crate::error::Error;
use crate::reconcile::Context;
use crate::world::World;

pub(super) async fn answer(
    cx: &Context<'_, impl World>,
    events: &[&Event],
    refusal: &Message,
) -> Result<(), Error> {
    tracing::error!("{refusal}");
    // A `refused` route would take its Node out of service. A failure changes nothing in the cluster.
    let (now, failed) = (cx.now(), Outcome::Failed);
    let for_subject = |fact| Report::for_subject(&fact, now, failed);
    let report = |event: &&Event| match event {
        Event::Service(fact) => Some(for_subject(fact.clone().map(Subject::from))),
        Event::Binding(fact) => Some(for_subject(fact.clone().map(Subject::from))),
        Event::Ingress(fact) => Some(for_subject(fact.clone().map(Subject::from))),
        Event::Api(fact) => Some(for_subject(fact.clone().map(Subject::from))),
        Event::Node(fact) => Some(Report::for_node(Kind::Node, fact, now, failed)),
        Event::Route(fact) => Some(Report::for_node(Kind::Route, fact, now, failed)),
        Event::Snapshot(part) => Some(Report::for_snapshot(part.epoch, now, failed)),
        Event::Digest(digest) => Some(Report::for_digest(digest.version(), now, failed)),
        Event::Schedule => {
            cx.runtime.count("StuckKeys", 1);
            None
        }
        Event::Pods(_)
        | Event::Approval(_)
        | Event::Heartbeat
        | Event::Call(_)
        | Event::Watch(_)
        | Event::Reconcile(_)
        | Event::InstanceState { .. }
        | Event::SpotWarning(_)
        | Event::TerminateHook(_) => None,
    };
    let reports = events.iter().filter_map(report);
    let reports = reports.map(|report| report.with_messages(vec![refusal.clone()]));
    cx.runtime.report(reports.collect()).await
}
