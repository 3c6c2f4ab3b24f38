//! Reads what the load balancers of a batch of Ingresses need, and has a plan made for each.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::Millis;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::event::{Fact, Version};
use elbow_core::input::ingress::Ingress;
use elbow_core::input::subject::Key;
use elbow_core::model::application::StackId;
use elbow_core::plan::application::{self, Asked, Entry, Interest, Look, Pace, StackPlan, home};
use elbow_core::plan::nodes::KnownNodes;
use elbow_core::plan::state::BalancerState;
use elbow_core::plan::triage::Occasion;
use futures::future::{join_all, try_join_all};
use futures::try_join;

use super::reads::{Plans, Reads, Wanted};
use crate::error::Error;
use crate::reconcile::Context;
use crate::store::{INGRESSES, States};
use crate::world::World;

/// With whether it is to be removed.
type Wish<'a> = (&'a Wanted<'a>, &'a Ingress, bool);

/// Every Ingress on record. Whoever has a load balancer's lease reads its members after taking that.
pub(super) struct Table {
    pub facts: Vec<Fact<Ingress>>,
    pub states: States,
    listed_at: Millis,
    blank: BalancerState,
}

pub(super) fn key_of(ingress: &Ingress) -> Key {
    Key::Ingress(ingress.metadata.uid.clone())
}

impl Table {
    pub async fn read(cx: &Context<'_, impl World>) -> Result<Self, Error> {
        // Before the facts: all that a complete snapshot names is recorded by then.
        let cluster = cx.store.cluster().await?;
        let (facts, states) = try_join!(
            cx.store.load_all::<Fact<Ingress>>(INGRESSES),
            cx.store.balancer_states()
        )?;
        let listed_at = if facts.unreadable.is_empty() {
            cluster.knew_all_ingresses_at()
        } else {
            0
        };
        Ok(Self {
            facts: facts.into_values(),
            states,
            listed_at,
            blank: BalancerState::default(),
        })
    }

    pub fn state(&self, ingress: &Ingress) -> &BalancerState {
        self.states.get(&key_of(ingress)).unwrap_or(&self.blank)
    }

    /// The `wanted` ones come first.
    fn entries<'a>(&'a self, stack: &StackId, wanted: &[Wish<'a>], pace: Pace) -> Vec<Entry<'a>> {
        let recorded = |ingress: &Ingress| {
            self.facts
                .iter()
                .find(|fact| fact.object.metadata.uid == ingress.metadata.uid)
        };
        let of_batch = wanted.iter().map(|&(wanted, ingress, is_removal)| Entry {
            ingress,
            version: recorded(ingress).map_or(
                Version {
                    epoch: Millis::MAX,
                    resource_version: 0,
                },
                |fact| fact.version,
            ),
            is_removal,
            state: wanted.state,
            pods: self.states.pods(&key_of(ingress)),
            look: Some(Look {
                occasion: wanted.occasion,
                is_recheck: wanted.with_health,
                asked: wanted.asked,
            }),
        });
        let is_other = |fact: &&Fact<Ingress>| {
            let is_wanted = wanted
                .iter()
                .any(|(_, ingress, _)| ingress.metadata.uid == fact.object.metadata.uid);
            !is_wanted && (self.state(&fact.object).is_engaged() || !fact.object.is_never_served())
        };
        let others = self.facts.iter().filter(is_other).map(|fact| Entry {
            ingress: &fact.object,
            version: fact.version,
            is_removal: fact.deleted || fact.object.is_unwanted(),
            state: self.state(&fact.object),
            pods: self.states.pods(&key_of(&fact.object)),
            // While another controller is in charge, no version of them is on record as accepted.
            look: (pace == Pace::Rehearsal).then_some(Look {
                occasion: Occasion::Demand,
                is_recheck: false,
                asked: Asked::default(),
            }),
        });
        of_batch
            .chain(others)
            .filter(|entry| home(entry.ingress, &entry.state.memory) == *stack)
            .collect()
    }
}

pub(super) async fn plan(
    cx: &Context<'_, impl World>,
    wanted: &[Wish<'_>],
    known: &KnownNodes,
    pace: Pace,
) -> Result<Plans, Error> {
    if wanted.is_empty() {
        return Ok(Plans::default());
    }
    let homes = Vec::from_iter(
        wanted
            .iter()
            .map(|(wanted, ingress, _)| home(ingress, &wanted.state.memory)),
    );
    let stacks = Vec::from_iter(BTreeSet::from_iter(&homes));
    let records = try_join_all(stacks.iter().map(|stack| cx.store.stack_record(stack))).await?;
    cx.runtime
        .settle(
            records
                .iter()
                .map(|record| record.wrote_at)
                .max()
                .unwrap_or(0),
        )
        .await;
    let (table, balancers, groups, mut vpc, instances) = try_join!(
        Table::read(cx),
        cx.reader.tagged_application_balancers(),
        cx.reader.target_groups(),
        cx.reader.vpc(true),
        cx.reader.instances()
    )?;

    let entries = Vec::from_iter(
        stacks
            .iter()
            .map(|stack| table.entries(stack, wanted, pace)),
    );
    let interests = Vec::from_iter(
        stacks
            .iter()
            .zip(&entries)
            .map(|(stack, entries)| Interest::new(cx.settings, stack, entries)),
    );
    let reads = stacks
        .iter()
        .zip(&records)
        .zip(&interests)
        .map(|((stack, record), interest)| {
            cx.reader
                .surroundings((stack, record), interest, (&balancers, &groups))
        });
    let surroundings = join_all(reads).await;
    if interests.iter().any(|interest| interest.prefix_lists) {
        vpc.prefix_lists = cx.reader.prefix_lists().await?;
    }
    let registered = InstanceIds::from_iter(
        surroundings
            .iter()
            .flatten()
            .flat_map(|aws| &aws.target_groups)
            .flat_map(|group| group.members.clone()),
    );
    let untagged = cx.reader.untagged(registered.iter(), &instances).await?;
    let reads = Reads {
        vpc,
        instances,
        untagged,
        ..Reads::default()
    };

    let approved = BTreeMap::from_iter(wanted.iter().filter_map(|(_, ingress, _)| {
        Some((
            &ingress.metadata.uid,
            known.for_key(&key_of(ingress).to_string())?,
        ))
    }));
    let (nodes, approved) = (
        reads.resolve(known),
        approved
            .iter()
            .map(|(&uid, known)| (uid.clone(), reads.resolve(known)))
            .collect(),
    );
    let mut planned = BTreeMap::<_, Result<StackPlan, Error>>::new();
    for (((stack, record), entries), aws) in stacks
        .into_iter()
        .zip(&records)
        .zip(&entries)
        .zip(surroundings)
    {
        let plan = |aws| {
            application::plan(application::Context {
                settings: cx.settings,
                stack,
                entries,
                record,
                aws: &aws,
                vpc: &reads.vpc,
                nodes: &nodes,
                approved: &approved,
                listed_at: table.listed_at,
                pace,
                now: cx.now(),
            })
        };
        planned.insert(stack, aws.map(plan));
    }
    let plans = wanted.iter().zip(&homes).map(|((_, ingress, _), home)| {
        let stack = planned
            .get_mut(home)
            .ok_or(Error::OutOfTime)?
            .as_mut()
            .map_err(|error| error.clone())?;
        let (verdict, mut plan) = stack
            .members
            .remove(&ingress.metadata.uid)
            .ok_or(Error::OutOfTime)?;
        if pace == Pace::Rehearsal {
            stack.show_in(&mut plan);
        }
        Ok((verdict, plan))
    });
    let mut plans: Vec<Result<_, Error>> = plans.collect();
    let actions = plans
        .iter()
        .flatten()
        .flat_map(|(_, plan)| plan.writes.all());
    let attachments = cx.reader.attachments(actions).await?;
    plans
        .iter_mut()
        .flatten()
        .for_each(|(_, plan)| attachments.spare(plan));
    drop((nodes, approved));
    Ok(Plans {
        plans,
        reads,
        stacks: planned.into_values().flatten().collect(),
    })
}
