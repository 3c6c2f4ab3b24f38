//! What the ledger knows of one object, and the events that announce it.

use std::time::Instant;

use elbow_core::base::Millis;
use elbow_core::base::digest::Digest;
use elbow_core::base::message::Message;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::event::{self, Change, Watch};
use elbow_core::input::binding::{self, Binding};
use elbow_core::input::ingress::Ingress;
use elbow_core::input::service::Service;
use elbow_core::model::replacement::Progress;

use super::live::Live;
use crate::outbox::{About, Outgoing, json};

#[derive(Debug)]
pub(super) struct Tracked {
    pub live: Live,
    pub gone: bool,
    /// The version that was last published, and its substance. Only a result for it counts.
    pub published: Option<(String, Digest)>,
    /// The hostname that this version showed.
    pub published_hostname: Option<String>,
    /// A joined object's last published version, as a number.
    revision: u64,
    /// The time of the newest result for that version.
    pub answered: Millis,
    /// That result.
    pub last: Option<Box<Report>>,
    /// The newest result for its pods.
    pub pods: Option<PodsOutcome>,
    /// A result that has yet to be written. Afterwards it is forgotten, so that the relay never
    /// fights another writer.
    pub unwritten: Option<Report>,
    pub writing: bool,
    /// A write failed, and is not tried again before this unless the object changes.
    pub retry_at: Option<Instant>,
    /// The stack has said that this version's load balancer is as it should be.
    pub is_served: bool,
    /// The write that is under way takes the AWS Load Balancer Controller's finalizer off.
    pub is_taking_over: bool,
    /// Its last write was denied. One denial can be an API server's passing trouble.
    pub denied_once: bool,
}

#[derive(Debug)]
pub(super) struct PodsOutcome {
    pub time: Millis,
    pub errors: Vec<Message>,
}

impl Tracked {
    pub fn new(live: Live) -> Self {
        Self {
            live,
            gone: false,
            published: None,
            published_hostname: None,
            revision: 0,
            answered: 0,
            last: None,
            pods: None,
            unwritten: None,
            writing: false,
            retry_at: None,
            denied_once: false,
            is_served: false,
            is_taking_over: false,
        }
    }

    /// The version to publish. A joined object changes with its Services too, and its `resourceVersion` does not show that.
    pub fn next_version(&mut self) -> String {
        if !self.live.is_joined() {
            return self.live.resource_version().into();
        }
        self.revision = self.live.version().unwrap_or(0).max(self.revision + 1);
        self.revision.to_string()
    }

    /// The last result, as far as it holds for the pods too. A hostname does not wait for those.
    pub fn result(&self) -> Option<Report> {
        let mut report = self.last.as_deref()?.clone();
        let has_pods = report
            .follows
            .as_ref()
            .is_some_and(|follows| !follows.is_empty());
        let is_announced = report.hostname.as_deref() == self.live.hostname();
        if let Some(pods) = self.pods.as_ref().filter(|pods| !pods.errors.is_empty())
            && report.outcome == Outcome::Ready
            && has_pods
            && is_announced
        {
            (report.outcome, report.messages) = (Outcome::Failed, pods.errors.clone());
        }
        Some(report)
    }

    /// The old load balancer of a replacement has its time from when the Service shows the new one. So
    /// that is the one write of the relay's own that the stack has to hear of. It must also know that the
    /// Service shows the old one, or it would not wait at all.
    pub fn shows_awaited_hostname(&self) -> bool {
        let step = self
            .last
            .as_ref()
            .and_then(|report| report.replacement.as_ref());
        step.is_some_and(|step| {
            matches!(
                step.progress,
                Progress::Building { .. } | Progress::Published { .. }
            )
        }) && self.live.hostname() != self.published_hostname.as_deref()
    }

    pub fn published_version(&self) -> Option<&str> {
        self.published.as_ref().map(|(version, _)| version.as_str())
    }
}

/// The events that announce a change, each with the kind of result that answers it.
pub(super) fn changes(
    live: &Live,
    (change, version): (Change, &str),
    denial: Option<&String>,
    epoch: Millis,
) -> Vec<(Kind, Outgoing)> {
    let outgoing = |topic, detail| Outgoing {
        topic,
        about: About::Object(live.uid().clone()),
        name: live.title(),
        detail,
    };
    match live {
        Live::Service { service, .. } => {
            let object = Service {
                unwritable: denial.cloned(),
                ..Service::clone(service)
            };
            let detail = json(&Watch {
                change,
                object,
                epoch,
            });
            vec![(Kind::Service, outgoing(event::SERVICE_CHANGED, detail))]
        }
        Live::Binding {
            binding,
            finalizers,
            ..
        } => {
            let mut object = Binding::clone(binding);
            object.metadata.resource_version = version.into();
            if let Some(reason) = denial.filter(|_| {
                finalizers
                    .iter()
                    .all(|finalizer| finalizer != binding::FINALIZER)
            }) {
                object = object.unwritable(reason);
            }
            vec![(
                Kind::Binding,
                outgoing(
                    event::BINDING_CHANGED,
                    json(&Watch {
                        change,
                        object,
                        epoch,
                    }),
                ),
            )]
        }
        Live::Ingress { ingress, .. } => {
            let mut object = Ingress::clone(ingress);
            object.metadata.resource_version = version.into();
            if let Some(reason) = denial.filter(|_| object.metadata.finalizers.is_empty()) {
                object.defect = Some(Message::error(
                    "",
                    format!(
                        "the relay cannot write this Ingress's finalizer ({reason:.600}); let it patch ingresses"
                    ),
                ));
            }
            vec![(
                Kind::Ingress,
                outgoing(
                    event::INGRESS_CHANGED,
                    json(&Watch {
                        change,
                        object,
                        epoch,
                    }),
                ),
            )]
        }
        Live::Node { node, .. } => {
            let detail = json(&Watch {
                change,
                object: node,
                epoch,
            });
            vec![
                (Kind::Node, outgoing(event::NODE_CHANGED, detail.clone())),
                (Kind::Route, outgoing(event::ROUTE_NEEDED, detail)),
            ]
        }
    }
}
