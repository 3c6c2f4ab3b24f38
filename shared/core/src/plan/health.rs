//! Decides whether a load balancer is healthy, from one reading and the checkup before it.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::SECOND;
use crate::base::message::{Message, listed};
use crate::base::{MINUTE, Millis, Port};
use crate::cloud::rules::Peer;
use crate::cloud::target::{BackendPool, Health, PoolHealth, Target};
use crate::model::health::{Ailment, Checkup, Flow, HealthSummary, Layout, ListenerHealth};

/// AWS can take this long to provision a load balancer, or to begin checking a new target.
const REGISTRATION: Millis = 4 * MINUTE;
/// A listener that has served is down once two watches in a row find it without a healthy target. One
/// alone may have met a pod that was being restarted.
const CONFIRMATION: Millis = 30 * SECOND;
const MOST_AILMENTS: usize = 8;

/// A load balancer as it was found.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    pub layout: Layout,
    pub provisioning: Option<String>,
    /// For each listener, the clients that security groups really let through.
    pub admitted: BTreeMap<Port, BTreeSet<Peer>>,
    /// A harmful rule, or lack of one, that elbow does not repair.
    pub hazard: Option<Message>,
    /// Absent if its health was not read.
    pub pools: Option<Vec<PoolReading>>,
    /// The ports that its spec has, and that it has no listener for.
    pub missing_ports: BTreeSet<Port>,
}

#[derive(Clone, Debug, Default)]
pub struct PoolReading {
    pub pool: Option<BackendPool>,
    pub listener_ports: Vec<Port>,
    /// See [`ListenerHealth::backend`].
    pub backend: Option<String>,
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

impl PoolReading {
    fn of_lost_listener(port: Port) -> Self {
        let diagnosis = Diagnosis {
            expected: false,
            reason: "there is no such listener".into(),
            likely_cause: "someone has deleted the listener; `elbow sync` makes it again".into(),
        };
        Self {
            listener_ports: vec![port],
            ill: vec![(format!("port {port}"), diagnosis)],
            ..Self::default()
        }
    }

    /// `diagnose` is given a failing target, AWS's code and its words, and whether any target is healthy.
    pub(crate) fn of(
        health: &PoolHealth,
        diagnose: impl Fn(&Target, &str, String, bool) -> Diagnosis,
    ) -> Self {
        let count = |wanted: &Health| health.values().filter(|&health| health == wanted).count();
        let healthy = count(&Health::Healthy);

        let ill = health.iter().filter_map(|(target, health)| {
            let Health::Unhealthy { code, description } = health else {
                return None;
            };
            let reason = if description.is_empty() {
                code
            } else {
                description
            };
            Some((
                target.to_string(),
                diagnose(target, code, format!("{reason:.200}"), healthy > 0),
            ))
        });
        let registered = health
            .iter()
            .filter(|(_, health)| **health != Health::Draining);

        Self {
            healthy,
            registered: registered.clone().count(),
            unknown: count(&Health::Unknown),
            ill: ill.collect(),
            targets: registered
                .map(|(target, health)| (target.to_string(), *health == Health::Healthy))
                .collect(),
            ..Self::default()
        }
    }
}

impl Checkup {
    /// For a load balancer or a target group that someone else has deleted.
    pub fn gone(what: &str, now: Millis) -> Self {
        let summary = HealthSummary {
            state: Flow::Unhealthy,
            checked_at: now,
            message: format!("the {what} is gone from AWS"),
            ..HealthSummary::default()
        };
        Self {
            summary,
            is_gone: true,
            ..Self::default()
        }
    }

    /// The pools to ask for a new checkup. Nothing, if it takes an inspection to find those.
    pub fn pools(&self) -> Option<BTreeSet<&BackendPool>> {
        self.listeners
            .iter()
            .map(|listener| listener.pool.as_ref())
            .collect()
    }

    /// The next checkup, from nothing but the pools' health. Only an inspection can find a likely cause,
    /// so one that was found holds for as long as AWS gives the same reason.
    pub fn repeated(
        &self,
        health: &BTreeMap<BackendPool, PoolHealth>,
        now: Millis,
    ) -> Option<Self> {
        let diagnose = |_: &Target, _: &str, reason: String, has_healthy: bool| {
            let mut known = self
                .ailments
                .iter()
                .filter(|known| has_healthy || !known.expected);
            let known = known.find(|known| known.reason == reason);
            Diagnosis {
                expected: known.is_some_and(|known| known.expected),
                likely_cause: known.map_or(&reason, |known| &known.likely_cause).clone(),
                reason,
            }
        };

        let mut pools = Vec::new();
        for pool in self.pools()? {
            let own = self
                .listeners
                .iter()
                .filter(|listener| listener.pool.as_ref() == Some(pool));
            pools.push(PoolReading {
                pool: Some(pool.clone()),
                listener_ports: own.clone().map(|listener| listener.port).collect(),
                backend: own.clone().find_map(|listener| listener.backend.clone()),
                warm_up: own.map(|listener| listener.warm_up).max().unwrap_or(0),
                ..PoolReading::of(health.get(pool)?, diagnose)
            });
        }

        let has_healthy = pools.iter().any(|pool| pool.healthy > 0);
        let inspection = Inspection {
            provisioning: self
                .provisioning
                .clone()
                .filter(|state| state == "active" || !has_healthy),
            pools: Some(pools),
            ..Inspection::default()
        };
        inspection.checkup(Some(self), 0, now)
    }

    /// Whether some listener has no healthy target.
    pub fn is_down(&self) -> bool {
        self.listeners
            .iter()
            .any(|listener| listener.down_since.is_some())
    }

    /// Whether the likely cause of some failure is no more than AWS's own words.
    pub fn is_undiagnosed(&self) -> bool {
        self.ailments
            .iter()
            .any(|ailment| ailment.likely_cause == ailment.reason)
    }

    /// Whether the two differ in more than their times.
    pub fn differs_from(&self, earlier: &Self) -> bool {
        let mut timeless = self.clone();
        timeless.summary.checked_at = earlier.summary.checked_at;
        timeless != *earlier
    }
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
        let before = |port: Port, backend: &Option<String>| {
            let mut listeners = earlier.into_iter().flat_map(|earlier| &earlier.listeners);
            listeners.find(|listener| listener.port == port && listener.backend == *backend)
        };
        let since = |before: Option<&ListenerHealth>| match before {
            Some(before) => before.down_since.unwrap_or(now),
            None if built_at > 0 && earlier.is_none() => built_at,
            None => now,
        };
        // A listener that is yet to be made is no outage. One that has served and is gone needs no second look.
        let mut down = self.missing_ports.clone();
        down.retain(|&port| before(port, &None).is_some_and(|before| before.has_served));
        let lost = down.iter().map(|&port| PoolReading::of_lost_listener(port));
        let pools = &Vec::from_iter(self.pools.clone()?.into_iter().chain(lost));

        let (mut listeners, mut down_backends) = (Vec::new(), BTreeSet::new());
        for pool in pools {
            let is_down = pool.healthy == 0 && pool.unknown == 0;
            for &port in &pool.listener_ports {
                let before = before(port, &pool.backend);
                let down_since = is_down.then(|| since(before));
                let has_served = pool.healthy > 0 || before.is_some_and(|before| before.has_served);
                let grace = if has_served {
                    CONFIRMATION
                } else {
                    REGISTRATION + pool.warm_up
                };
                if down_since.is_some_and(|since| now > since + grace) {
                    down.insert(port);
                    down_backends.extend(pool.backend.as_ref());
                }
                listeners.push(ListenerHealth {
                    port,
                    backend: pool.backend.clone(),
                    healthy: pool.healthy,
                    registered: pool.registered,
                    down_since,
                    has_served,
                    pool: pool.pool.clone(),
                    warm_up: pool.warm_up,
                });
            }
        }
        listeners.sort_by_key(|listener| listener.port);
        let worst = pools.iter().min_by_key(|pool| pool.healthy);
        let worst = worst.cloned().unwrap_or_default();
        let is_of_binding = self.layout.class == Layout::BINDING
            || earlier.is_some_and(|earlier| earlier.is_of_binding);
        let (state, message) = verdict(pools, &worst, &down);
        let message = match &worst.backend {
            _ if is_of_binding => about_binding(state, &worst),
            Some(_) => about_backends(state, pools, &down_backends),
            None => message,
        };
        Some(Checkup {
            is_of_binding,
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
            is_gone: false,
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

fn about_binding(state: Flow, pool: &PoolReading) -> String {
    match state {
        Flow::Healthy => "the binding has a healthy target".into(),
        Flow::Unhealthy => format!("the binding has no healthy target: {}", cause(pool)),
        Flow::Unknown => format!(
            "the binding has no healthy target at present: {}",
            cause(pool)
        ),
    }
}

fn about_backends(state: Flow, pools: &[PoolReading], down: &BTreeSet<&String>) -> String {
    let is_told = |pool: &&PoolReading| {
        pool.healthy == 0
            && (down.is_empty() || pool.backend.iter().any(|backend| down.contains(backend)))
    };
    let Some(first) = pools.iter().find(is_told) else {
        return "every backend has a healthy target".into();
    };
    let backends = listed(pools.iter().filter(is_told).flat_map(|pool| &pool.backend));
    let when = if state == Flow::Unhealthy {
        ""
    } else {
        " at present"
    };
    format!("no healthy target for {backends}{when}: {}", cause(first))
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
