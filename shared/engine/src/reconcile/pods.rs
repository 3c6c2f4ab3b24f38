//! The one writer of a Service's pod targets, or a binding's.
//!
//! It has a lease of its own, and works from the target groups that are on record. So it
//! reads no load balancer, and does not wait for work on one.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::net::IpAddr;

use elbow_core::base::SECOND;
use elbow_core::base::settings::Mode;
use elbow_core::cloud::action::Step;
use elbow_core::cloud::ec2::Groups;
use elbow_core::cloud::resource::ResourceId;
use elbow_core::cloud::target::{BackendPool, InstanceIds, PoolHealth};
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::event::{Fact, PODS_CHANGED};
use elbow_core::input::endpoints::PodSet;
use elbow_core::input::subject::Key;
use elbow_core::model::binding::Standing;
use elbow_core::model::node_ingress::User;
use elbow_core::plan::neighbours::Neighbours;
use elbow_core::plan::pods;
use elbow_core::plan::pods::Plan;
use elbow_core::plan::pods::PodState;
use elbow_core::plan::pods::whereabouts::Whereabouts;
use elbow_core::plan::record::BalancerRecord;
use futures::future::{join_all, try_join_all};
use futures::{join, try_join};

use super::{Context, node_rules};
use crate::cloud::Run;
use crate::error::{Error, all_of};
use crate::runtime::Named;
use crate::store::Lease;
use crate::store::pods::StoredPods;
use crate::world::World;

/// Returns one result for each, in order.
pub(crate) async fn reconcile_all<'a>(
    cx: &Context<'_, impl World>,
    keys: impl ExactSizeIterator<Item = (&'a Key, &'static str)>,
) -> Vec<Result<(), Error>> {
    cx.reader.expect_searches(keys.len());
    join_all(keys.map(|(key, cause)| reconcile(cx, key, cause))).await
}

async fn reconcile(
    cx: &Context<'_, impl World>,
    key: &Key,
    cause: &'static str,
) -> Result<(), Error> {
    match look(cx, key, cause).await {
        // A full security group is reported, and waiting does not empty it.
        Err(Error::Blocked(_)) => Ok(()),
        progress => progress,
    }
}

async fn look(cx: &Context<'_, impl World>, key: &Key, cause: &'static str) -> Result<(), Error> {
    if !key.is_served(cx.settings)
        || (matches!(key, Key::Service(_)) && !cx.settings.external.enabled)
    {
        return Ok(());
    }
    let mut lease = cx.store.lease_pods(key).await?;
    let pass = pass(cx, &mut lease, key, cause).await;
    let state = &mut lease.state.state;
    let is_failing = !matches!(pass, Ok((_, Ok(()))));
    state.failing_since = is_failing.then(|| state.failing_since.unwrap_or(cx.now()));
    if is_failing {
        state.settled_for = None;
    }
    if let Err(error) = &pass {
        state.messages = vec![error.message()];
    }
    let released = cx.store.release(lease).await;
    let (report, progress) = pass?;
    let sent = cx.runtime.report(Vec::from_iter(report)).await;
    sent.and(released).and(progress)
}

/// Whether the last pass went through, and went by the set and the target groups that are on record now.
pub(crate) async fn are_settled(cx: &Context<'_, impl World>, key: &Key) -> Result<bool, Error> {
    let (set, balancer, state) = try_join!(
        cx.store.pod_set(key),
        cx.store.balancer_state(key),
        cx.store.pod_state(key)
    )?;
    let memory = balancer.unwrap_or_default().memory.without_pending_groups();
    Ok(set.is_some_and(|set| state.is_settled_for(&set.value.fact, &memory)))
}

/// Has the pods' node rules follow their target groups. That other pods are left out does not matter here.
pub(crate) async fn admit(
    cx: &Context<'_, impl World>,
    key: &Key,
    cause: &'static str,
) -> Result<(), Error> {
    let Err(error) = look(cx, key, cause).await else {
        return Ok(());
    };
    let is_only_targets = matches!(error, Error::NotYet { until: Some(_), .. });
    is_only_targets.then_some(()).ok_or(error)
}

/// Looks again at the Services that have pods on these instances, and at those that wait for an
/// approval if one may have come.
pub(crate) async fn follow_hosts(
    cx: &Context<'_, impl World>,
    instances: &InstanceIds,
    is_requested: bool,
    cause: &'static str,
) -> Result<(), Error> {
    if !cx.settings.follows_pods() || (instances.is_empty() && !is_requested) {
        return Ok(());
    }
    let mut states = cx.store.pod_states().await?;
    states.retain(|_, slot| {
        let memory = &slot.state.memory;
        // Whoever holds a lease may have read the notices before this batch recorded its own. One who
        // crashed with it, or has had no set yet, has not put every instance on record.
        let is_unknown = slot.leased_until.is_some() || slot.state.lacks_set;
        let may_be_there = is_unknown && !instances.is_empty();
        may_be_there
            || !memory.hosts.is_disjoint(instances)
            || (is_requested && memory.held_since.is_some())
    });
    all_of(&reconcile_all(cx, states.keys().map(|key| (key, cause))).await)
}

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

fn needs_no_set(memory: &BalancerRecord) -> bool {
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
async fn plan(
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
async fn plan_for(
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

/// Returns the result to send, and whether all is done.
async fn pass(
    cx: &Context<'_, impl World>,
    lease: &mut Lease<StoredPods>,
    key: &Key,
    cause: &'static str,
) -> Result<(Option<Report>, Result<(), Error>), Error> {
    let (stored, balancer) = try_join!(cx.store.pod_set(key), cx.store.balancer_state(key))?;
    let memory = balancer.unwrap_or_default().memory.without_pending_groups();
    let name = stored
        .as_ref()
        .map(|stored| stored.value.fact.object.name());
    let name = name.or(memory.accepted.as_ref().map(|accepted| accepted.name()));
    let run =
        Run::new(key, cause).on_behalf_of(Vec::from_iter(name.map(|name| Named::new(key, name))));
    if cx.settings.mode == Mode::Observe {
        lease.state.state.memory.make_dormant();
    }
    lease.state.state.settled_for = None;
    lease.state.state.lacks_set = stored.is_none() && !memory.pod_groups().is_empty();
    let Some(stored) = stored else {
        return Ok((
            None,
            go_on_without_set(cx, lease, (key, &memory), (&run, cause)).await,
        ));
    };
    let set = &stored.value.fact;
    let name = set.object.name();
    let answer =
        |time, outcome| Report::new(Kind::Pods, &key.uid(), &name, set.version, time, outcome);
    if cx.settings.mode == Mode::Observe {
        return Ok((Some(answer(cx.now(), Outcome::Planned)), Ok(())));
    }
    if !memory.pod_groups().is_empty() {
        cx.store.renew_pod_set(&stored).await?;
    }
    lease.state.recent.catch_up(cx.runtime).await;
    let (plan, outage) = plan_for(cx, (key, cause), set, &memory, &lease.state).await?;
    let mut progress = write(cx, lease, &plan, &run, cause)
        .await
        .and(outage.map_or(Ok(()), Err));

    let outcome = match &progress {
        Err(error) => error.failure().outcome(),
        Ok(()) if memory.pod_groups().is_empty() || plan.is_held => Outcome::Waiting,
        Ok(()) => Outcome::Ready,
    };
    let state = &mut lease.state.state;
    state.reported_at = cx.now().max(state.reported_at + 1);
    let mut messages = [plan.messages, run.unregistered.take()].concat();
    messages.extend(progress.as_ref().err().map(Error::message));
    let balancers = memory.pod_groups();
    let groups = balancers
        .iter()
        .flat_map(|balancer| &balancer.groups)
        .map(|group| &group.name);
    let binding = balancers
        .iter()
        .flat_map(|balancer| &balancer.guest)
        .map(|guest| &guest.binding);
    let report = Report {
        gates: plan.gates,
        is_handing_over: plan.is_handing_over,
        terminating_are_out: plan.terminating_are_out && progress.is_ok(),
        target_groups: BTreeSet::from_iter(groups.chain(binding).cloned())
            .into_iter()
            .collect(),
        ..answer(state.reported_at, outcome).with_messages(messages)
    };
    let has_news =
        std::mem::replace(&mut state.messages, report.messages.clone()) != report.messages;
    if plan.may_be_stale && has_news {
        let reason = "AWS may not show a new address or target group yet";
        let until = cx.now() + cx.settings.settle_window().max(SECOND);
        progress = progress.and(Err(Error::not_before(until, reason)));
    }
    state.settled_for = matches!(key, Key::Ingress(_)).then(|| PodState::inputs(set, &memory));
    Ok((Some(report), progress))
}

/// A notice does not wait for the relay to send a set that the table lacks. Nor does a binding that is leaving,
/// or whose Service is missing.
async fn go_on_without_set(
    cx: &Context<'_, impl World>,
    lease: &mut Lease<StoredPods>,
    (key, memory): (&Key, &BalancerRecord),
    (run, cause): (&Run, &'static str),
) -> Result<(), Error> {
    let is_idle = cx.settings.mode == Mode::Observe || memory.pod_groups().is_empty();
    if is_idle || (!needs_no_set(memory) && cx.store.notices().await?.is_empty()) {
        return Ok(());
    }

    lease.state.recent.catch_up(cx.runtime).await;
    let (plan, outage) = plan(cx, key, None, memory, &lease.state, None).await?;
    if needs_no_set(memory) {
        write(cx, lease, &plan, run, cause).await?;
    } else {
        lease.state.recent.lose_track(cx.now());
        lease.state.state.memory.shares.doubt();
        cx.writer
            .run_stages(run, [plan.steps.as_slice()].into_iter())
            .await?;
    }
    outage.map_or(Ok(()), Err)
}

/// Targets do not wait for their node rules: AWS sends a target nothing until its checks pass.
async fn write(
    cx: &Context<'_, impl World>,
    lease: &mut Lease<StoredPods>,
    plan: &Plan,
    run: &Run,
    cause: &'static str,
) -> Result<(), Error> {
    let state = &mut lease.state.state;
    state.rules_pending |= cx.settings.node_rules && plan.memory.changes_rules(&state.memory);
    // Once its node has ended, only the table shows that a target in a shared group is the cluster's.
    let has_new_targets = !plan.memory.shares.own.is_subset(&state.memory.shares.own);
    state.memory = plan.memory.clone().beside(&state.memory);
    let rules_pending = state.rules_pending;
    if rules_pending || has_new_targets {
        // The node rules' writer reads what every load balancer needs from the table.
        cx.store.save(lease).await?;
    }
    let rules = async {
        if !rules_pending {
            return Ok(());
        }
        cx.node_rule_users.add(&plan.memory.ingresses, &run.about);
        let groups = plan
            .memory
            .ingresses
            .iter()
            .flat_map(|ingress| &ingress.groups);
        let indexed = cx
            .store
            .keep(groups.cloned().map(ResourceId::SecurityGroup).collect());
        let (troubles, ()) = join!(node_rules::sync_together(cx, cause), indexed);
        let troubles = troubles?;
        let mut ingresses = plan.memory.ingresses.iter();
        let own =
            ingresses.find_map(|ingress| troubles.get(&User::PodsOf(ingress.balancer.clone())));
        own.cloned().map_or(Ok(()), Err)
    };
    let stages = [plan.steps.as_slice()].into_iter();
    let (targets, rules) = join!(cx.writer.run_stages(run, stages), rules);
    let StoredPods { state, recent } = &mut lease.state;
    state.rules_pending = rules.is_err();
    if targets.is_ok() {
        state.memory = plan.memory.clone();
    }
    if targets.is_ok() && run.unregistered.borrow().is_empty() {
        recent.record_actions(cx.now(), plan.steps.iter().flat_map(Step::actions));
    } else {
        recent.lose_track(cx.now());
        state.memory.shares.doubt();
    }
    all_of(&[targets, rules])
}
