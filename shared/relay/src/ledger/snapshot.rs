//! What the relay says of the cluster as a whole: the list that ends a full listing, and its heartbeat.

use std::time::Instant;

use elbow_core::base::ids::Uid;
use elbow_core::base::limits;
use elbow_core::base::settings::Mode;
use elbow_core::event::component::Component;
use elbow_core::event::report::Kind;
use elbow_core::event::{self, Listed, Snapshot, SnapshotDetail};

use super::Effect;
use super::{Ledger, Tracked};
use crate::outbox::Urgency;
use crate::outbox::{About, Outgoing, json};

impl Ledger<'_> {
    pub(super) fn component(&self) -> Component {
        let mode = if self.policy.enforcing {
            Mode::Enforce
        } else {
            Mode::Observe
        };
        Component {
            external_services: self.policy.remit.external,
            target_group_bindings: self.policy.bindings,
            ingresses: self.policy.ingresses,
            lease: Some(format!("{}/{}", self.policy.lease.0, self.policy.lease.1)),
            ..Component::running(mode, self.policy.remit.class)
        }
    }

    /// Tells the stack that changes in the cluster are reaching it, though there may have been none.
    pub fn beat(&mut self) {
        let event = Outgoing {
            topic: event::RELAY_HEARTBEAT,
            about: About::Heartbeat,
            name: "the heartbeat".into(),
            detail: "{}".into(),
        };
        if self.listed_at.is_some() {
            self.effects.push(Effect::Publish(Urgency::Change, event));
        }
    }

    /// It names even a Service that still waits for its finalizer: leaving it out would say that it
    /// is gone.
    pub(super) fn send_snapshot(&mut self, now: Instant) {
        let exists = |uid: &Uid| self.objects.contains_key(uid);
        self.memory.events.retain(exists);
        self.memory.denied.retain(|uid, _| exists(uid));
        self.memory.taken_over.retain(exists);
        let present: Vec<_> = self
            .objects
            .values()
            .filter(|tracked| !tracked.gone)
            .collect();
        let chunks: Vec<&[&Tracked]> = if present.is_empty() {
            vec![&[]]
        } else {
            present.chunks(limits::SNAPSHOT_PART).collect()
        };
        let relay = self.component();
        let parts = (1..).zip(&chunks).map(|(part, chunk)| {
            let entry = |tracked: &&Tracked| Listed {
                uid: tracked.live.uid().clone(),
                resource_version: tracked
                    .published_version()
                    .unwrap_or(tracked.live.resource_version())
                    .into(),
            };
            let of_kind = |kind| {
                chunk
                    .iter()
                    .filter(|tracked| tracked.live.result_kind() == kind)
                    .map(entry)
                    .collect()
            };
            let snapshot = Snapshot {
                epoch: self.epoch,
                part,
                parts: chunks.len().try_into().unwrap_or(u32::MAX),
                services: of_kind(Kind::Service),
                nodes: of_kind(Kind::Node),
                bindings: self.policy.bindings.then(|| of_kind(Kind::Binding)),
                ingresses: self.policy.ingresses.then(|| of_kind(Kind::Ingress)),
            };
            Outgoing {
                topic: event::CLUSTER_SNAPSHOT,
                about: About::SnapshotPart(part),
                name: "the snapshot".into(),
                detail: json(&SnapshotDetail {
                    snapshot,
                    relay: &relay,
                }),
            }
        });
        let events = parts.collect();
        self.send((Kind::Snapshot, Uid::default()), events, now);
        self.listed_at = Some(now);
    }
}
