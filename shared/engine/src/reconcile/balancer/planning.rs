//! Reads what a batch of specs needs from AWS, and has a plan made for each.

use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::base::settings::Settings;
use elbow_core::cloud::ec2::Vpc;
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::input::subject::Intent;
use elbow_core::model::desired::DesiredState;
use elbow_core::model::owner::Owner;
use elbow_core::plan::application::Pace;
use elbow_core::plan::balancer::{Plan, Verdict};
use elbow_core::plan::heirs;
use elbow_core::plan::interest::Interest;
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use elbow_core::plan::recreated::Succession;
use elbow_core::plan::triage::Occasion;
use elbow_core::plan::triage::refuse_outright;
use elbow_core::plan::{balancer, recreated};
use futures::try_join;

use super::bindings;
use super::ingresses;
use super::reads::Reads;
pub(crate) use super::reads::{Plans, View, Wanted};
use super::recreated::succeeded;
use crate::error::Error;
use crate::reconcile::Context;
use crate::world::World;

/// A load balancer's owner, and what that asks for.
type Wish<'a> = (&'a Owner, &'a DesiredState);

impl Wanted<'_> {
    /// It has been built before, and nobody has asked for it now.
    fn only_repairs(&self) -> bool {
        self.occasion < Occasion::Demand && self.state.memory.accepted.is_some()
    }

    fn has_prefix_lists(&self) -> bool {
        self.desired
            .of_balancer()
            .is_some_and(DesiredState::has_prefix_lists)
            || self.state.memory.has_prefix_lists()
    }

    fn interest(&self, settings: &Settings, (owner, desired): Wish<'_>) -> Interest {
        let mut interest = Interest::new(settings, owner.clone(), desired, self.state);
        interest.health |= self.with_health;
        // What was last left in order has no load balancer that is not remembered.
        interest.is_thorough = !(self.only_repairs() && self.state.spec.fingerprint.is_some());
        interest
    }

    fn plan(
        &self,
        settings: &Settings,
        (owner, desired): Wish<'_>,
        (observed, vpc): (&ObservedBalancers, &Vpc),
        nodes: &ResolvedNodes<'_>,
        successor: Option<Succession>,
        now: Millis,
    ) -> (Verdict, Plan) {
        let memory = &self.state.memory;
        let context = balancer::Context {
            settings,
            subject: self.subject,
            now,
            owner,
            ownership: memory.ownership(settings, owner),
            memory,
            observed,
            vpc,
            nodes,
        };
        let (verdict, plan) = match successor {
            Some(Succession::ByTags) => recreated::plan(desired, context),
            Some(Succession::ByNames) => heirs::plan(desired, memory),
            None => desired.plan(context),
        };
        if self.only_repairs() && !nodes.has_instances() {
            return (verdict, plan.without_rebuilding(memory));
        }
        // A creation that has been failing is no sign of a deletion.
        if self.occasion == Occasion::Repair && self.state.failing_since.is_none() {
            return (verdict, plan.without_creating(memory));
        }
        (verdict, plan)
    }
}

pub(crate) async fn plan(
    cx: &Context<'_, impl World>,
    wanted: &[Wanted<'_>],
    known: &KnownNodes,
    view: View,
    pace: Pace,
) -> Result<Plans, Error> {
    let mut members = BTreeMap::new();
    let (mut plans, mut balancers, mut bindings) = (BTreeMap::new(), Vec::new(), Vec::new());
    for (place, one) in wanted.iter().enumerate() {
        match (
            refuse_outright(one.subject, one.desired, one.state, cx.settings),
            one.desired,
        ) {
            (Some(plan), _) => plans.extend([(place, Ok((Verdict::Refused, plan)))]),
            (None, Intent::Balancer(owner, desired)) => {
                balancers.push((place, (one, (owner, &**desired))))
            }
            (
                None,
                Intent::Binding {
                    binding,
                    is_removal,
                },
            ) => bindings.push((place, (one, &**binding, *is_removal))),
            (
                None,
                Intent::Ingress {
                    ingress,
                    is_removal,
                },
            ) => members.extend([(place, (one, &**ingress, *is_removal))]),
        }
    }

    let ((balancer_places, balancers), (binding_places, bindings)): (
        (Vec<_>, Vec<_>),
        (Vec<_>, Vec<_>),
    ) = (balancers.into_iter().unzip(), bindings.into_iter().unzip());
    let (member_places, members): (Vec<_>, Vec<_>) = members.into_iter().unzip();
    let (of_members, of_balancers, of_bindings) = try_join!(
        ingresses::plan(cx, &members, known, pace),
        plan_balancers(cx, &balancers, known, view),
        bindings::plan(cx, &bindings, known)
    )?;
    plans.extend(balancer_places.into_iter().zip(of_balancers.plans));
    plans.extend(binding_places.into_iter().zip(of_bindings.plans));
    plans.extend(member_places.into_iter().zip(of_members.plans));
    let reads = match () {
        () if !balancers.is_empty() => of_balancers.reads,
        () if !bindings.is_empty() => of_bindings.reads,
        () => of_members.reads,
    };
    Ok(Plans {
        plans: plans.into_values().collect(),
        reads,
        stacks: of_members.stacks,
    })
}

async fn plan_balancers(
    cx: &Context<'_, impl World>,
    wanted: &[(&Wanted<'_>, Wish<'_>)],
    known: &KnownNodes,
    view: View,
) -> Result<Plans, Error> {
    if wanted.is_empty() {
        return Ok(Plans::default());
    }
    let interests = Vec::from_iter(
        wanted
            .iter()
            .map(|(wanted, wish)| wanted.interest(cx.settings, *wish)),
    );
    let (observed, mut reads) = read(cx, &interests, view).await?;
    // If these cannot be read, that is the trouble only of those who name one.
    let mut lists_error = None;
    if wanted.iter().any(|(wanted, _)| wanted.has_prefix_lists()) {
        match cx.reader.prefix_lists().await {
            Ok(lists) => reads.vpc.prefix_lists = lists,
            Err(error) => lists_error = Some(error),
        }
    }

    // After AWS: whatever that showed of a namesake's was made after the namesake was recorded.
    let succeeded = succeeded(
        cx,
        wanted
            .iter()
            .map(|(wanted, (_, desired))| (wanted.subject, *desired, wanted.state)),
    )
    .await?;
    let nodes = reads.resolve(known);
    let plan = |(&(wanted, wish), observed): (&(&Wanted<'_>, Wish<'_>), Result<_, Error>)| {
        lists_error
            .clone()
            .filter(|_| wanted.has_prefix_lists())
            .map_or(Ok(()), Err)?;
        let key = wanted.subject.key();
        let approved = known.for_key(&key.to_string());
        let approved = approved.as_ref().map(|known| reads.resolve(known));
        let nodes = approved.as_ref().unwrap_or(&nodes);
        Ok(wanted.plan(
            cx.settings,
            wish,
            (&observed?, &reads.vpc),
            nodes,
            succeeded.get(&key).copied(),
            cx.now(),
        ))
    };
    let mut plans = Vec::from_iter(wanted.iter().zip(observed).map(plan));
    let actions = plans
        .iter()
        .flatten()
        .flat_map(|(_, plan)| plan.writes.all());
    let attachments = cx.reader.attachments(actions).await?;
    for (_, plan) in plans.iter_mut().flatten() {
        attachments.spare(plan);
    }
    Ok(Plans {
        plans,
        reads,
        stacks: Vec::new(),
    })
}

/// What each owner has, and what they share.
async fn read(
    cx: &Context<'_, impl World>,
    interests: &[Interest],
    view: View,
) -> Result<(Vec<Result<ObservedBalancers, Error>>, Reads), Error> {
    let discovering = interests.iter().any(|interest| interest.discovers_subnets);
    let balancers = async {
        let with_others = view == View::Region;
        let listing = cx.reader.listing_for(interests, with_others).await?;
        Ok((cx.reader.observe(&listing, interests).await?, listing))
    };
    let ((observed, listing), vpc, instances) =
        try_join!(balancers, cx.reader.vpc(discovering), cx.reader.instances())?;
    let registered = observed.iter().flatten().flat_map(|observed| {
        let (classic, groups) = (observed.classic.iter(), observed.target_groups.iter());
        let classic = classic.filter(|found| cx.settings.cluster.is_on(&found.tags));
        let in_groups = groups.flat_map(|group| &group.members);
        classic.flat_map(|found| &found.members).chain(in_groups)
    });
    let untagged = cx.reader.untagged(registered, &instances).await?;
    let reads = Reads {
        vpc,
        instances,
        untagged,
        listing,
    };
    Ok((observed, reads))
}
