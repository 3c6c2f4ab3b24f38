//! Signs of life: of the relay, of the watch, and of CloudTrail's events.

use serde::{Deserialize, Serialize};

use crate::base::{MINUTE, Millis};
use crate::plan::listing::ClusterState;

/// The relay is installed after the stack.
const INSTALLATION: Millis = 30 * MINUTE;
/// CloudTrail's events usually take seconds, but AWS promises nothing.
const TRAIL_DELAY: Millis = 15 * MINUTE;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pulse {
    /// When the relay sent its last heartbeat.
    pub heartbeat_at: Option<Millis>,
    /// When the first watch ran. The stack has been listening to CloudTrail since then.
    pub watching_since: Option<Millis>,
    /// When the last one did all that it set out to.
    pub watched_at: Option<Millis>,
    /// The key after which the next one goes on.
    pub cursor: Option<String>,
    /// When the latest call was made that CloudTrail has told of, whoever made it.
    pub last_call_at: Option<Millis>,
}

/// Whether CloudTrail's events arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trail {
    /// With the time of the latest.
    Arriving(Millis),
    /// None has told of the write that elbow made at this time.
    Missing(Millis),
    /// None has come, but nothing is known to have been written either.
    Unknown,
}

impl Pulse {
    pub fn relay_heard_at(&self, cluster: &ClusterState) -> Option<Millis> {
        self.heartbeat_at.max(cluster.heard_at)
    }

    /// Nothing, before the first sweep of a stack that has no relay yet.
    pub fn relay_silence(&self, cluster: &ClusterState, now: Millis) -> Option<Millis> {
        let expected_at = cluster.first_swept_at.map(|time| time + INSTALLATION);
        Some(now.saturating_sub(self.relay_heard_at(cluster).or(expected_at)?))
    }

    /// elbow's own writes come back as events, and so test the way. `writes` has the times of some.
    pub fn trail(&self, writes: impl IntoIterator<Item = Millis>, now: Millis) -> Trail {
        let is_overdue = |&time: &Millis| {
            self.watching_since.is_some_and(|since| since < time)
                && time + TRAIL_DELAY < now
                && self.last_call_at.is_none_or(|last| last + MINUTE < time)
        };

        match (
            writes.into_iter().filter(is_overdue).max(),
            self.last_call_at,
        ) {
            (Some(write), _) => Trail::Missing(write),
            (None, Some(last)) => Trail::Arriving(last),
            (None, None) => Trail::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_of_which_no_event_tells_shows_that_there_is_no_trail() {
        let mut pulse = Pulse {
            watching_since: Some(10 * MINUTE),
            ..Pulse::default()
        };
        let trail = |pulse: &Pulse, minute| pulse.trail([minute * MINUTE], 60 * MINUTE);
        assert_eq!(
            [5, 30, 50].map(|minute| trail(&pulse, minute)),
            [Trail::Unknown, Trail::Missing(30 * MINUTE), Trail::Unknown]
        );

        pulse.last_call_at = Some(30 * MINUTE - 900);
        assert_eq!(trail(&pulse, 30), Trail::Arriving(30 * MINUTE - 900));
        assert_eq!(trail(&pulse, 40), Trail::Missing(40 * MINUTE));
    }

    #[test]
    fn a_new_stack_waits_for_its_relay_to_be_installed() {
        let cluster = ClusterState {
            first_swept_at: Some(0),
            ..ClusterState::default()
        };
        let silence = |minute| Pulse::default().relay_silence(&cluster, minute * MINUTE);
        assert_eq!([20, 35].map(silence), [Some(0), Some(5 * MINUTE)]);
    }
}
