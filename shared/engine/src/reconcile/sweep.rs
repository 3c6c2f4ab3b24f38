//! The scheduled sweep. It writes nothing to EC2 or ELB itself: it asks the other functions to look
//! again, in pieces that fit an invocation, and takes stock for the alarms.

use std::collections::BTreeSet;

use elbow_core::base::ids::Uid;
use elbow_core::cloud::resource::ResourceId;
use elbow_core::event::{Fact, Function, RECONCILE_REQUESTED};
use elbow_core::input::binding::Binding;
use elbow_core::input::ingress::Ingress;
use elbow_core::input::kops::Manifest;
use elbow_core::input::service::Service;
use elbow_core::input::subject::Key;
use elbow_core::plan::guardrails::slots;
use elbow_core::plan::orphans::Orphan;
use elbow_core::plan::sweep::{self, TOMBSTONE_LIFE};
use futures::try_join;

use super::Context;
use super::watch;
use super::{orphans, troubles};
use crate::error::Error;
use crate::store::INGRESSES;
use crate::store::KeptVersion;
use crate::store::{BINDINGS, Partition, Stored};
use crate::store::{SERVICES, States};
use crate::world::World;

pub(crate) async fn sweep(cx: &Context<'_, impl World>) -> Result<(), Error> {
    let kept = cx.store.kept_version().await?;
    let (ingresses, services, bindings, api, states) = try_join!(
        cx.store.load_all::<Fact<Ingress>>(INGRESSES),
        cx.store.load_all::<Fact<Service>>(SERVICES),
        cx.store.load_all::<Fact<Binding>>(BINDINGS),
        cx.store.facts::<Manifest>(),
        cx.store.balancer_states()
    )?;

    let (over_services, mut open) = sort(&services, Key::Service, &states);
    let (over_bindings, open_bindings) = sort(&bindings, Key::Binding, &states);
    let (over_ingresses, open_ingresses) = sort(&ingresses, Key::Ingress, &states);
    let asked = format!(
        "Services: {}, bindings: {}, Ingresses: {}",
        open.len(),
        open_bindings.len(),
        open_ingresses.len()
    );
    let since = Some(cx.now());
    open.extend(open_bindings.into_iter().chain(open_ingresses));
    let mut requests = sweep::requests(open, since);
    if !cx.settings.pod_cidrs.is_empty() {
        requests.push(sweep::request(Function::RouteNeeded, since));
    }
    let is_api_finished = states.is_finished(&Key::Api);
    if api.iter().any(|fact| !fact.deleted || !is_api_finished) {
        requests.push(sweep::request(Function::ApiLoadBalancer, since));
    }
    cx.runtime.publish(RECONCILE_REQUESTED, &requests).await?;
    cx.runtime
        .note(format!("asked for a look at every object ({asked})"));

    // From here on a failure must not bring the message back, or every Service would be read
    // again. The next sweep makes up for it.
    let mut chores = vec![take_stock(cx, &states, kept).await];
    for tombstone in over_services {
        chores.push(cx.store.expire(tombstone, cx.now() + TOMBSTONE_LIFE).await);
    }
    for tombstone in over_bindings {
        chores.push(cx.store.expire(tombstone, cx.now() + TOMBSTONE_LIFE).await);
    }
    for tombstone in over_ingresses {
        chores.push(cx.store.expire(tombstone, cx.now() + TOMBSTONE_LIFE).await);
    }
    for error in chores.into_iter().filter_map(Result::err) {
        tracing::warn!(%error, "left to the next sweep");
    }
    Ok(())
}

/// The tombstones that are yet to be given an end, and the keys that are to be looked at. An object that has come
/// back is no longer finished, even if its event was lost.
fn sort<'a, T>(
    facts: &'a Partition<Fact<T>>,
    key: fn(Uid) -> Key,
    states: &States,
) -> (Vec<&'a Stored<Fact<T>>>, Vec<Key>) {
    let key = |stored: &Stored<_>| key(stored.key.as_str().into());
    let (mut over, open): (Vec<_>, Vec<_>) = facts
        .items
        .iter()
        .partition(|stored| stored.value.deleted && states.is_finished(&key(stored)));
    over.retain(|stored| stored.expires.is_none());
    (over, open.into_iter().map(key).collect())
}

async fn take_stock(
    cx: &Context<'_, impl World>,
    states: &States,
    kept: KeptVersion,
) -> Result<(), Error> {
    let swept = cx
        .store
        .update_cluster(|cluster| cluster.note_sweep(cx.settings, cx.now()));
    let (cluster, routes, pulse) = try_join!(swept, cx.store.routes_summary(), cx.store.pulse())?;
    let routes = routes.unwrap_or_default();
    let failing = states
        .slots
        .keys()
        .map(|key| (key.to_string(), states.failing_since(key)))
        .chain([
            ("routes".into(), routes.failing_since),
            ("snapshot".into(), cluster.incomplete_since),
            ("watch".into(), pulse.watched_at.or(pulse.watching_since)),
        ]);
    let mut stuck: BTreeSet<_> = failing
        .filter(|(_, since)| sweep::is_stuck(*since, cx.now()))
        .map(|(key, _)| key)
        .collect();
    let asked_at = cx.now();
    for trouble in troubles::find(cx, &cluster, states).await? {
        if trouble.wants_listing {
            cx.runtime.listing_wanted_at.set(Some(asked_at));
        }
        stuck.insert(trouble.key);
    }
    for key in &stuck {
        tracing::warn!(key, "stuck; `elbow status` has the reason");
    }
    let held = states
        .slots
        .iter()
        .filter(|(key, slot)| slot.state.targets.held || !states.awaiting_approval(key).is_empty())
        .count()
        + usize::from(routes.held)
        + usize::from(cluster.hold.is_some());
    cx.runtime.count("StuckKeys", stuck.len() as u64);
    cx.runtime.count("HeldRemovals", held as u64);
    let unhealthy = states.all().filter(|state| state.is_unhealthy()).count();
    cx.runtime.gauge("UnhealthyBalancers", unhealthy as u64);
    let excess = slots::excess(cx.settings, states.count_for_cluster());
    let outside = states.all().filter(|state| !state.out_of_bounds.is_empty());
    let outside = outside.count() + usize::from(excess.is_some());
    cx.runtime.count("OutOfBounds", outside as u64);
    let mismatch = cluster
        .relay_mismatch(cx.settings)
        .inspect(|text| tracing::warn!("{text}"));
    cx.runtime.count("RelayMismatch", mismatch.is_some().into());
    watch::count_silence(cx, &pulse, &cluster);

    let mut resources = states.resources(cx.settings);
    resources.extend(routes.tables.into_iter().map(ResourceId::RouteTable));
    cx.store.keep_only(&resources, kept).await?;
    // Until the list of Services is whole, anything could be an orphan.
    if cluster.horizon.is_some() {
        let orphans = orphans::find(cx).await?;
        cx.runtime.count("Orphans", orphans.len() as u64);
        for Orphan { kind, name, .. } in orphans {
            cx.runtime.note(format!("orphan: {kind} {name}"));
        }
    }
    Ok(())
}
