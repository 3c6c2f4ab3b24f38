//! Events that wait to be published: one copy of each, and fresh changes first.
//!
//! While the bus is slow or away, resends and listings would otherwise pile up, and an edit would
//! have to wait behind them all.

use std::collections::BTreeMap;

use elbow_core::base::ids::Uid;
use elbow_core::event::{Topic, one_call};

/// What an event is about. A later event about the same replaces one that has not gone yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum About {
    Object(Uid),
    SnapshotPart(u32),
    Digest,
    Heartbeat,
}

/// The first is the most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Change,
    Listing,
    Resend,
}

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub topic: Topic,
    pub about: About,
    /// The object, as the log names it.
    pub name: String,
    /// JSON.
    pub detail: String,
}

/// The details of events have only text for keys, so they always serialise.
pub fn json(detail: &impl serde::Serialize) -> String {
    serde_json::to_string(detail).unwrap_or_default()
}

/// An event's urgency, and how many came before it.
type Place = (Urgency, u64);

#[derive(Debug, Default)]
pub struct Outbox {
    queue: BTreeMap<Place, Outgoing>,
    places: BTreeMap<(Topic, About), Place>,
    arrivals: u64,
}

impl Outbox {
    /// An event that replaces another never waits longer than that one would have.
    pub fn push(&mut self, urgency: Urgency, event: Outgoing) {
        self.arrivals += 1;
        let last = (urgency, self.arrivals);
        let place = self
            .places
            .entry((event.topic, event.about.clone()))
            .or_insert(last);
        self.queue.remove(place);
        *place = last.min(*place);
        self.queue.insert(*place, event);
    }

    /// The most urgent events, as many as go in one call.
    pub fn take(&mut self) -> Vec<Outgoing> {
        let count = one_call(self.queue.values().map(|event| event.detail.as_str()));
        let taken = std::iter::from_fn(|| self.queue.pop_first()).take(count);
        let events: Vec<_> = taken.map(|(_, event)| event).collect();
        for event in &events {
            self.places.remove(&(event.topic, event.about.clone()));
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use elbow_core::event::SERVICE_CHANGED;

    use super::*;

    #[test]
    fn each_object_waits_once_and_changes_go_first() {
        let mut outbox = Outbox::default();
        for (urgency, uid, detail) in [
            (Urgency::Resend, "a", "a1"),
            (Urgency::Resend, "b", "b1"),
            (Urgency::Listing, "c", "c1"),
            (Urgency::Resend, "a", "a1"),
            (Urgency::Change, "b", "b2"),
            (Urgency::Resend, "b", "b2"),
        ] {
            let event = Outgoing {
                topic: SERVICE_CHANGED,
                about: About::Object(uid.into()),
                name: uid.into(),
                detail: detail.into(),
            };
            outbox.push(urgency, event);
        }
        let details = Vec::from_iter(outbox.take().into_iter().map(|event| event.detail));
        assert_eq!(details, ["b2", "c1", "a1"]);
        assert!(outbox.take().is_empty());
    }
}
