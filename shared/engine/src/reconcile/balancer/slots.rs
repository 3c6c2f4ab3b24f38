//! Gets a slot for each load balancer that a batch would create, and refuses those that get none.

use std::collections::BTreeSet;

use elbow_core::base::message::Message;
use elbow_core::input::subject::Intent;
use elbow_core::input::subject::Key;
use elbow_core::input::subject::Subject;
use elbow_core::model::desired::DesiredState;
use elbow_core::model::owner::service_balancer_name;
use elbow_core::plan::application;
use elbow_core::plan::application::{Pace, slot_name};
use elbow_core::plan::balancer::{Plan, Verdict};
use elbow_core::plan::guardrails::slots;
use elbow_core::plan::guardrails::slots::{Demand, Slots};
use elbow_core::plan::nodes::KnownNodes;
use elbow_core::plan::state::BalancerState;

use super::planning::{Plans, Wanted};
use crate::error::Error;
use crate::reconcile::Context;
use crate::reconcile::balancer::planning;
use crate::reconcile::balancer::planning::View;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Booking {
    Firm,
    /// Nothing is written.
    DryRun,
}

/// An heir has its predecessor's slot.
fn name(subject: &Subject) -> Option<String> {
    Some(service_balancer_name(subject.service()?.naming_uid()))
}

fn stored_name(key: &Key, state: &BalancerState) -> Option<String> {
    match (state.memory.accepted.as_deref(), key) {
        (Some(accepted), _) => name(accepted),
        (None, Key::Service(uid)) => Some(service_balancer_name(uid)),
        (None, Key::Api | Key::Binding(_) | Key::Ingress(_)) => None,
    }
}

pub(crate) async fn ration(
    cx: &Context<'_, impl World>,
    wanted: &[Wanted<'_>],
    known: &KnownNodes,
    Plans {
        plans,
        reads,
        stacks,
    }: &mut Plans,
    booking: Booking,
) {
    let Some(most) = cx.settings.guardrails.max_load_balancers else {
        return;
    };
    let mut demand = Demand {
        possible: reads.balancer_names(),
        ..Demand::default()
    };
    let (mut batch, mut creations) = (BTreeSet::new(), Vec::new());
    for stack in stacks.iter() {
        batch.insert(slot_name(&stack.stack));
        demand
            .existing
            .extend(stack.exists.then(|| slot_name(&stack.stack)));
        demand
            .new
            .extend(stack.creates.then(|| slot_name(&stack.stack)));
    }
    for (wanted, planned) in wanted.iter().zip(plans) {
        if let Some(ingress) = wanted.subject.ingress() {
            let name = slot_name(&application::home(ingress, &wanted.state.memory));
            creations.extend(
                demand
                    .new
                    .contains(&name)
                    .then_some((name, wanted, planned)),
            );
            continue;
        }
        let Some(name) = name(wanted.subject) else {
            continue;
        };
        batch.insert(name.clone());
        match planned {
            Ok((_, plan)) if plan.status.builds_other => {
                demand.new.push(slots::beside(&name));
                creations.push((slots::beside(&name), wanted, planned));
                demand.existing.insert(name);
            }
            Ok((_, plan)) if plan.status.hostname.is_some() => demand.existing.extend([name]),
            Ok((_, plan)) if plan.status.exposure.is_some() => {
                demand.new.push(name.clone());
                creations.push((name, wanted, planned));
            }
            _ => {}
        }
    }
    // Without a listing of AWS, no slot can be seen to be free.
    if demand.existing.is_empty() && demand.new.is_empty() {
        return;
    }
    let slots = book(cx, demand, &batch, most, booking).await;
    stacks.retain(|stack| {
        !stack.creates
            || slots
                .as_ref()
                .is_ok_and(|slots| slots.has(&slot_name(&stack.stack)))
    });
    for (name, wanted, planned) in creations {
        match &slots {
            Ok(slots) if slots.has(&name) => {}
            Ok(_) => *planned = refuse(cx, wanted, known, slots::refusal(most)).await,
            Err(error) => *planned = Err(error.clone()),
        }
    }
}

/// Plans again, as for any other refused edit. A live load balancer then goes on following its targets.
async fn refuse(
    cx: &Context<'_, impl World>,
    wanted: &Wanted<'_>,
    known: &KnownNodes,
    reason: Message,
) -> Result<(Verdict, Plan), Error> {
    let Intent::Balancer(owner, desired) = wanted.desired else {
        return Ok((
            Verdict::Refused,
            Plan::idle(&wanted.state.memory).saying([reason]),
        ));
    };
    let mut desired = desired.clone().refused(vec![reason]);
    // To make a load balancer again by its accepted spec would take the slot all the same.
    if let DesiredState::Ensure { fallback, .. } = &mut desired
        && wanted.state.memory.count() == 0
    {
        *fallback = None;
    }
    let refused = [Wanted {
        desired: &Intent::Balancer(owner.clone(), desired.into()),
        ..*wanted
    }];
    let planned = planning::plan(cx, &refused, known, View::Own, Pace::Stepwise)
        .await?
        .plans
        .pop();
    planned.unwrap_or(Err(Error::OutOfTime))
}

async fn book(
    cx: &Context<'_, impl World>,
    mut demand: Demand,
    batch: &BTreeSet<String>,
    most: usize,
    booking: Booking,
) -> Result<Slots, Error> {
    // A key is leased before it takes a slot. So whoever has one of these shows in the states.
    demand.earlier = cx.store.slots().await?;
    if demand.new.is_empty() && demand.existing.iter().all(|name| demand.earlier.has(name)) {
        return Ok(demand.earlier);
    }
    for (key, slot) in cx.store.balancer_states().await?.slots {
        let Some(name) = stored_name(&key, &slot.state) else {
            continue;
        };
        if slot.state.memory.other.is_some() {
            demand.existing.insert(slots::beside(&name));
        } else if slot.is_leased(cx.now()) && !batch.contains(&name) {
            demand.possible.insert(slots::beside(&name));
        }
        if slot.state.memory.count() > 0 {
            demand.existing.insert(name);
        } else if slot.is_leased(cx.now()) && !batch.contains(&name) {
            demand.possible.insert(name);
        }
    }
    if cx.settings.ingresses {
        for (stack, slot) in cx.store.stacks().await? {
            let name = slot_name(&stack);
            if slot.state.origin.is_some() && !demand.new.contains(&name) {
                demand.existing.insert(name);
            } else if slot.is_leased(cx.now()) && !batch.contains(&name) {
                demand.possible.insert(name);
            }
        }
    }
    let meet = |slots: Slots| slots.meet(&demand, most, cx.now());
    match booking {
        Booking::Firm => cx.store.update_slots(meet).await,
        Booking::DryRun => Ok(meet(demand.earlier.clone())),
    }
}
