//! Brings a state that an earlier release stored into today's shape, as it is read.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::replacement::Progress;
use crate::plan::state::BalancerState;

impl<'de> Deserialize<'de> for BalancerState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer).map(with_spec_in_its_record)
    }
}

impl Serialize for BalancerState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// Release 0.1.0 kept one accepted spec for an object. During a replacement, that was the spec of the
/// load balancer that had been there first, for as long as it served.
fn with_spec_in_its_record(mut state: BalancerState) -> BalancerState {
    let Some(accepted) = state.spec.shared_accepted.take() else {
        return state;
    };
    let owner = match &mut state.memory.other {
        Some(other) if other.is_original && other.progress != Progress::Removing => {
            &mut other.memory.accepted
        }
        _ => &mut state.memory.accepted,
    };
    *owner = Some(accepted);
    state
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;
    use crate::input::subject::Subject;
    use crate::plan::testing::service;

    #[test]
    fn the_one_accepted_spec_goes_to_the_load_balancer_that_was_built_from_it() {
        let owners = |step: &str, is_original: bool| {
            let progress = json!({"step": step, "since": 1});
            let other = json!({"isOriginal": is_original, "isClassic": true, "progress": progress, "memory": {}});
            let stored =
                json!({"accepted": Subject::from(service(&[])), "memory": {"other": other}});
            let read: BalancerState = from_value(stored).unwrap();
            let again: BalancerState = from_value(to_value(read).unwrap()).unwrap();
            Vec::from_iter(again.memory.each().map(|record| record.accepted.is_some()))
        };
        assert_eq!(owners("building", false), [true, false]);
        assert_eq!(owners("retiring", true), [false, true]);
        assert_eq!(owners("retiring", false), [true, false]);
    }
}
