//! Has load balancers' targets follow the Nodes. This needs no spec, and seldom a read of ELB.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::settings::Mode;
use elbow_core::base::{Millis, SECOND};
use elbow_core::cloud::classic;
use elbow_core::cloud::ec2::{Groups, Instances};
use elbow_core::cloud::target::{BackendPool, InstanceIds, PoolState};
use elbow_core::input::subject::Key;
use elbow_core::plan::balancer::{Plan, Retargeting};
use elbow_core::plan::blocker::Blocker;
use elbow_core::plan::conclusion::Conclusions;
use elbow_core::plan::neighbours::Neighbours;
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use elbow_core::plan::right_targets;
use elbow_core::plan::state::BalancerState;
use elbow_core::plan::triage::{BURST, InstanceChanges, MemberSets, TargetCheck};
use futures::future::{join_all, try_join_all};
use futures::try_join;

use super::{Concluded, Leased, Planned, Progress, Scope, execute, finish};
use crate::cloud::Survey;
use crate::error::Error;
use crate::reconcile::Context;
use crate::store::{IfDamaged, Slot};
use crate::world::World;

/// Which load balancers. Each kind has a function, and a role, of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Balancers {
    Services,
    Api,
}

#[derive(Debug)]
pub(crate) struct TargetRequest {
    pub cause: &'static str,
    pub balancers: Balancers,
    pub changes: InstanceChanges,
    pub urgency: Urgency,
}

/// Whether a request can wait for a better moment. None waits twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    Now,
    /// Nodes are joining, and none is leaving.
    Joining,
    /// It only follows a listing.
    Routine,
}

/// About as long as a large cluster's sweep holds leases.
const SWEEPING: Millis = 10 * SECOND;

impl Balancers {
    fn include(self, key: &Key) -> bool {
        (*key == Key::Api) == (self == Self::Api)
    }

    /// The API server's load balancer depends on nothing that the cluster says.
    pub(super) async fn known_nodes(
        self,
        cx: &Context<'_, impl World>,
    ) -> Result<KnownNodes, Error> {
        match self {
            Self::Services => cx.store.known_nodes().await,
            Self::Api => Ok(KnownNodes::default().with_notices(cx.store.notices().await?)),
        }
    }
}

pub(crate) async fn reconcile(
    cx: &Context<'_, impl World>,
    request: &TargetRequest,
) -> Result<Progress, Error> {
    if cx.settings.mode == Mode::Observe {
        return Ok(Progress::new());
    }
    let due = worth_leasing(cx, request).await?;
    Ok(look_at(cx, &due, request).await)
}

/// For load balancers whose spec's plan has stopped short. One that has only just been taken over has missed the
/// notices so far, and must not keep those instances for as long as the rest of that plan fails.
pub(super) async fn obey_notices(
    cx: &Context<'_, impl World>,
    keys: &[(Key, &'static str)],
) -> Progress {
    let Some((first, cause)) = keys.first() else {
        return Progress::new();
    };
    if cx
        .store
        .notices()
        .await
        .is_ok_and(|notices| notices.is_empty())
    {
        return Progress::new();
    }
    // No batch has both kinds, because each has a function of its own.
    let balancers = if *first == Key::Api {
        Balancers::Api
    } else {
        Balancers::Services
    };
    let request = TargetRequest {
        cause,
        balancers,
        changes: InstanceChanges::default(),
        urgency: Urgency::Now,
    };
    look_at(
        cx,
        &Vec::from_iter(keys.iter().map(|(key, _)| key.clone())),
        &request,
    )
    .await
}

async fn look_at(cx: &Context<'_, impl World>, due: &[Key], request: &TargetRequest) -> Progress {
    let mut progress = Progress::new();
    for keys in due.chunks(cx.store.scale().await.targets_at_once()) {
        let leases = join_all(
            keys.iter()
                .map(|key| cx.store.lease_balancer(key, IfDamaged::Fail)),
        )
        .await;
        let mut leased = Vec::new();
        for (key, lease) in keys.iter().cloned().zip(leases) {
            match lease {
                Ok(lease) => leased.push(Leased {
                    key,
                    cause: request.cause,
                    can_wait: false,
                    lease,
                }),
                Err(error) => progress.extend([(key, Err(error))]),
            }
        }
        if !leased.is_empty() {
            let concluded = work_on(cx, leased, request).await;
            progress.extend(finish::release(cx, concluded).await);
        }
    }
    progress
}

/// The keys whose targets may be out of date.
async fn worth_leasing(
    cx: &Context<'_, impl World>,
    request: &TargetRequest,
) -> Result<Vec<Key>, Error> {
    let mut slots = cx.store.balancer_states().await?.slots;
    slots.retain(|key, slot| {
        request.balancers.include(key)
            && key.is_served(cx.settings)
            && (slot.state.memory.follows_nodes() || slot.is_leased(cx.now()))
    });
    if slots.is_empty() {
        return Ok(Vec::new());
    }
    let is_hot = |slot: &Slot<BalancerState>| {
        slot.is_leased(cx.now()) || cx.now() < slot.state.targets.retargeted_at + BURST
    };
    if request.urgency == Urgency::Joining && slots.values().all(is_hot) {
        let reason = "nodes are joining in a burst, and are registered together";
        return Err(Error::not_before(cx.now() + BURST, reason));
    }
    // Each try beside a sweep would read every Node again, only to find more leases taken.
    if request.urgency == Urgency::Routine && slots.values().any(|slot| slot.is_leased(cx.now())) {
        let reason = "other work on the load balancers goes first";
        return Err(Error::not_before(cx.now() + SWEEPING, reason));
    }
    let (known, sets) = read_table(cx, request, slots.values().map(|slot| &slot.state)).await?;
    let mut check = TargetCheck::new(&known);
    // Whoever holds a lease may have read the Nodes before this batch recorded its own.
    slots.retain(|_, slot| {
        slot.is_leased(cx.now()) || check.is_due(&slot.state, &sets, &request.changes)
    });
    let hopeful = slots.iter().filter(|(_, slot)| {
        !slot.is_leased(cx.now())
            && right_targets::may_have_right_targets(&slot.state, &mut check, &sets)
    });
    let hopeful = hopeful.map(|(key, slot)| (key, &slot.state)).collect();
    let right = found_right(cx, hopeful, &known, &sets).await;
    Ok(slots
        .into_keys()
        .filter(|key| !right.contains(key))
        .collect())
}

/// Those that a read of EC2 shows to need nothing. Whoever takes a lease later reads it later.
async fn found_right(
    cx: &Context<'_, impl World>,
    states: Vec<(&Key, &BalancerState)>,
    known: &KnownNodes,
    sets: &MemberSets,
) -> BTreeSet<Key> {
    let (started, mut right) = (cx.now(), BTreeSet::new());
    for states in states.chunks(cx.store.scale().await.targets_at_once()) {
        let (keys, states): (Vec<&Key>, Vec<_>) = states.iter().copied().unzip();
        let Ok((Survey { outage: None, .. }, plans)) = plan(cx, &states, known, sets).await else {
            break;
        };
        let mut conclusions = Conclusions::new(cx.settings, TargetCheck::new(known), started);
        let found = right.len();
        for ((key, state), plan) in keys.into_iter().zip(states).zip(plans) {
            if plan
                .is_ok_and(|plan| right_targets::has_right_targets(state, &plan, &mut conclusions))
            {
                right.insert(key.clone());
            }
        }
        if right.len() == found {
            break;
        }
    }
    right
}

async fn read_table(
    cx: &Context<'_, impl World>,
    request: &TargetRequest,
    states: impl Iterator<Item = &BalancerState>,
) -> Result<(KnownNodes, MemberSets), Error> {
    let digests = states.filter_map(|state| state.targets.members.as_ref());
    try_join!(
        request.balancers.known_nodes(cx),
        cx.store.member_sets(digests)
    )
}

async fn work_on(
    cx: &Context<'_, impl World>,
    batch: Vec<Leased>,
    request: &TargetRequest,
) -> Vec<Concluded> {
    let started = cx.now();
    let fail = |leased, error| finish::unplanned(cx, leased, None, error, started);
    let fail_all = |batch: Vec<Leased>, error: Error| {
        batch
            .into_iter()
            .map(|leased| fail(leased, error.clone()))
            .collect()
    };
    // The Nodes are read again, so that none is older than one that an earlier holder acted on.
    let (known, sets) =
        match read_table(cx, request, batch.iter().map(|leased| &leased.lease.state)).await {
            Ok(read) => read,
            Err(error) => return fail_all(batch, error),
        };
    let mut check = TargetCheck::new(&known);
    let (due, current): (Vec<_>, Vec<_>) = batch
        .into_iter()
        .partition(|leased| check.is_due(&leased.lease.state, &sets, &request.changes));
    let mut concluded: Vec<_> = current
        .into_iter()
        .map(|leased| Concluded {
            leased,
            report: None,
            error: None,
        })
        .collect();

    if due.is_empty() {
        return concluded;
    }
    let states: Vec<_> = due.iter().map(|leased| &leased.lease.state).collect();
    let (survey, plans) = match plan(cx, &states, &known, &sets).await {
        Ok(planned) => planned,
        Err(error) => {
            concluded.extend(fail_all(due, error));
            return concluded;
        }
    };
    let mut planned = Vec::new();
    for (leased, plan) in due.into_iter().zip(plans) {
        match plan {
            Ok(plan) => planned.push(Planned {
                leased,
                scope: Scope::Targets,
                plan,
            }),
            Err(error) => concluded.push(fail(leased, error)),
        }
    }
    let applied = execute::execute(cx, planned).await;
    for mut one in finish::conclude(cx, applied, survey.nodes(&known), started).await {
        one.error = one
            .error
            .or(survey.outage.as_ref().map(|outage| outage.error.clone()));
        concluded.push(one);
    }
    concluded
}

/// One plan for each state, in order. ELB is read only for those whose members are not stored.
async fn plan(
    cx: &Context<'_, impl World>,
    states: &[&BalancerState],
    known: &KnownNodes,
    sets: &MemberSets,
) -> Result<(Survey, Vec<Result<Plan, Error>>), Error> {
    let stored = |state: &BalancerState| sets.get(state.targets.members.as_ref()?);
    let unknown = || states.iter().filter(|state| stored(state).is_none());
    cx.runtime
        .settle(unknown().map(|state| state.wrote_at).max().unwrap_or(0))
        .await;

    let survey = cx.reader.survey(known).await?;
    // Groups are read only to tell which of an instance's several gets the node rules.
    let have_several =
        |instances: &Instances| instances.values().any(|instance| instance.groups.len() > 1);
    let mut groups = Groups::new();
    if have_several(&survey.instances)
        && states
            .iter()
            .any(|state| !state.memory.node_ingresses().is_empty())
    {
        groups = cx.reader.groups().await?;
    }
    let names: BTreeSet<_> = unknown()
        .flat_map(|state| state.classic_names())
        .cloned()
        .collect();
    let classic = if names.is_empty() || cx.store.scale().await.is_crowded() {
        cx.reader.classic_by_name(&names, &BTreeSet::new()).await?
    } else {
        cx.reader
            .classic_balancers(|name| names.contains(name))
            .await?
    };
    let members = join_all(
        states
            .iter()
            .map(|state| members(cx, state, stored(state), &classic)),
    )
    .await;
    let registered = members
        .iter()
        .flatten()
        .flat_map(BTreeMap::values)
        .flat_map(|pool| &pool.members);
    let untagged = match survey.outage {
        None => cx.reader.untagged(registered, &survey.instances).await?,
        Some(_) => Instances::new(),
    };
    if groups.is_empty() && have_several(&untagged) {
        groups = cx.reader.groups().await?;
    }

    let nodes = ResolvedNodes::new(survey.nodes(known), &survey.instances).with_untagged(&untagged);
    let bindings = if states
        .iter()
        .any(|state| state.memory.bound_group.is_some())
    {
        Some(cx.store.bindings().await?)
    } else {
        None
    };
    let plans = states.iter().zip(members).map(async |(state, pools)| {
        let own = state
            .memory
            .accepted
            .as_ref()
            .map(|accepted| accepted.key().uid());
        let neighbours = match (&bindings, own, &state.memory.bound_group) {
            (Some(all), Some(own), Some(group)) => cx.store.neighbours(all, &own, group).await?,
            _ => Neighbours::default(),
        };
        plan_one(cx, state, pools?, &nodes, (&groups, &neighbours)).await
    });
    let plans = join_all(plans).await;
    Ok((survey, plans))
}

/// Health is read only if an instance that could go on serving is about to leave.
async fn plan_one(
    cx: &Context<'_, impl World>,
    state: &BalancerState,
    mut pools: BTreeMap<BackendPool, PoolState>,
    nodes: &ResolvedNodes<'_>,
    (groups, neighbours): (&Groups, &Neighbours),
) -> Result<Plan, Error> {
    let settings = cx.settings;
    let plan = |pools: &_| {
        Retargeting {
            settings,
            pools,
            nodes,
            groups,
            neighbours,
            now: cx.now(),
        }
        .plan(&state.memory)
    };
    let blind = plan(&pools);
    if !blind.waits_on(&Blocker::Health) {
        return Ok(blind);
    }
    cx.runtime.settle(state.wrote_at).await;
    let unread = pools.iter_mut().filter(|(_, state)| state.health.is_none());
    // A read that fails must not hold up an instance that has to leave. The others wait for the next.
    join_all(unread.map(async |(pool, state)| {
        let health = cx.reader.health(pool).await;
        let health = health.inspect_err(|error| tracing::warn!(%error, "health is not known"));
        state.health = health.ok().map(Option::unwrap_or_default);
    }))
    .await;
    Ok(plan(&pools))
}

/// The members of each pool: as `stored`, or else as AWS has them. A pool that is gone is left out,
/// and to the sweep.
async fn members(
    cx: &Context<'_, impl World>,
    state: &BalancerState,
    stored: Option<&InstanceIds>,
    classic: &[classic::Observed],
) -> Result<BTreeMap<BackendPool, PoolState>, Error> {
    let pools = state.pools().map(async |pool| {
        let members = match (stored, pool) {
            (Some(members), _) => Some(PoolState {
                members: members.clone(),
                health: None,
            }),
            (None, BackendPool::Classic(name)) => classic
                .iter()
                .find(|found| found.name == *name)
                .map(classic::Observed::pool),
            (None, BackendPool::Group(_) | BackendPool::Shared(..)) => {
                cx.reader.health(pool).await?.map(PoolState::from)
            }
        };
        Ok::<_, Error>(members.map(|members| (pool.clone(), members)))
    });
    Ok(try_join_all(pools).await?.into_iter().flatten().collect())
}
