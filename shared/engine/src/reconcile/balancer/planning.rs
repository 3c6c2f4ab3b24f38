//! Reads what a batch of specs needs from AWS, and has a plan made for each.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use elbow_core::base::Millis;
use elbow_core::base::settings::Settings;
use elbow_core::cloud::ec2::{Instances, Vpc};
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::input::subject::Subject;
use elbow_core::model::desired::DesiredState;
use elbow_core::plan::balancer::{Plan, Verdict};
use elbow_core::plan::dry_run::DryRun;
use elbow_core::plan::heirs;
use elbow_core::plan::interest::Interest;
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use elbow_core::plan::recreated::Succession;
use elbow_core::plan::state::BalancerState;
use elbow_core::plan::triage::Occasion;
use elbow_core::plan::triage::refuse_outright;
use elbow_core::plan::{balancer, recreated};
use futures::try_join;

use super::recreated::succeeded;
use crate::error::Error;
use crate::reconcile::Context;
use crate::world::World;

/// One load balancer to plan for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub subject: &'a Subject,
    pub desired: &'a DesiredState,
    pub state: &'a BalancerState,
    pub occasion: Occasion,
    /// Its health is worth a call.
    pub with_health: bool,
}

/// Whose load balancers the [`Reads`] must list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Own,
    Region,
}

pub(crate) struct Plans {
    /// One for each that was wanted, in order.
    pub plans: Vec<Result<(Verdict, Plan), Error>>,
    pub reads: Reads,
}

/// What was read for the whole batch.
#[derive(Default)]
pub(crate) struct Reads {
    vpc: Vpc,
    instances: Instances,
    untagged: Instances,
    /// The load balancers in view, without details.
    listing: ObservedBalancers,
}

impl Reads {
    pub fn balancer_names(&self) -> BTreeSet<String> {
        self.listing
            .all()
            .map(|found| found.name().into())
            .collect()
    }

    pub fn dry_run<'a>(&'a self, settings: &'a Settings) -> DryRun<'a> {
        DryRun::new(settings, &self.vpc.groups, &self.instances, &self.listing)
    }
}

impl Wanted<'_> {
    /// It has been built before, and nobody has asked for it now.
    fn only_repairs(&self) -> bool {
        self.occasion < Occasion::Demand && self.state.memory.accepted.is_some()
    }

    fn has_prefix_lists(&self) -> bool {
        self.desired.has_prefix_lists() || self.state.memory.has_prefix_lists()
    }

    fn interest(&self, settings: &Settings) -> Interest {
        let mut interest = Interest::new(settings, self.subject.owner(), self.desired, self.state);
        interest.health |= self.with_health;
        // What was last left in order has no load balancer that is not remembered.
        interest.is_thorough = !(self.only_repairs() && self.state.spec.fingerprint.is_some());
        interest
    }

    fn plan(
        &self,
        settings: &Settings,
        observed: &ObservedBalancers,
        vpc: &Vpc,
        nodes: &ResolvedNodes<'_>,
        successor: Option<Succession>,
        now: Millis,
    ) -> (Verdict, Plan) {
        let (owner, memory) = (&self.subject.owner(), &self.state.memory);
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
            Some(Succession::ByTags) => recreated::plan(self.desired, context),
            Some(Succession::ByNames) => heirs::plan(self.desired, memory),
            None => self.desired.plan(context),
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
) -> Result<Plans, Error> {
    let refusal =
        |wanted: &Wanted<'_>| refuse_outright(wanted.subject, wanted.desired, wanted.state);
    let to_read = wanted.iter().filter(|wanted| refusal(wanted).is_none());
    let interests: Vec<_> = to_read.map(|wanted| wanted.interest(cx.settings)).collect();
    let (observed, mut reads) = read(cx, &interests, view).await?;
    // If these cannot be read, that is the trouble only of those who name one.
    let mut lists_error = None;
    if wanted.iter().any(Wanted::has_prefix_lists) {
        match cx.reader.prefix_lists().await {
            Ok(lists) => reads.vpc.prefix_lists = lists,
            Err(error) => lists_error = Some(error),
        }
    }

    // After AWS: whatever that showed of a namesake's was made after the namesake was recorded.
    let succeeded = if interests.is_empty() {
        BTreeMap::new()
    } else {
        succeeded(
            cx,
            wanted
                .iter()
                .map(|wanted| (wanted.subject, wanted.desired, wanted.state)),
        )
        .await?
    };
    let resolve =
        |known| ResolvedNodes::new(known, &reads.instances).with_untagged(&reads.untagged);
    let approved = Vec::from_iter(
        wanted
            .iter()
            .map(|wanted| known.for_key(&wanted.subject.key().to_string())),
    );
    let nodes = resolve(known);
    let mut observed = observed.into_iter();
    let plans =
        wanted
            .iter()
            .zip(&approved)
            .filter_map(|(wanted, approved)| match refusal(wanted) {
                Some(plan) => Some(Ok((Verdict::Refused, plan))),
                None => {
                    let error = lists_error.clone().filter(|_| wanted.has_prefix_lists());
                    let found = error.map_or(Ok(()), Err).and(observed.next()?);
                    let (settings, vpc) = (cx.settings, &reads.vpc);
                    let successor = succeeded.get(&wanted.subject.key()).copied();
                    let approved = approved.as_ref().map(resolve);
                    let nodes = approved.as_ref().unwrap_or(&nodes);
                    Some(found.map(|found| {
                        wanted.plan(settings, &found, vpc, nodes, successor, cx.now())
                    }))
                }
            });
    let mut plans: Vec<_> = plans.collect();
    let actions = plans
        .iter()
        .flatten()
        .flat_map(|(_, plan)| plan.writes.all());
    let attachments = cx.reader.attachments(actions).await?;
    for (_, plan) in plans.iter_mut().flatten() {
        attachments.spare(plan);
    }
    Ok(Plans { plans, reads })
}

/// What each owner has, and what they share.
async fn read(
    cx: &Context<'_, impl World>,
    interests: &[Interest],
    view: View,
) -> Result<(Vec<Result<ObservedBalancers, Error>>, Reads), Error> {
    if interests.is_empty() {
        return Ok(Default::default());
    }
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
