//! When an earlier pass at some pods makes another one needless.

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::base::digest::Digest;
use crate::base::settings::Mode;
use crate::base::{Millis, is_default};
use crate::event::Version;
use crate::input::subject::Key;
use crate::plan::record::BalancerRecord;
use crate::plan::state::BalancerState;

/// Which pass will do for whoever asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// Only a new one, because there may be news that [`Inputs`] do not show.
    Fresh,
    /// Any settled one that began no earlier than this.
    Since(Millis),
}

/// What a pass must have in common with the one that stands in for it. Notices, approvals, Nodes, other bindings
/// and settings bear on a pass too. A change of those brings a fresh one, at the latest with the sweep.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub mode: Mode,
    /// Of the set of pods.
    pub version: Version,
    pub memory: &'a BalancerRecord,
}

/// A pass that has made every running pod a target, and has left nothing waiting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settled {
    inputs: Digest,
    began_at: Millis,
    /// As its result had it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminating_are_out: bool,
}

impl Demand {
    pub const ANY: Self = Self::Since(0);

    /// What the pods need once their load balancer has had its turn. A duplicate does not move `checked_at`.
    pub fn after_balancer(key: &Key, state: &BalancerState, is_recheck: bool) -> Self {
        match key {
            _ if is_recheck => Self::Fresh,
            // An Ingress is looked at several times for one edit, and with all the others of its group.
            Key::Ingress(_) => Self::ANY,
            _ if state.spec.fingerprint.is_none() => Self::Fresh,
            _ => Self::Since(state.spec.checked_at),
        }
    }
}

impl Inputs<'_> {
    fn digest(self) -> Digest {
        let memory = self.memory;
        Digest::of(&(
            self.mode,
            self.version,
            memory.pod_groups(),
            memory.protected,
        ))
    }
}

impl Settled {
    /// Nothing, if it leaves a pod out, or waits for a gate, a handover, an approval or a lagging read.
    pub fn by(plan: &Plan, inputs: Inputs<'_>, began_at: Millis) -> Option<Self> {
        let is_waiting =
            !plan.gates.is_empty() || plan.is_handing_over || plan.is_held || plan.may_be_stale;
        (!is_waiting && !plan.leaves_some_out).then(|| Self {
            inputs: inputs.digest(),
            began_at,
            terminating_are_out: plan.terminating_are_out,
        })
    }

    pub fn is_recent_enough(&self, demand: Demand) -> bool {
        matches!(demand, Demand::Since(time) if time <= self.began_at)
    }

    pub fn meets(&self, demand: Demand, inputs: Inputs<'_>) -> bool {
        self.is_recent_enough(demand) && self.inputs == inputs.digest()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::report::Gate;

    fn inputs(memory: &BalancerRecord) -> Inputs<'_> {
        Inputs {
            mode: Mode::Enforce,
            version: Version::default(),
            memory,
        }
    }

    #[test]
    fn a_pass_does_for_what_was_asked_before_it_began_and_by_the_same_inputs() {
        let memory = BalancerRecord::default();
        let same = inputs(&memory);
        let settled = Settled::by(&Plan::default(), same, 10).unwrap();
        let demands = [Demand::Since(10), Demand::Since(11), Demand::Fresh];
        assert_eq!(
            demands.map(|demand| settled.meets(demand, same)),
            [true, false, false]
        );

        let mode = Mode::Observe;
        let protected = BalancerRecord {
            protected: true,
            ..BalancerRecord::default()
        };
        let version = Version {
            epoch: 1,
            resource_version: 1,
        };
        for other in [
            Inputs { mode, ..same },
            inputs(&protected),
            Inputs { version, ..same },
        ] {
            assert!(!settled.meets(Demand::ANY, other));
        }
    }

    #[test]
    fn a_load_balancer_that_was_read_has_its_pods_read_too() {
        let mut state = BalancerState::default();
        let (service, ingress) = (Key::Service("1".into()), Key::Ingress("1".into()));
        let unfinished = Demand::after_balancer(&service, &state, false);
        assert_eq!(unfinished, Demand::Fresh);

        (state.spec.fingerprint, state.spec.checked_at) = (Some(Digest::of(&())), 10);
        let demand = |key, is_recheck| Demand::after_balancer(key, &state, is_recheck);
        assert_eq!(demand(&service, false), Demand::Since(10));
        assert_eq!(demand(&ingress, false), Demand::ANY);
        assert_eq!(demand(&ingress, true), Demand::Fresh);
    }

    #[test]
    fn a_pass_that_leaves_something_waiting_does_for_nothing() {
        let memory = BalancerRecord::default();
        let waits: [fn(&mut Plan); 5] = [
            |plan| {
                plan.gates.push(Gate {
                    shut: None,
                    pods: vec!["1".into()],
                })
            },
            |plan| plan.is_handing_over = true,
            |plan| plan.is_held = true,
            |plan| plan.leaves_some_out = true,
            |plan| plan.may_be_stale = true,
        ];
        for wait in waits {
            let mut plan = Plan::default();
            wait(&mut plan);
            assert_eq!(Settled::by(&plan, inputs(&memory), 0), None);
        }
    }
}
