//! Carries out a batch of plans phase by phase, saving what each write needs remembered before it.

use elbow_core::cloud::action::{Action, Step};
use elbow_core::model::node_ingress::NodeIngress;
use elbow_core::model::pods::PodGroups;
use elbow_core::plan::balancer::{Phase, Verdict};
use futures::future::join_all;

use super::{Applied, Planned, Scope};
use crate::error::Error;
use crate::reconcile::{Context, drain, node_rules, pods};
use crate::world::World;

pub(super) async fn execute(cx: &Context<'_, impl World>, planned: Vec<Planned>) -> Vec<Applied> {
    let mut batch: Vec<Applied> = planned.into_iter().map(Applied::from).collect();
    for one in &batch {
        cx.node_rule_users
            .add(one.plan.memory.opening.node_ingresses(), &one.run.about);
    }

    join_all(going(&mut batch).map(async |one| one.error = prepare(cx, one).await.err())).await;
    // A look at the spec checks the rules even if they should be right. That is how they are repaired.
    let opening = going(&mut batch)
        .filter(|one| one.rules_pending() || matches!(one.scope, Scope::Spec { .. }));
    sync_node_rules(cx, opening.collect()).await;
    join_all(going(&mut batch).map(async |one| one.error = switch(cx, one).await.err())).await;
    let closing = going(&mut batch).filter(|one| one.rules_pending() && one.rules_error.is_none());
    sync_node_rules(cx, closing.collect()).await;
    let retiring = going(&mut batch).filter(|one| one.rules_error.is_none());
    join_all(retiring.map(async |one| one.error = retire(cx, one).await.err())).await;
    batch
}

/// Those that nothing has stopped.
fn going(batch: &mut [Applied]) -> impl Iterator<Item = &mut Applied> {
    batch.iter_mut().filter(|one| one.error.is_none())
}

impl Applied {
    fn rules_pending(&self) -> bool {
        self.leased.lease.state.rules_pending
    }
}

/// Registering draws on the same limit as a drain, and the new target may be the one that is leaving.
fn registers<'a>(mut actions: impl Iterator<Item = &'a Action>) -> bool {
    actions.any(|action| matches!(action, Action::Register { .. }))
}

async fn prepare(cx: &Context<'_, impl World>, one: &mut Applied) -> Result<(), Error> {
    let Applied {
        leased,
        scope,
        plan,
        run,
        ..
    } = one;
    let (can_wait, lease) = (leased.can_wait, &mut leased.lease);
    if let Scope::Spec { verdict, .. } = scope {
        one.formerly_accepted = lease
            .state
            .memory
            .each()
            .map(|record| record.accepted.clone())
            .collect();
        lease.state.begin_spec(*verdict);
        if *verdict != Verdict::Removed {
            lease.expires = None;
        }
    }
    if lease.state.open(plan) {
        cx.store.save_balancer(lease).await?;
    }
    for stage in plan.writes.stages(Phase::Prepare) {
        if can_wait && registers(stage.iter().flat_map(Step::actions)) {
            drain::give_way(cx).await?;
        }
        cx.writer.run_stages(run, [stage].into_iter()).await?;
        // The id of a new group is on record before any rule mentions it.
        let resolved = plan.memory.opening.resolved(&run.created.borrow());
        if resolved != lease.state.memory {
            lease.state.memory = resolved;
            cx.store.save_balancer(lease).await?;
        }
    }
    // The pods' node rules have a writer of their own, and must be open before a check or a group changes.
    if matches!(scope, Scope::Spec { .. })
        && lease
            .state
            .memory
            .pod_groups()
            .iter()
            .any(PodGroups::go_first)
    {
        pods::admit(cx, &leased.key, leased.cause).await?;
    }
    Ok(())
}

async fn switch(cx: &Context<'_, impl World>, one: &mut Applied) -> Result<(), Error> {
    if one.leased.can_wait && registers(one.plan.writes.during(Phase::Switch)) {
        drain::give_way(cx).await?;
    }
    let opened_with = one.leased.lease.state.memory.clone();
    advance(cx, one, Phase::Switch).await?;
    let lease = &mut one.leased.lease;
    if one.rules_error.is_some() {
        lease.state.memory.keep_ingresses_of(&opened_with);
    }
    if lease.state.memory.ingresses(&[]) != opened_with.ingresses(&[]) {
        // The node rules' writer reads what every load balancer needs from the table.
        lease.state.rules_pending = true;
        cx.store.save_balancer(lease).await?;
    }
    Ok(())
}

async fn retire(cx: &Context<'_, impl World>, one: &mut Applied) -> Result<(), Error> {
    advance(cx, one, Phase::Retire).await
}

/// Runs a phase, and goes on to what is remembered after it.
async fn advance(
    cx: &Context<'_, impl World>,
    one: &mut Applied,
    phase: Phase,
) -> Result<(), Error> {
    let Applied {
        leased, plan, run, ..
    } = one;
    let ran = cx.writer.run_stages(run, plan.writes.stages(phase)).await;
    let next = plan.memory.after(phase).resolved(&run.created.borrow());
    let exists = plan.status.hostname.is_some() || run.hostname.borrow().is_some();
    match ran {
        Ok(()) => leased.lease.state.memory = next,
        Err(_) if exists => leased.lease.state.follow_both(next),
        Err(_) => {}
    }
    ran
}

/// One turn of the node rules' writer serves all of these.
async fn sync_node_rules(cx: &Context<'_, impl World>, mut due: Vec<&mut Applied>) {
    due.retain_mut(|one| {
        let state = &mut one.leased.lease.state;
        let has_rules = !state.memory.node_ingresses().is_empty();
        state.rules_pending &= has_rules;
        has_rules
    });
    let Some(first) = due.first() else { return };
    // Pods' needs are stored elsewhere, and share their rules with every other Service's.
    let askers = (!cx.settings.follows_pods()).then(|| {
        let ingresses = due
            .iter()
            .flat_map(|one| one.leased.lease.state.memory.ingresses(&[]));
        Vec::from_iter(ingresses.map(NodeIngress::without_pending))
    });
    let outcome = node_rules::sync(cx, first.leased.cause, askers.as_deref()).await;
    for one in due {
        let state = &mut one.leased.lease.state;
        let mut ingresses = state.memory.ingresses(&[]);
        ingresses.retain(|ingress| !ingress.is_for_pods || one.plan.waits.needs_pod_rules);
        let error = match &outcome {
            Ok(troubles) => ingresses
                .iter()
                .find_map(|ingress| troubles.get(&ingress.user()))
                .cloned(),
            Err(error) => Some(error.clone()),
        };
        state.rules_pending = error.is_some();
        let is_blocked = matches!(error, Some(Error::Blocked(_)));
        // A plan that only keeps a load balancer in service goes on, so that a node can leave.
        match &one.scope {
            Scope::Targets => one.rules_error = error,
            Scope::Spec { verdict, .. } if *verdict == Verdict::Refused && is_blocked => {
                one.rules_error = error
            }
            Scope::Spec { .. } => one.error = error,
        }
    }
}
