//! The one writer of a Service's pod targets, or a binding's.
//!
//! It has a lease of its own, and works from the target groups that are on record. So it
//! reads no load balancer, and does not wait for work on one.

mod planning;

use std::collections::BTreeSet;

use elbow_core::base::SECOND;
use elbow_core::base::settings::Mode;
use elbow_core::cloud::action::Step;
use elbow_core::cloud::resource::ResourceId;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::event::{PODS_CHANGED, RECONCILE_REQUESTED};
use elbow_core::input::endpoints::PodSet;
use elbow_core::input::subject::Key;
use elbow_core::model::node_ingress::User;
use elbow_core::plan::pods::{Demand, Inputs, Plan, Settled};
use elbow_core::plan::record::BalancerRecord;
use elbow_core::plan::sweep;
use futures::future::join_all;
use futures::{join, try_join};

pub(crate) use self::planning::preview;
use self::planning::{needs_no_set, plan, plan_for};
use super::{Context, node_rules};
use crate::cloud::Run;
use crate::error::{Error, all_of};
use crate::runtime::Named;
use crate::store::pods::StoredPods;
use crate::store::{Entry, Lease, Stored};
use crate::world::World;

/// What a batch wants of one Service's pods, a binding's or an Ingress's.
#[derive(Clone, Debug)]
pub(crate) struct PodsRequest {
    pub key: Key,
    pub cause: &'static str,
    pub demand: Demand,
}

impl PodsRequest {
    /// A set that comes again is a duplicate, unless something waits for its pods.
    pub fn of_relay(key: Key) -> Self {
        let (cause, demand) = (PODS_CHANGED.1, Demand::ANY);
        Self { key, cause, demand }
    }

    fn fresh(key: Key, cause: &'static str) -> Self {
        let demand = Demand::Fresh;
        Self { key, cause, demand }
    }
}

/// What a pass goes by: the latest set, and the target groups that exist.
struct OnRecord {
    set: Option<Stored<Entry<PodSet>>>,
    memory: BalancerRecord,
}

impl OnRecord {
    async fn read(cx: &Context<'_, impl World>, key: &Key) -> Result<Self, Error> {
        let (set, balancer) = try_join!(cx.store.pod_set(key), cx.store.balancer_state(key))?;
        let memory = balancer.unwrap_or_default().memory.without_pending_groups();
        Ok(Self { set, memory })
    }

    fn inputs(&self, mode: Mode) -> Option<Inputs<'_>> {
        Some(Inputs {
            mode,
            version: self.set.as_ref()?.value.fact.version,
            memory: &self.memory,
        })
    }

    fn is_met_by(&self, settled: &Settled, demand: Demand, mode: Mode) -> bool {
        self.inputs(mode)
            .is_some_and(|inputs| settled.meets(demand, inputs))
    }
}

/// Returns one result for each, in order.
pub(crate) async fn reconcile_all(
    cx: &Context<'_, impl World>,
    requests: &[PodsRequest],
) -> Vec<Result<(), Error>> {
    cx.reader.expect_searches(requests.len());
    join_all(requests.iter().map(|request| reconcile(cx, request))).await
}

async fn reconcile(cx: &Context<'_, impl World>, request: &PodsRequest) -> Result<(), Error> {
    match look(cx, request).await {
        // A full security group is reported, and waiting does not empty it.
        Err(Error::Blocked(_)) => Ok(()),
        progress => progress,
    }
}

async fn look(cx: &Context<'_, impl World>, request: &PodsRequest) -> Result<(), Error> {
    let key = &request.key;
    if !key.is_served(cx.settings)
        || (matches!(key, Key::Service(_)) && !cx.settings.external.enabled)
    {
        return Ok(());
    }
    let mut lease = cx.store.lease_pods(key).await?;
    let pass = pass(cx, &mut lease, request).await;
    let state = &mut lease.state.state;
    let is_failing = !matches!(pass, Ok((_, Ok(()))));
    state.failing_since = is_failing.then(|| state.failing_since.unwrap_or(cx.now()));
    if is_failing {
        state.settled = None;
    }
    if let Err(error) = &pass {
        state.messages = vec![error.message()];
    }
    let released = cx.store.release(lease).await;
    let (report, progress) = pass?;
    let sent = cx.runtime.report(Vec::from_iter(report)).await;
    sent.and(released).and(progress)
}

/// Whether the last pass will do. A pass finds that out too, but has to take the lease for it.
pub(crate) async fn is_met(
    cx: &Context<'_, impl World>,
    PodsRequest { key, demand, .. }: &PodsRequest,
) -> Result<bool, Error> {
    if *demand == Demand::Fresh {
        return Ok(false);
    }
    let settled = cx.store.pod_state(key).await?.settled;
    let Some(settled) = settled.filter(|settled| settled.is_recent_enough(*demand)) else {
        return Ok(false);
    };
    let on_record = OnRecord::read(cx, key).await?;
    Ok(on_record.is_met_by(&settled, *demand, cx.settings.mode))
}

/// Has the pods' node rules follow their target groups. That other pods are left out does not matter here.
pub(crate) async fn admit(
    cx: &Context<'_, impl World>,
    key: &Key,
    cause: &'static str,
) -> Result<(), Error> {
    let Err(error) = look(cx, &PodsRequest::fresh(key.clone(), cause)).await else {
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
    let requests = states.into_keys().map(|key| PodsRequest::fresh(key, cause));
    all_of(&reconcile_all(cx, &Vec::from_iter(requests)).await)
}

/// Returns the result to send, and whether all is done.
async fn pass(
    cx: &Context<'_, impl World>,
    lease: &mut Lease<StoredPods>,
    request: &PodsRequest,
) -> Result<(Option<Report>, Result<(), Error>), Error> {
    let (key, cause) = (&request.key, request.cause);
    let (began_at, mode) = (cx.now(), cx.settings.mode);
    let on_record = OnRecord::read(cx, key).await?;
    let memory = &on_record.memory;
    let state = &mut lease.state.state;
    let name = on_record
        .set
        .as_ref()
        .map(|stored| stored.value.fact.object.name());
    let name = name.or(memory.accepted.as_ref().map(|accepted| accepted.name()));
    let run =
        Run::new(key, cause).on_behalf_of(Vec::from_iter(name.map(|name| Named::new(key, name))));
    if mode == Mode::Observe {
        state.memory.make_dormant();
    }
    state
        .settled
        .take_if(|settled| !on_record.is_met_by(settled, request.demand, mode));
    state.lacks_set = on_record.set.is_none() && !memory.pod_groups().is_empty();
    let Some(stored) = &on_record.set else {
        return Ok((
            None,
            go_on_without_set(cx, lease, (key, memory), (&run, cause)).await,
        ));
    };
    let set = &stored.value.fact;
    let name = set.object.name();
    let answer =
        |time, outcome| Report::new(Kind::Pods, &key.uid(), &name, set.version, time, outcome);
    if mode == Mode::Observe {
        return Ok((Some(answer(cx.now(), Outcome::Planned)), Ok(())));
    }
    if let Some(settled) = &state.settled {
        let again = answer(state.reported_at, Outcome::Ready);
        let report = Report {
            terminating_are_out: settled.terminating_are_out,
            target_groups: gate_names(memory),
            ..again.with_messages(state.messages.clone())
        };
        return Ok((Some(report), Ok(())));
    }
    if !memory.pod_groups().is_empty() {
        cx.store.renew_pod_set(stored).await?;
    }
    lease.state.recent.catch_up(cx.runtime).await;
    let (plan, outage) = plan_for(cx, (key, cause), set, memory, &lease.state).await?;
    let mut progress = write(cx, lease, (key, &plan), &run, cause)
        .await
        .and(outage.map_or(Ok(()), Err));

    let outcome = match &progress {
        Err(error) => error.failure().outcome(),
        Ok(()) if memory.pod_groups().is_empty() || plan.is_held => Outcome::Waiting,
        Ok(()) => Outcome::Ready,
    };
    let state = &mut lease.state.state;
    let is_through = outcome == Outcome::Ready && run.unregistered.borrow().is_empty();
    let inputs = on_record.inputs(mode).filter(|_| is_through);
    state.settled = inputs.and_then(|inputs| Settled::by(&plan, inputs, began_at));
    state.reported_at = cx.now().max(state.reported_at + 1);
    let mut messages = [plan.messages, run.unregistered.take()].concat();
    messages.extend(progress.as_ref().err().map(Error::message));
    let report = Report {
        gates: plan.gates,
        is_handing_over: plan.is_handing_over,
        terminating_are_out: plan.terminating_are_out && progress.is_ok(),
        target_groups: gate_names(memory),
        ..answer(state.reported_at, outcome).with_messages(messages)
    };
    let has_news =
        std::mem::replace(&mut state.messages, report.messages.clone()) != report.messages;
    if plan.may_be_stale && has_news {
        let reason = "AWS may not show a new address or target group yet";
        let until = cx.now() + cx.settings.settle_window().max(SECOND);
        progress = progress.and(Err(Error::not_before(until, reason)));
    }
    Ok((Some(report), progress))
}

/// What the AWS Load Balancer Controller's gates are named after: the target groups, and the binding.
fn gate_names(memory: &BalancerRecord) -> Vec<String> {
    let balancers = memory.pod_groups();
    let groups = balancers
        .iter()
        .flat_map(|balancer| &balancer.groups)
        .map(|group| &group.name);
    let binding = balancers
        .iter()
        .flat_map(|balancer| &balancer.guest)
        .map(|guest| &guest.binding);
    Vec::from_iter(BTreeSet::from_iter(groups.chain(binding).cloned()))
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
        write(cx, lease, (key, &plan), run, cause).await?;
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
    (key, plan): (&Key, &Plan),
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
    if let Err(error) = wake_neighbours(cx, key, plan).await {
        tracing::warn!(%error, "left to the next sweep");
    }
    all_of(&[targets, rules])
}

/// Has each binding look again that has come to want a pod while this one was taking it out.
async fn wake_neighbours(
    cx: &Context<'_, impl World>,
    key: &Key,
    plan: &Plan,
) -> Result<(), Error> {
    let Some((group, pods)) = &plan.given_up else {
        return Ok(());
    };
    let (wrote_at, bindings) = (cx.now(), cx.store.bindings().await?);
    let neighbours = cx.store.neighbours(&bindings, &key.uid(), group).await?;
    let keys = neighbours.who_want(pods);
    if keys.is_empty() {
        return Ok(());
    }
    cx.runtime.settle(wrote_at).await;
    let requests = sweep::requests(keys, Some(cx.now()));
    cx.runtime.publish(RECONCILE_REQUESTED, &requests).await
}
