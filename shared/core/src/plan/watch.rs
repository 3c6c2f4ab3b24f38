//! The watch: once a minute, a look at nothing but health. This decides whose, within its allowance of calls.
//!
//! A *probe* asks each of a load balancer's pools for its health. An *inspection* reads all of the load
//! balancer, to find its pools or the likely cause of an outage.

use std::collections::BTreeMap;

use crate::base::{MINUTE, Millis};
use crate::input::subject::Key;
use crate::model::health::Layout;
use crate::model::health::{Checkup, Flow};
use crate::plan::state::BalancerState;

pub const PERIOD: Millis = MINUTE;
/// ELB allows an account ten calls a second to describe things, and this is a tenth of that.
pub const ALLOWANCE: usize = 60;
/// Of those, the most that go to probes.
const PROBES: usize = 50;
/// The calls to ELB that the inspections of one watch share.
const LISTINGS: usize = 6;

/// The probes of one watch.
#[derive(Debug, Default)]
pub struct Round<'a> {
    pub probes: Vec<(&'a Key, &'a Checkup)>,
    /// The last key whose turn it was.
    pub cursor: Option<&'a Key>,
    calls: usize,
}

fn cost(checkup: &Checkup) -> Option<usize> {
    checkup
        .pools()
        .map(|pools| pools.len())
        .filter(|&pools| pools > 0)
}

impl<'a> Round<'a> {
    /// The load balancers take turns. Where there are too many for one watch, those whose state is about to
    /// be known go out of turn, with up to half of the probes.
    pub fn after(cursor: Option<&Key>, states: &'a BTreeMap<Key, BalancerState>) -> Self {
        let all = states.iter().filter_map(|(key, state)| {
            let checkup = state.checkup.as_ref()?;
            Some((key, checkup, cost(checkup)?))
        });
        let (mut queue, earlier): (Vec<_>, Vec<_>) = all.partition(|&(key, ..)| Some(key) > cursor);
        queue.extend(earlier);

        let mut round = Self::default();
        queue.retain(|&(key, checkup, cost)| {
            let is_urgent =
                checkup.summary.state == Flow::Unknown && round.calls + cost <= PROBES / 2;
            if is_urgent {
                round.add(key, checkup, cost);
            }
            !is_urgent
        });
        for (key, checkup, cost) in queue {
            if round.calls + cost > PROBES && round.cursor.is_some() {
                break;
            }
            round.add(key, checkup, cost);
            round.cursor = Some(key);
        }
        round
    }

    fn add(&mut self, key: &'a Key, checkup: &'a Checkup, cost: usize) {
        self.probes.push((key, checkup));
        self.calls += cost;
    }

    /// Those to inspect with the calls that are left, once the probes have given these `checkups`. A probe
    /// that has found a pool gone has given none.
    pub fn inspections(
        &self,
        states: &'a BTreeMap<Key, BalancerState>,
        checkups: &BTreeMap<&Key, Option<Checkup>>,
        now: Millis,
    ) -> Vec<&'a Key> {
        let is_troubled = |key: &Key, state: &BalancerState| match checkups.get(key) {
            Some(Some(latest)) => {
                let was_down = state.checkup.as_ref().is_some_and(Checkup::is_down);
                latest.is_down() && (!was_down || latest.is_undiagnosed())
            }
            Some(None) => true,
            None => false,
        };
        let is_unread = |state: &BalancerState| {
            state.checkup.as_ref().map_or(
                state.layout.as_ref().is_some_and(Layout::may_have_targets),
                |checkup| cost(checkup).is_none(),
            )
        };

        let (mut queue, others): (Vec<_>, Vec<_>) = states
            .iter()
            .partition(|(key, state)| is_troubled(key, state));
        let troubled = queue.len();
        queue.extend(others.into_iter().filter(|(_, state)| is_unread(state)));
        // One that no inspection can make sense of must not always go first.
        let (troubled, unread) = queue.split_at_mut(troubled);
        for part in [troubled, unread] {
            part.rotate_left(
                usize::try_from(now / PERIOD)
                    .unwrap_or(0)
                    .checked_rem(part.len())
                    .unwrap_or(0),
            );
        }

        let (mut chosen, mut calls) = (Vec::new(), self.calls + LISTINGS);
        for (key, state) in queue {
            let listeners = state
                .layout
                .as_ref()
                .map_or(1, |layout| layout.listeners.len());
            calls += 2 + 2 * listeners;
            if calls > ALLOWANCE && !chosen.is_empty() {
                break;
            }
            chosen.push(key);
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::target::BackendPool;
    use crate::model::health::{HealthSummary, ListenerHealth};

    fn key(number: usize) -> Key {
        Key::Service(format!("{number:03}").as_str().into())
    }

    fn states(count: usize, flow: impl Fn(usize) -> Flow) -> BTreeMap<Key, BalancerState> {
        let state = |number: usize| {
            let pool = Some(BackendPool::Classic(number.to_string()));
            let checkup = Checkup {
                summary: HealthSummary {
                    state: flow(number),
                    ..HealthSummary::default()
                },
                listeners: vec![ListenerHealth {
                    pool,
                    ..ListenerHealth::default()
                }],
                ..Checkup::default()
            };
            BalancerState {
                checkup: Some(checkup),
                ..BalancerState::default()
            }
        };
        (0..count)
            .map(|number| (key(number), state(number)))
            .collect()
    }

    /// How often each is probed.
    fn after_rounds(rounds: usize, states: &BTreeMap<Key, BalancerState>) -> Vec<usize> {
        let (mut cursor, mut counts) = (None, BTreeMap::<_, usize>::new());
        for _ in 0..rounds {
            let round = Round::after(cursor, states);
            assert!(round.probes.len() <= PROBES);
            round
                .probes
                .iter()
                .for_each(|&(key, _)| *counts.entry(key).or_default() += 1);
            cursor = round.cursor;
        }
        counts.into_values().collect()
    }

    #[test]
    fn fifty_pools_are_probed_at_every_watch_and_more_take_even_turns() {
        assert_eq!(after_rounds(3, &states(50, |_| Flow::Healthy)), [3; 50]);
        assert_eq!(after_rounds(12, &states(120, |_| Flow::Healthy)), [5; 120]);
    }

    #[test]
    fn one_that_may_be_down_is_probed_out_of_turn() {
        let flow = |number| {
            if number == 7 {
                Flow::Unknown
            } else {
                Flow::Healthy
            }
        };
        let counts = after_rounds(4, &states(197, flow));
        assert_eq!((counts.len(), counts[6], counts[7]), (197, 1, 4));
    }
}
