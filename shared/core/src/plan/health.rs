//! Decides whether a load balancer is healthy, from one reading and the checkup before it.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::message::listed;
use crate::base::{MINUTE, Millis, Port};
use crate::model::health::{Ailment, Checkup, Flow, HealthSummary, Layout, ListenerHealth};

/// AWS can take this long to provision a load balancer, or to begin checking a new target.
const REGISTRATION: Millis = 4 * MINUTE;
const MOST_AILMENTS: usize = 8;

/// A load balancer as it was found.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    pub layout: Layout,
    pub provisioning: Option<String>,
    /// Absent if its health was not read.
    pub pools: Option<Vec<PoolReading>>,
}

#[derive(Clone, Debug, Default)]
pub struct PoolReading {
    pub listener_ports: Vec<Port>,
    /// How long its check takes to call a sound target healthy.
    pub warm_up: Millis,
    pub healthy: usize,
    pub registered: usize,
    /// The targets of which AWS can say nothing.
    pub unknown: usize,
    pub ill: Vec<(String, Diagnosis)>,
    /// Each registered target, and whether it is healthy.
    pub targets: BTreeMap<String, bool>,
}

/// Those that are not expected sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnosis {
    pub expected: bool,
    pub reason: String,
    pub likely_cause: String,
}

impl Inspection {
    /// `built_at` is when elbow last wrote to the load balancer, or zero. A listener that has never
    /// been seen healthy has been down since then.
    pub fn checkup(
        &self,
        earlier: Option<&Checkup>,
        built_at: Millis,
        now: Millis,
    ) -> Option<Checkup> {
        let pools = self.pools.as_ref()?;
        let since = |port: Port| {
            let mut listeners = earlier.into_iter().flat_map(|earlier| &earlier.listeners);
            match listeners.find(|listener| listener.port == port) {
                Some(before) => before.down_since.unwrap_or(now),
                None if built_at > 0 && earlier.is_none() => built_at,
                None => now,
            }
        };
        let (mut listeners, mut down) = (Vec::new(), BTreeSet::new());
        for pool in pools {
            let is_down = pool.healthy == 0 && pool.unknown == 0;
            for &port in &pool.listener_ports {
                let down_since = is_down.then(|| since(port));
                if down_since.is_some_and(|since| now > since + REGISTRATION + pool.warm_up) {
                    down.insert(port);
                }
                listeners.push(ListenerHealth {
                    port,
                    healthy: pool.healthy,
                    registered: pool.registered,
                    down_since,
                });
            }
        }
        listeners.sort_by_key(|listener| listener.port);
        let worst = pools.iter().min_by_key(|pool| pool.healthy);
        let worst = worst.cloned().unwrap_or_default();
        let (state, message) = verdict(pools, &worst, &down);
        Some(Checkup {
            summary: HealthSummary {
                state,
                healthy: worst.healthy,
                registered: worst.registered,
                checked_at: now,
                message,
            },
            provisioning: self.provisioning.clone(),
            listeners,
            ailments: ailments(pools),
        })
    }
}

/// `down` holds the ports that have had no healthy target for longer than a new one needs.
fn verdict(pools: &[PoolReading], worst: &PoolReading, down: &BTreeSet<Port>) -> (Flow, String) {
    let is_down = |pool: &&PoolReading| pool.listener_ports.iter().any(|port| down.contains(port));
    if let Some(pool) = pools.iter().find(is_down) {
        let (ports, cause) = (listed(down), cause(pool));
        let text = format!("no healthy target on port {ports}: {cause}");
        (Flow::Unhealthy, text)
    } else if pools.iter().all(|pool| pool.listener_ports.is_empty()) {
        (Flow::Unhealthy, "the load balancer has no listener".into())
    } else if worst.healthy > 0 {
        (Flow::Healthy, "every listener has a healthy target".into())
    } else if worst.unknown > 0 {
        let text = "AWS cannot check the targets at present";
        (Flow::Unknown, text.into())
    } else {
        let (ports, cause) = (listed(&worst.listener_ports), cause(worst));
        let text = format!("no healthy target on port {ports} at present: {cause}");
        (Flow::Unknown, text)
    }
}

/// What is wrong with most of a pool's targets.
pub(super) fn cause(pool: &PoolReading) -> &str {
    let mut counts = BTreeMap::<&str, usize>::new();
    for (_, diagnosis) in &pool.ill {
        *counts.entry(&diagnosis.likely_cause).or_default() += 1;
    }
    match counts.into_iter().max_by_key(|&(_, count)| count) {
        Some((cause, _)) => cause,
        None if pool.registered == 0 => "no target is registered",
        None => "AWS has yet to finish its first checks",
    }
}

fn ailments(pools: &[PoolReading]) -> Vec<Ailment> {
    let mut targets = BTreeMap::<&Diagnosis, BTreeSet<String>>::new();
    for (target, diagnosis) in pools.iter().flat_map(|pool| &pool.ill) {
        targets.entry(diagnosis).or_default().insert(target.clone());
    }
    let ailment = |(diagnosis, targets): (&Diagnosis, _)| {
        let (reason, cause) = (diagnosis.reason.clone(), diagnosis.likely_cause.clone());
        Ailment::new(&targets, reason, cause, diagnosis.expected)
    };
    let first = targets.into_iter().take(MOST_AILMENTS);
    first.map(ailment).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::HOUR;

    fn checkup(healthy: usize, earlier: Option<&Checkup>, now: Millis) -> Checkup {
        let pool = PoolReading {
            listener_ports: vec![80],
            warm_up: MINUTE,
            healthy,
            registered: 2,
            ..PoolReading::default()
        };
        Inspection {
            pools: Some(vec![pool]),
            ..Inspection::default()
        }
        .checkup(earlier, HOUR, now)
        .unwrap()
    }

    #[test]
    fn a_new_load_balancer_gets_the_time_that_its_check_needs() {
        let state_after = |age| checkup(0, None, HOUR + age).summary.state;
        assert_eq!(state_after(5 * MINUTE), Flow::Unknown);
        assert_eq!(state_after(6 * MINUTE), Flow::Unhealthy);
    }

    #[test]
    fn one_bad_reading_is_a_doubt_and_two_are_an_outage() {
        let well = checkup(1, None, 2 * HOUR);
        let first = checkup(0, Some(&well), 3 * HOUR);
        let second = checkup(0, Some(&first), 3 * HOUR + 10 * MINUTE);
        let recovered = checkup(2, Some(&second), 4 * HOUR);
        let states = [well, first, second, recovered].map(|checkup| checkup.summary.state);
        assert_eq!(
            states,
            [Flow::Healthy, Flow::Unknown, Flow::Unhealthy, Flow::Healthy]
        );
    }
}
