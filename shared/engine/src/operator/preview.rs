//! The writes that enforcing would make, worked out by the same planners from reads alone.

use elbow_core::base::Port;
use elbow_core::base::message::Message;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::{Instances, Vpc};
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::cloud::rules::Peer;
use elbow_core::event::Fact;
use elbow_core::input::subject::Subject;
use elbow_core::model::exposure::Exposure;
use elbow_core::model::health::{Checkup, Layout};
use elbow_core::model::old_default::OldDefault;
use elbow_core::plan::application::{Asked, Pace};
use elbow_core::plan::balancer::Consent;
use elbow_core::plan::balancer::Verdict;
use elbow_core::plan::nodes::KnownNodes;
use elbow_core::plan::state::BalancerState;
use elbow_core::plan::triage;
use elbow_core::plan::triage::Occasion;
use futures::try_join;
use std::collections::BTreeMap;
use std::collections::BTreeSet;

use futures::future::try_join_all;

use crate::error::Error;
use crate::reconcile::balancer::dry_run;
use crate::reconcile::balancer::planning::{self, Plans, Wanted};
use crate::reconcile::balancer::slots::{self, Booking};
use crate::reconcile::{self, Context};
use crate::store::routes::RoutesState;
use crate::world::World;

#[derive(Debug, Default)]
pub struct Preview {
    /// `namespace/name`, or `api`.
    pub name: String,
    /// Absent if the object is no business of elbow's.
    pub verdict: Option<Verdict>,
    pub hostname: Option<String>,
    /// What a Service's load balancer would open up, if it would have one.
    pub exposure: Option<Exposure>,
    pub old_defaults: BTreeSet<OldDefault>,
    pub actions: Vec<Action>,
    /// Those of them that are of a kind to disturb traffic, but touch nothing that carries any.
    pub harmless: Vec<Action>,
    /// The hostname that it has now, if that is to give way to another.
    pub moves_from: Option<String>,
    /// As AWS has it now.
    pub health: Option<Checkup>,
    pub layout: Option<Layout>,
    pub admitted: BTreeMap<Port, BTreeSet<Peer>>,
    pub hazard: Option<Message>,
    pub messages: Vec<Message>,
    /// For a binding: the target group that it would fill, or else the tag which that lacks.
    pub target_group: Option<String>,
    pub lacking_consent: Option<Consent>,
}

#[derive(Debug, Default)]
pub struct RoutesPreview {
    pub actions: Vec<Action>,
    pub harmless: Vec<Action>,
    pub messages: Vec<Message>,
}

/// The VPC and every load balancer in the region, the latter without their details.
#[derive(Debug)]
pub struct Inventory {
    pub vpc: Vpc,
    pub instances: Instances,
    pub balancers: ObservedBalancers,
}

pub(crate) async fn balancers(
    cx: &Context<'_, impl World>,
    facts: &[Fact<Subject>],
    known: &KnownNodes,
) -> Result<Vec<Preview>, Error> {
    let (states, blank) = (cx.store.balancer_states().await?, BalancerState::default());
    let state = |fact: &Fact<Subject>| states.get(&fact.object.key()).unwrap_or(&blank);
    let facts = &try_join_all(facts.iter().map(async |fact| {
        let mut fact = fact.clone();
        if let Subject::Service(service) = fact.object {
            fact.object = cx.store.completed(*service).await?.into();
        }
        Ok::<_, Error>(fact)
    }))
    .await?;
    let desired: Vec<_> = facts
        .iter()
        .map(|fact| triage::intent(fact, state(fact), cx.settings))
        .collect();
    let wanted = facts.iter().zip(&desired).filter_map(|(fact, desired)| {
        Some(Wanted {
            subject: &fact.object,
            desired: desired.as_ref()?,
            state: state(fact),
            occasion: Occasion::Demand,
            // Whether a target may leave depends on it.
            with_health: true,
            asked: Asked::ALWAYS,
        })
    });
    let wanted: Vec<_> = wanted.collect();
    let mut planned =
        planning::plan(cx, &wanted, known, planning::View::Region, Pace::Rehearsal).await?;
    slots::ration(cx, &wanted, known, &mut planned, Booking::DryRun).await;
    let Plans { plans, reads, .. } = planned;

    let borrowed = cx.store.borrowed_groups().await?;
    let mut dry_run = reads
        .dry_run(cx.settings)
        .beside(states.node_ingress(), borrowed);
    let (mut plans, mut previews) = (plans.into_iter(), Vec::new());
    for (fact, desired) in facts.iter().zip(&desired) {
        let name = fact.object.name();
        let planned = desired.as_ref().and_then(|_| plans.next());
        let Some((verdict, mut plan)) = planned.transpose()? else {
            let messages = Vec::from_iter(triage::reason_to_ignore(fact, cx.settings));
            previews.push(Preview {
                name,
                messages,
                ..Preview::default()
            });
            continue;
        };
        let mut actions = dry_run::play(cx, &mut dry_run, &fact.object.key(), &mut plan).await?;
        // Any of them can be the one that makes the shared backend group.
        let is_shown = |action: &Action| {
            previews
                .iter()
                .any(|earlier: &Preview| earlier.actions.contains(action))
        };
        actions
            .retain(|action| !(matches!(action, Action::CreateGroup { .. }) && is_shown(action)));
        let (health, layout) = state(fact).inspected(&plan, cx.now());
        let status = plan.status;
        let found = status.inspection.unwrap_or_default();
        let step = Vec::from_iter(
            status
                .replacement
                .map(|step| Message::info(step.in_prospect())),
        );
        let announced = state(fact).last_report().and_then(|report| report.hostname);
        previews.push(Preview {
            name,
            verdict: Some(verdict),
            actions,
            harmless: status.harmless,
            moves_from: announced
                .filter(|old| status.hostname.as_ref().is_some_and(|new| new != old)),
            health,
            layout,
            admitted: found.admitted,
            hazard: found.hazard,
            hostname: status.hostname,
            target_group: plan.memory.settled.bound_group,
            lacking_consent: status.lacking_consent,
            exposure: status.exposure,
            old_defaults: status.old_defaults,
            messages: [step, status.messages, status.target_messages].concat(),
        });
    }
    drop_passing_rules(&mut previews);
    Ok(previews)
}

/// The plans are played one by one, so one can add a node rule that a later one folds into its own. Together they
/// would write neither call.
fn drop_passing_rules(previews: &mut [Preview]) {
    let mut actions = Vec::from_iter(previews.iter_mut().flat_map(|preview| &mut preview.actions));
    while let Some(later) = actions.pop() {
        let Action::Revoke {
            group,
            direction,
            rules,
        } = later
        else {
            continue;
        };
        for earlier in &mut actions {
            if let Action::Authorize {
                group: own,
                direction: way,
                rules: added,
            } = earlier
                && (&*own, &*way) == (&*group, &*direction)
            {
                rules.retain(|rule, _| added.remove(rule).is_none());
            }
        }
    }
    for preview in previews {
        preview.actions.retain(|action| !matches!(action, Action::Authorize { rules, .. } | Action::Revoke { rules, .. } if rules.is_empty()));
    }
}

pub(crate) async fn routes(
    cx: &Context<'_, impl World>,
    known: &KnownNodes,
) -> Result<RoutesPreview, Error> {
    if cx.settings.pod_cidrs.is_empty() {
        return Ok(RoutesPreview::default());
    }
    let summary = cx.store.routes_summary().await?.unwrap_or_default();
    let state = RoutesState {
        summary,
        ..RoutesState::default()
    };
    let (survey, plan) = reconcile::routes::plan(cx, known, &state).await?;
    if let Some(outage) = survey.outage {
        return Err(outage.error);
    }
    let plan = match plan {
        Ok(plan) => plan,
        Err(problem) => {
            return Ok(RoutesPreview {
                messages: vec![problem],
                ..RoutesPreview::default()
            });
        }
    };
    let problems = known.nodes.iter().flat_map(|node| {
        let planned = plan.nodes.get(&node.metadata.uid);
        let problems = planned.into_iter().flat_map(|plan| &plan.problems);
        problems.map(|problem| Message {
            field: format!("node {}", node.metadata.name),
            ..problem.clone()
        })
    });
    Ok(RoutesPreview {
        messages: problems.chain(plan.warnings.clone()).collect(),
        actions: plan.actions().cloned().collect(),
        harmless: plan.harmless.clone(),
    })
}

pub(crate) async fn inventory(cx: &Context<'_, impl World>) -> Result<Inventory, Error> {
    let (vpc, instances, balancers) = try_join!(
        cx.reader.vpc(true),
        cx.reader.instances(),
        cx.reader.listing()
    )?;
    Ok(Inventory {
        vpc,
        instances,
        balancers,
    })
}
