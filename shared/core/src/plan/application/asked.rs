//! Who has asked for a look, and when.

use crate::base::Millis;
use crate::event::request::Purpose;
use crate::event::{Envelope, Event};
use crate::model::application::Rejection;

/// When a look was last asked for, or else zero. A request is delivered many times, and keeps its time. So it makes
/// only one try, whoever else looks meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Asked {
    by_person: Millis,
    by_elbow: Millis,
}

impl Asked {
    /// For a plan that is only shown.
    pub const ALWAYS: Self = Self {
        by_person: Millis::MAX,
        by_elbow: Millis::MAX,
    };

    pub fn add(&mut self, envelope: &Envelope) {
        let Event::Reconcile(request) = &envelope.event else {
            return;
        };
        let (latest, time) = match request.purpose {
            Some(Purpose::Sync(_)) => (&mut self.by_person, envelope.sent_at),
            Some(Purpose::Repair(_)) => (&mut self.by_elbow, envelope.sent_at),
            None => (&mut self.by_elbow, request.since.unwrap_or(0)),
        };
        *latest = time.max(*latest);
    }

    pub(super) fn lifts(self, rejection: &Rejection, is_harmless: bool) -> bool {
        self.by_person > rejection.at || (is_harmless && self.by_elbow > rejection.at)
    }
}
