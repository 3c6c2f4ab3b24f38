//! Reads what the plan for some pods needs, and has it made.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use elbow_core::cloud::ec2::Groups;
use elbow_core::cloud::target::{BackendPool, PoolHealth};
use elbow_core::event::{Fact, PODS_CHANGED};
use elbow_core::input::endpoints::PodSet;
use elbow_core::input::subject::Key;
use elbow_core::model::binding::Standing;
use elbow_core::plan::neighbours::Neighbours;
use elbow_core::plan::pods::whereabouts::Whereabouts;
use elbow_core::plan::pods::{self, Plan};
use elbow_core::plan::record::BalancerRecord;
use futures::future::try_join_all;
use futures::try_join;

use crate::error::Error;
use crate::reconcile::Context;
use crate::store::pods::StoredPods;
use crate::world::World;

/// What enforcing would do to the pods of a load balancer that has this `memory`, if they are known.
pub(crate) async fn preview(
    cx: &Context<'_, impl World>,
    key: &Key,
    memory: &BalancerRecord,
) -> Result<Option<Plan>, Error> {
    let (set, state) = try_join!(cx.store.pod_set(key), cx.store.pod_state(key))?;
    if set.is_none() && !needs_no_set(memory) {
        return Ok(None);
    }
    let stored = StoredPods {
        state,
        ..StoredPods::default()
    };
    let (plan, outage) = plan(
        cx,
        key,
        set.as_ref().map(|set| &set.value.fact),
        memory,
        &stored,
        None,
    )
    .await?;
    outage.map_or(Ok(Some(plan)), Err)
}

pub(super) fn needs_no_set(memory: &BalancerRecord) -> bool {
    memory
        .pods
        .as_ref()
        .is_some_and(|pods| pods.standing() != Standing::Following)
}

/// Without a set, the targets stay as they are, but for those that have a notice.
///
/// A group is not read if its health is `presumed`.
///
/// An error beside the plan means that EC2 told only of some zones, so the work is to be done again.
pub(super) async fn plan(
    cx: &Context<'_, impl World>,
    key: &Key,
    set: Option<&Fact<PodSet>>,
    memory: &BalancerRecord,
    stored: &StoredPods,
    presumed: Option<PoolHealth>,
) -> Result<(Plan, Option<Error>), Error> {
    let set = set.filter(|set| {
        memory
            .pods
            .as_ref()
            .is_none_or(|pods| pods.is_fed_by(&set.object))
    });
    let (version, blank) = (set.map(|set| set.version), PodSet::default());
    let set = set.map_or(&blank, |set| &set.object);
    let balancers = memory.pod_groups();
    let arns = balancers
        .iter()
        .flat_map(|balancer| &balancer.groups)
        .map(|pod_group| &pod_group.group);
    let health = try_join_all(arns.map(async |arn| {
        // A group that is yet to be made has no target.
        let health = if arn.is_pending() || presumed.is_some() {
            Some(presumed.clone().unwrap_or_default())
        } else {
            cx.reader.health(&BackendPool::Group(arn.clone())).await?
        };
        Ok::<_, Error>(health.map(|health| (arn.clone(), health)))
    }));
    let whereabouts = async {
        if balancers.is_empty() {
            return Ok(Default::default());
        }
        cx.reader.locate(Whereabouts::of(set)).await
    };
    let (health, (mut whereabouts, mut outage), cluster, notices) =
        try_join!(health, whereabouts, cx.store.cluster(), cx.store.notices())?;
    let mut health: BTreeMap<_, _> = health.into_iter().flatten().collect();
    stored.recent.lay_over(&mut health);
    let mut known = if cx.settings.guardrails.bars_control_plane {
        cx.store.node_records().await?.known
    } else {
        cluster.known_nodes(&[], true, cx.now())
    };
    let (shares, mut neighbours) = (&stored.state.memory.shares, Neighbours::default());
    if let Some((group, standing)) = memory
        .pods
        .as_ref()
        .filter(|pods| pods.guest.is_some())
        .and_then(|pods| Some((pods.groups.first()?, pods.standing())))
        && let Some(health) = health.get(&group.group)
        && let doubts = shares.doubts(set, (group, standing), health, cx.now())
        && doubts.needs_neighbours
    {
        neighbours = cx
            .store
            .neighbours(&cx.store.bindings().await?, &key.uid(), &group.name)
            .await?;
        let addresses = doubts.addresses(&neighbours);
        if !addresses.is_empty() {
            (whereabouts, outage) = locate_more(cx, (whereabouts, outage), &addresses).await?;
        }
    }

    known = known
        .for_key(&key.to_string())
        .unwrap_or(known)
        .with_notices(notices);
    let plan = async |whereabouts: &Whereabouts| {
        let mut groups = Groups::new();
        if whereabouts.has_several_groups(cx.settings) {
            groups = cx.reader.groups().await?;
        }
        Ok::<_, Error>(pods::plan(pods::Context {
            settings: cx.settings,
            set,
            is_stale: version.is_none_or(|version| Some(version.epoch) < cluster.horizon),
            is_protected: memory.protected,
            balancers: &balancers,
            health: &health,
            is_presumed: presumed.is_some(),
            whereabouts,
            groups: &groups,
            known: &known,
            memory: &stored.state.memory,
            neighbours: &neighbours,
            now: cx.now(),
        }))
    };
    let first = plan(&whereabouts).await?;
    if first.strays.is_empty() {
        return Ok((first, outage));
    }
    let (whereabouts, outage) = locate_more(cx, (whereabouts, outage), &first.strays).await?;
    Ok((plan(&whereabouts).await?, outage))
}

/// Anything but news of the pods is a reason to see what AWS really has, and so is any removal.
pub(super) async fn plan_for(
    cx: &Context<'_, impl World>,
    (key, cause): (&Key, &'static str),
    set: &Fact<PodSet>,
    memory: &BalancerRecord,
    stored: &StoredPods,
) -> Result<(Plan, Option<Error>), Error> {
    let shared = memory.pods.as_ref().filter(|pods| {
        pods.guest.is_some() && pods.standing() == Standing::Following && cause == PODS_CHANGED.1
    });
    let presumed = shared.and_then(|pods| {
        stored
            .state
            .memory
            .shares
            .presumed(&set.object, pods.groups.first()?, cx.now())
    });
    if stored.state.finds_groups_empty(memory, cx.now()) {
        return plan(cx, key, Some(set), memory, stored, Some(PoolHealth::new())).await;
    }
    if presumed.is_some() {
        let (plan, outage) = plan(cx, key, Some(set), memory, stored, presumed).await?;
        if plan
            .memory
            .shares
            .own
            .is_superset(&stored.state.memory.shares.own)
            && !plan.is_held
        {
            return Ok((plan, outage));
        }
    }
    plan(cx, key, Some(set), memory, stored, None).await
}

/// Adds the places of targets that the set lacks.
async fn locate_more(
    cx: &Context<'_, impl World>,
    (mut whereabouts, outage): (Whereabouts, Option<Error>),
    addresses: &BTreeSet<IpAddr>,
) -> Result<(Whereabouts, Option<Error>), Error> {
    whereabouts.add_strays(addresses, &cx.store.node_records().await?.known.nodes);
    let (whereabouts, later_outage) = cx.reader.locate(whereabouts).await?;
    Ok((whereabouts, outage.or(later_outage)))
}
