//! The watch: reads health once a minute, and reports the figures of the alarms that cannot wait for a
//! sweep. It writes nothing to EC2 or ELB.

use std::collections::BTreeMap;

use elbow_core::base::settings::Mode;
use elbow_core::base::{Millis, SECOND};
use elbow_core::cloud::target::{BackendPool, PoolHealth, Target};
use elbow_core::event::RECONCILE_REQUESTED;
use elbow_core::event::report::Report;
use elbow_core::input::subject::Key;
use elbow_core::model::health::{Checkup, Flow, Layout};
use elbow_core::plan::application::{Asked, Pace};
use elbow_core::plan::balancer::Plan;
use elbow_core::plan::conclusion;
use elbow_core::plan::listing::ClusterState;
use elbow_core::plan::pulse::Pulse;
use elbow_core::plan::state::BalancerState;
use elbow_core::plan::sweep;
use elbow_core::plan::triage::{self, Occasion};
use elbow_core::plan::watch::Round;
use futures::future::{join_all, try_join_all};
use futures::try_join;

use super::Context;
use super::balancer::planning::{self, View, Wanted};
use crate::error::{Error, all_of};
use crate::store::IfDamaged;
use crate::world::World;

/// ELB allows a burst of 40 calls, which others need too. It has made up for these after the pause.
const PROBES_AT_ONCE: usize = 25;
const PAUSE: Millis = 2 * SECOND;

type States = BTreeMap<Key, BalancerState>;

/// What has been found of one load balancer. Only an inspection finds the layout.
struct Finding {
    checkup: Checkup,
    layout: Option<Layout>,
}

/// A watch that fails is not tried again, because the next is a minute away.
pub(crate) async fn watch(cx: &Context<'_, impl World>, scheduled_at: Millis) {
    if let Err(error) = try_watch(cx, scheduled_at).await {
        tracing::warn!(%error, "left to the next watch");
    }
}

pub(super) fn count_silence(cx: &Context<'_, impl World>, pulse: &Pulse, cluster: &ClusterState) {
    if let Some(silence) = pulse.relay_silence(cluster, cx.now()) {
        cx.runtime.gauge("RelaySilenceSeconds", silence / SECOND);
    }
}

async fn try_watch(cx: &Context<'_, impl World>, scheduled_at: Millis) -> Result<(), Error> {
    let (started, pulse) = (cx.now(), cx.store.pulse().await?);
    if pulse.watched_at >= Some(scheduled_at + SECOND) {
        return Ok(());
    }
    let store = &cx.store;
    let (states, cluster, contests) = try_join!(
        store.plain_balancer_states(),
        store.cluster(),
        store.contests()
    )?;
    count_silence(cx, &pulse, &cluster);
    if !contests.is_empty() {
        cx.runtime.gauge("Contested", contests.len() as u64);
    }

    let round = Round::after(
        pulse.cursor.as_deref().and_then(Key::parse).as_ref(),
        &states,
    );
    let (findings, mut results) = examine(cx, &round, &states).await;

    let is_unhealthy = |(key, state): &(&Key, &BalancerState)| match findings.get(key) {
        Some(finding) => finding.checkup.summary.state == Flow::Unhealthy,
        None => state.is_unhealthy(),
    };
    cx.runtime.gauge(
        "UnhealthyBalancers",
        states.iter().filter(is_unhealthy).count() as u64,
    );

    let found = findings
        .into_iter()
        .filter_map(|(key, finding)| Some((key, states.get(key)?, finding)));
    let reports =
        join_all(found.map(|(key, state, finding)| record(cx, key, state, finding))).await;
    let sent = cx
        .runtime
        .report(reports.iter().flatten().flatten().cloned().collect())
        .await;
    results.extend(
        reports
            .into_iter()
            .map(|report| report.map(drop))
            .chain([sent]),
    );

    let result = all_of(&results);
    let note = |pulse: &mut Pulse| {
        pulse.watching_since.get_or_insert(started);
        pulse.watched_at = pulse.watched_at.max(result.is_ok().then_some(started));
        pulse.cursor = round.cursor.map(Key::to_string);
    };
    store.update_pulse(note).await.and(result)
}

/// One load balancer's trouble keeps nothing from being found of the others.
async fn examine<'a>(
    cx: &Context<'_, impl World>,
    round: &Round<'a>,
    states: &'a States,
) -> (BTreeMap<&'a Key, Finding>, Vec<Result<(), Error>>) {
    let (mut checkups, mut results) = (BTreeMap::new(), Vec::new());
    for (index, wave) in round.probes.chunks(PROBES_AT_ONCE).enumerate() {
        if index > 0 {
            cx.runtime.world.sleep(PAUSE).await;
        }
        for (key, probed) in join_all(
            wave.iter()
                .map(async |&(key, last)| (key, probe(cx, key, last).await)),
        )
        .await
        {
            results.push(probed.map(|checkup| _ = checkups.insert(key, checkup)));
        }
    }

    let inspected = inspect(cx, round.inspections(states, &checkups, cx.now()), states).await;
    let probed = checkups.into_iter().filter_map(|(key, checkup)| {
        Some((
            key,
            Finding {
                checkup: checkup?,
                layout: None,
            },
        ))
    });
    let mut findings = BTreeMap::from_iter(probed);
    for found in inspected.unwrap_or_else(|error| vec![Err(error)]) {
        results.push(found.map(|finding| findings.extend([finding])));
    }
    (findings, results)
}

/// Nothing, if a pool is gone, or if it is not known which of its targets count.
async fn probe(
    cx: &Context<'_, impl World>,
    key: &Key,
    last: &Checkup,
) -> Result<Option<Checkup>, Error> {
    let pools = last.pools().into_iter().flatten();
    let read = try_join_all(pools.map(async |pool| {
        let health = match cx.reader.health(pool).await? {
            Some(health) if matches!(key, Key::Binding(_)) => {
                own_part(cx, key, pool, health).await?
            }
            health => health,
        };
        Ok::<_, Error>(health.map(|health| (pool.clone(), health)))
    }));
    Ok(last.repeated(&read.await?.into_iter().flatten().collect(), cx.now()))
}

/// A binding's own targets, among all that its group has.
async fn own_part(
    cx: &Context<'_, impl World>,
    key: &Key,
    pool: &BackendPool,
    mut health: PoolHealth,
) -> Result<Option<PoolHealth>, Error> {
    if pool.shared_port().is_none() {
        let (pods, set) = cx.store.own_pods(key).await?;
        return Ok(pods.shares.own_part(health, set.as_ref()));
    }
    let digest = cx.store.balancer_slot(key).await?.state.targets.members;
    let members = cx
        .store
        .member_sets(digest.iter())
        .await?
        .into_values()
        .next();
    Ok(members.map(|members| {
        health.retain(|target, _| matches!(target, Target::Instance(id) if members.contains(id)));
        health
    }))
}

async fn inspect<'a>(
    cx: &Context<'_, impl World>,
    keys: Vec<&'a Key>,
    states: &States,
) -> Result<Vec<Result<(&'a Key, Finding), Error>>, Error> {
    // An item that cannot be read has a row of its own in `elbow status`.
    let facts = join_all(keys.iter().map(|key| cx.store.subject(key))).await;
    let due = keys.into_iter().zip(&facts).filter_map(|(key, fact)| {
        let (fact, state) = (fact.as_ref().ok()?.as_ref()?, states.get(key)?);
        Some((
            key,
            &fact.object,
            triage::intent(fact, state, cx.settings)?,
            state,
        ))
    });
    let due = Vec::from_iter(due);
    let Some(wrote_at) = due.iter().map(|(.., state)| state.wrote_at).max() else {
        return Ok(Vec::new());
    };

    let wanted = due.iter().map(|(_, subject, desired, state)| Wanted {
        subject,
        desired,
        state,
        occasion: Occasion::Demand,
        with_health: true,
        asked: Asked::default(),
    });
    let known = cx.store.known_nodes_reused().await?;
    cx.runtime.settle(wrote_at).await;
    let plans = planning::plan(
        cx,
        &Vec::from_iter(wanted),
        &known,
        View::Own,
        Pace::Stepwise,
    )
    .await?
    .plans;

    // A binding's target group is not elbow's, so nothing else may tell that it has been made again.
    let is_outdated = |state: &BalancerState, plan: &Plan| {
        plan.memory.settled.bound_pools() != state.memory.bound_pools()
    };
    let outdated = due.iter().zip(&plans).filter(|((.., state), planned)| {
        cx.settings.mode == Mode::Enforce
            && planned
                .as_ref()
                .is_ok_and(|(_, plan)| is_outdated(state, plan))
    });
    cx.runtime
        .publish(
            RECONCILE_REQUESTED,
            &sweep::requests(
                outdated.map(|((key, ..), _)| Key::clone(key)),
                Some(cx.now()),
            ),
        )
        .await?;

    let finding =
        |(&(key, .., state), planned): (&(_, _, _, &BalancerState), Result<(_, Plan), Error>)| {
            let found = planned.map(|(_, plan)| state.inspected(&plan, cx.now()));
            found
                .map(|(checkup, layout)| {
                    Some((
                        key,
                        Finding {
                            checkup: checkup?,
                            layout,
                        },
                    ))
                })
                .transpose()
        };
    Ok(due.iter().zip(plans).filter_map(finding).collect())
}

/// Stores a finding that is news, and gives the result that tells of it. Whoever has the lease, or has had
/// it since the state was `read`, may have changed the load balancer. The next watch then looks again.
async fn record(
    cx: &Context<'_, impl World>,
    key: &Key,
    read: &BalancerState,
    Finding { checkup, layout }: Finding,
) -> Result<Option<Report>, Error> {
    if read
        .checkup
        .as_ref()
        .is_some_and(|earlier| !checkup.differs_from(earlier))
    {
        return Ok(None);
    }
    let mut lease = match cx.store.lease_balancer(key, IfDamaged::Fail).await {
        Err(Error::Busy(_)) => return Ok(None),
        lease => lease?,
    };

    let (state, mut report) = (&mut lease.state, None);
    if state.lasting().gist() == read.lasting().gist() {
        state.layout = layout.or(state.layout.take());
        state.checkup = Some(checkup);
        report = conclusion::stamp(state, cx.settings, cx.now());
    }
    cx.store.release_balancer(lease).await.map(|()| report)
}
