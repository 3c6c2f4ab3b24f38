//! `MaxLoadBalancers`. Every load balancer has a slot in one shared item, and takes it before it is
//! made, so that two invocations cannot both make the last one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::Millis;
use crate::base::message::Message;
use crate::base::settings::Settings;

/// When each load balancer took its slot, by its name in AWS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Slots(BTreeMap<String, Millis>);

/// What is known of the load balancers, by their names.
#[derive(Debug, Default)]
pub struct Demand {
    /// The slots as they were before any of the rest was read.
    pub earlier: Slots,
    /// They have a slot whether or not there is room.
    pub existing: BTreeSet<String>,
    /// They keep a slot that they have: AWS lists them, or another invocation is at work on them.
    pub possible: BTreeSet<String>,
    /// About to be made, in order of precedence.
    pub new: Vec<String>,
}

impl Slots {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Frees the slots of what is gone, and gives out as many as there is room for.
    pub fn meet(mut self, demand: &Demand, most: usize, now: Millis) -> Self {
        let is_taken_since =
            |name: &String, time: &Millis| demand.earlier.0.get(name) != Some(time);
        self.0.retain(|name, time| {
            demand.possible.contains(name)
                || demand.existing.contains(name)
                || is_taken_since(name, time)
        });
        for name in &demand.existing {
            self.0.entry(name.clone()).or_insert(now);
        }
        for name in &demand.new {
            if self.has(name) || self.0.len() < most {
                self.0.insert(name.clone(), now);
            }
        }
        self
    }
}

/// The slot of a load balancer that is built beside the one with this slot.
pub fn beside(name: &str) -> String {
    format!("{name}+")
}

pub fn refusal(most: usize) -> Message {
    let text = format!(
        "the stack's MaxLoadBalancers is {most}, and that leaves no room for another; delete one, or have that parameter raised"
    );
    Message::error("", text)
}

/// What to report if the Services have more load balancers than they may.
pub fn excess(settings: &Settings, count: usize) -> Option<String> {
    let most = settings.guardrails.max_load_balancers?;
    (count > most).then(|| {
        format!("Services have {count} load balancers, and the stack's MaxLoadBalancers is {most}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanting(name: &str, earlier: &Slots) -> Demand {
        Demand {
            earlier: earlier.clone(),
            new: vec![name.into()],
            ..Demand::default()
        }
    }

    #[test]
    fn a_slot_is_freed_only_by_one_who_has_seen_that_it_is_unused() {
        let none = Slots::default();
        let first = none.clone().meet(&wanting("a1", &none), 1, 10);
        assert!(!first.clone().meet(&wanting("a2", &none), 1, 11).has("a2"));
        assert!(first.clone().meet(&wanting("a2", &first), 1, 12).has("a2"));
    }
}
