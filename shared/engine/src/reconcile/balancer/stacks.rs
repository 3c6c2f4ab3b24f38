//! Writes what the Ingresses of one load balancer share, before their own plans are carried out.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::settings::Mode;
use elbow_core::event::RECONCILE_REQUESTED;
use elbow_core::input::subject::Key;
use elbow_core::model::application::StackId;
use elbow_core::plan::conclusion::SpecLook;

use elbow_core::plan::application::{Asked, StackPlan, StackRecord, home};
use elbow_core::plan::balancer::Phase;
use elbow_core::plan::{sweep, triage};
use futures::future::join_all;

use super::due::{Due, lease};
use super::ingresses::{Table, key_of};
use super::{Applied, Concluded, Planned, Scope};
use crate::cloud::Run;
use crate::error::{Error, all_of};
use crate::reconcile::Context;
use crate::runtime::Named;
use crate::store::Lease;
use crate::world::World;

/// The history names this many members for a call on what they share.
const MOST_NAMED: usize = 20;

/// The load balancers that this invocation alone may change.
#[derive(Default)]
pub(super) struct Stacks {
    leases: BTreeMap<StackId, Lease<StackRecord>>,
    /// What has stopped the shared plan of each member.
    errors: BTreeMap<Key, Error>,
    /// The members to which a shared plan is news.
    concerned: Vec<Key>,
    /// Those that have begun to wait, and may have no message that would bring another look.
    waiting: Vec<Key>,
    /// Those that are looked at only because another member is.
    drawn_in: BTreeSet<Key>,
}

impl Stacks {
    /// Leases the load balancers of the batch's Ingresses, and draws in their other members that are unsettled.
    pub async fn gather(
        &mut self,
        cx: &Context<'_, impl World>,
        mut batch: Vec<Due>,
        concluded: &mut Vec<Concluded>,
    ) -> (Vec<Due>, Vec<(Due, Error)>) {
        let home_of = |due: &Due| {
            Some(home(
                due.look.fact.object.ingress()?,
                &due.leased.lease.state.memory,
            ))
        };
        if cx.settings.mode == Mode::Observe || !cx.settings.ingresses {
            return (batch, Vec::new());
        }
        let refused = self
            .lease(cx, batch.iter().filter_map(home_of).collect())
            .await;
        let mut stopped = Vec::new();
        for (stack, error) in refused {
            stopped.extend(
                batch
                    .extract_if(.., |due| home_of(due).as_ref() == Some(&stack))
                    .map(|due| (due, error.clone())),
            );
        }
        let Some((cause, occasion)) = batch
            .iter()
            .map(|due| (due.leased.cause, due.occasion))
            .min_by_key(|&(_, occasion)| occasion)
        else {
            return (batch, stopped);
        };
        let (homes, mut others) = (
            BTreeSet::from_iter(batch.iter().filter_map(home_of)),
            self.unsettled(cx).await.unwrap_or_default(),
        );
        others.retain(|key| batch.iter().all(|due| due.leased.key != *key));
        // One that cannot be had stays as it was accepted, and has a message of its own.
        let open = async |key| {
            Some((
                lease(cx, key, cause).await.ok()?,
                cx.store.subject(key).await.ok().flatten(),
            ))
        };
        for (leased, fact) in join_all(others.iter().map(open))
            .await
            .into_iter()
            .flatten()
        {
            let look = fact.and_then(|fact| {
                Some(SpecLook {
                    desired: triage::spec_to_plan(&fact, &leased.lease.state, None, cx.settings)?,
                    fact,
                    is_recheck: false,
                })
            });
            let is_here = |look: &SpecLook| {
                look.fact.object.ingress().is_some_and(|ingress| {
                    homes.contains(&home(ingress, &leased.lease.state.memory))
                })
            };
            match look.filter(is_here) {
                Some(look) => {
                    self.drawn_in.insert(leased.key.clone());
                    batch.push(Due {
                        leased,
                        look,
                        occasion,
                        asked: Asked::default(),
                    });
                }
                None => concluded.push(Concluded {
                    leased,
                    report: None,
                    error: None,
                }),
            }
        }
        (batch, stopped)
    }

    /// Returns those that could not be had.
    async fn lease(
        &mut self,
        cx: &Context<'_, impl World>,
        stacks: BTreeSet<StackId>,
    ) -> BTreeMap<StackId, Error> {
        let (leases, mut refused) = (
            join_all(stacks.iter().map(|stack| cx.store.lease_stack(stack))).await,
            BTreeMap::new(),
        );
        for (stack, lease) in stacks.into_iter().zip(leases) {
            match lease {
                Ok(lease) => self.leases.extend([(stack, lease)]),
                Err(error) => refused.extend([(stack, error)]),
            }
        }
        refused
    }

    /// The members that AWS is not known to match. Their edits are tried together, so that they can change what they
    /// have to agree on, and so that many which arrive at once share their reads.
    async fn unsettled(&self, cx: &Context<'_, impl World>) -> Result<Vec<Key>, Error> {
        if self.leases.is_empty() {
            return Ok(Vec::new());
        }
        let table = Table::read(cx).await?;
        let unsettled = table.facts.iter().filter(|fact| {
            let state = table.state(&fact.object);
            self.leases.contains_key(&home(&fact.object, &state.memory))
                && triage::spec_to_plan(&(*fact).clone().map(Into::into), state, None, cx.settings)
                    .is_some()
        });
        Ok(unsettled.map(|fact| key_of(&fact.object)).collect())
    }

    /// Where a shared plan stops before traffic has moved, its members get other plans.
    pub async fn carry_out(
        &mut self,
        cx: &Context<'_, impl World>,
        plans: Vec<StackPlan>,
        members: &mut [Planned],
    ) {
        let mut by_stack = BTreeMap::<_, Vec<_>>::new();
        for member in members {
            if let Scope::Spec { look, .. } = &member.scope
                && let Some(ingress) = look.fact.object.ingress()
            {
                by_stack
                    .entry(home(ingress, &member.leased.lease.state.memory))
                    .or_default()
                    .push(member);
            }
        }
        let mut plans =
            BTreeMap::from_iter(plans.into_iter().map(|plan| (plan.stack.clone(), plan)));
        let work = self.leases.iter_mut().filter_map(|(stack, lease)| {
            Some((lease, plans.remove(stack)?, by_stack.remove(stack)?))
        });
        let ends = join_all(work.map(async |(lease, mut plan, mut members)| {
            let concerned = std::mem::take(&mut plan.concerned);
            (
                carry_out(cx, lease, plan, &mut members).await,
                concerned,
                members,
            )
        }));
        for (ended, concerned, members) in ends.await {
            self.concerned
                .extend(concerned.into_iter().map(Key::Ingress));
            for Planned { leased, plan, .. } in members {
                self.errors
                    .extend(ended.clone().err().map(|error| (leased.key.clone(), error)));
                let memory = &leased.lease.state.memory;
                let was_waiting = memory
                    .share
                    .as_ref()
                    .is_some_and(|share| share.waiting_since.is_some())
                    || !memory.left_groups.is_empty();
                let is_new_wait = plan.waits.look_again_at.is_some() && !was_waiting;
                self.waiting.extend(
                    (is_new_wait && self.drawn_in.contains(&leased.key))
                        .then(|| leased.key.clone()),
                );
            }
        }
    }

    /// A member is not ready, or gone, while what it shares is not as it should be.
    pub fn tell(&mut self, applied: &mut [Applied]) {
        for one in applied {
            one.error = one.error.take().or(self.errors.remove(&one.leased.key));
        }
    }

    /// If any of this fails, a lease runs out by itself, and a sweep looks at every member.
    pub async fn release(self, cx: &Context<'_, impl World>) {
        let released = join_all(
            self.leases
                .into_values()
                .map(|lease| cx.store.release_stack(lease)),
        )
        .await;
        let woken = cx
            .runtime
            .publish(
                RECONCILE_REQUESTED,
                &[
                    sweep::requests(self.concerned, Some(cx.now())),
                    sweep::requests(self.waiting, None),
                ]
                .concat(),
            )
            .await;
        for error in released.into_iter().chain([woken]).filter_map(Result::err) {
            tracing::warn!(%error, "left to the next sweep");
        }
    }
}

async fn carry_out(
    cx: &Context<'_, impl World>,
    lease: &mut Lease<StackRecord>,
    plan: StackPlan,
    members: &mut [&mut Planned],
) -> Result<(), Error> {
    if plan.wants_listing {
        cx.runtime.listing_wanted_at.set(plan.record.doubted_since);
    }
    let named = members.iter().filter_map(|member| match &member.scope {
        Scope::Spec { look, .. } => Some(Named::new(&member.leased.key, look.fact.object.name())),
        Scope::Targets => None,
    });
    let cause = members.first().map_or("", |member| member.leased.cause);
    let run = Run::for_stack(&plan.stack, cause, &plan.record)
        .on_behalf_of(named.take(MOST_NAMED).collect());
    lease.state = plan.record;
    let moved = async {
        if !plan.writes.is_empty() {
            lease.expires = None;
            cx.store.save(lease).await?;
            all_of(
                &join_all(
                    members
                        .iter_mut()
                        .map(|member| enlist(cx, &plan.stack, member)),
                )
                .await,
            )?;
        }
        cx.writer
            .run_stages(
                &run,
                plan.writes
                    .stages(Phase::Prepare)
                    .chain(plan.writes.stages(Phase::Switch)),
            )
            .await
    };
    let ended = match moved.await {
        Ok(()) => {
            cx.writer
                .run_stages(&run, plan.writes.stages(Phase::Retire))
                .await
        }
        Err(error) => {
            let (mut plans, is_explained) = plan
                .setback
                .plans((&plan.stack, &mut lease.state), &run.rejected.take());
            for member in members {
                if let Some((other_verdict, other_plan)) = plans.remove(&member.leased.key.uid())
                    && let Scope::Spec { verdict, .. } = &mut member.scope
                {
                    (*verdict, member.plan) = (other_verdict, other_plan);
                }
            }
            if is_explained { Ok(()) } else { Err(error) }
        }
    };
    let record = &mut lease.state;
    (record.wrote_at, record.has_failed) = (
        run.wrote_at.get().unwrap_or(record.wrote_at),
        ended.is_err(),
    );
    record.aftereffects = run.aftereffects.get().unwrap_or_default();
    ended
}

async fn enlist(
    cx: &Context<'_, impl World>,
    stack: &StackId,
    member: &mut Planned,
) -> Result<(), Error> {
    let lease = &mut member.leased.lease;
    if lease.state.enlist(stack, &member.plan) {
        lease.expires = None;
        cx.store.save_balancer(lease).await?;
    }
    Ok(())
}
