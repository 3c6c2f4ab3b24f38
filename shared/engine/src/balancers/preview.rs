//! The writes that enforcing would make, worked out by the same planners from reads alone.

use std::collections::BTreeMap;

use elbow_core::base::message::Message;
use elbow_core::base::settings::Settings;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::Groups;
use elbow_core::event::Fact;
use elbow_core::model::node_ingress::NodeIngress;
use elbow_core::plan::balancer::{Phase, Plan, Verdict};
use elbow_core::plan::node_rules::{self, BorrowedGroups, anticipate};
use elbow_core::plan::nodes::KnownNodes;

use super::planning::{Planned, Request, refuse_outright};
use super::{State, Subject};
use crate::world::World;
use crate::{Engine, Error};

#[derive(Debug)]
pub struct Preview {
    /// `namespace/name`, or `api`.
    pub name: String,
    /// Absent if the object is no business of elbow's.
    pub verdict: Option<Verdict>,
    pub hostname: Option<String>,
    pub actions: Vec<Action>,
    pub messages: Vec<Message>,
}

/// Plays plans one after the other, with the turns of the node rules' writer between their phases.
pub(super) struct Rehearsal<'a> {
    settings: &'a Settings,
    planned: &'a Planned,
    groups: Groups,
    accesses: BTreeMap<String, NodeIngress>,
    borrowed: BorrowedGroups,
}

impl<'a> Rehearsal<'a> {
    pub fn new(settings: &'a Settings, planned: &'a Planned) -> Self {
        let (accesses, borrowed) = Default::default();
        Self { settings, planned, groups: planned.groups.clone(), accesses, borrowed }
    }

    pub fn play(&mut self, plan: &Plan) -> Vec<Action> {
        let mut actions = Vec::new();
        for (phase, memory) in [
            (Phase::Prepare, Some(&plan.opening)),
            (Phase::Switch, Some(&plan.closing)),
            (Phase::Retire, None),
        ] {
            actions.extend(plan.actions(phase).cloned());
            let Some(access) = memory.and_then(|memory| memory.access.as_ref()) else { continue };
            self.accesses.insert(access.balancer.clone(), access.clone());
            let (accesses, all): (Vec<_>, _) = (self.accesses.values().collect(), &self.planned.classic);
            self.borrowed.learn(&self.groups, &accesses, all, &self.planned.instances);
            let spared = self.borrowed.spared(&accesses, all);
            let stand_ins = node_rules::undeclared(&self.groups, &accesses, &self.planned.target_groups);
            let everyone: Vec<_> = accesses.iter().copied().chain(&stand_ins).collect();
            let rules = node_rules::plan(self.settings, &self.groups, &everyone, spared);
            for action in rules.groups.into_iter().flatten() {
                anticipate(&mut self.groups, &action);
                actions.push(action);
            }
        }
        actions
    }
}

impl<W: World> Engine<'_, W> {
    /// What enforcing these facts would do, one after the other. It writes nothing, anywhere.
    pub async fn preview(&self, facts: &[Fact<Subject>], roster: &KnownNodes) -> Result<Vec<Preview>, Error> {
        let (states, blank) = (self.balancer_states().await?, State::default());
        let state = |fact: &Fact<Subject>| states.get(&fact.object.key()).map_or(&blank, |slot| &slot.state);
        let wishes: Vec<_> = facts.iter().map(|fact| self.wish(fact, state(fact))).collect();
        let refusal = |fact: &Fact<Subject>, wish| refuse_outright(&fact.object, wish, state(fact));
        let requests = facts.iter().zip(&wishes).filter_map(|(fact, wish)| {
            let wish = wish.as_ref().filter(|wish| refusal(fact, wish).is_none())?;
            Some(Request {
                owner: fact.object.owner(),
                wish,
                memory: &state(fact).memory,
                only_repairs: false,
            })
        });
        let mut planned = self.plan(&requests.collect::<Vec<_>>(), roster).await?;
        let mut plans = std::mem::take(&mut planned.plans).into_iter();

        let accesses = states.slots.values().filter_map(|slot| slot.state.memory.access.clone());
        let mut rehearsal = Rehearsal {
            accesses: accesses.map(|access| (access.balancer.clone(), access)).collect(),
            borrowed: self.borrowed_groups().await?,
            ..Rehearsal::new(self.settings, &planned)
        };
        let mut previews = Vec::new();
        for (fact, wish) in facts.iter().zip(&wishes) {
            let outcome = match wish.as_ref().map(|wish| refusal(fact, wish)) {
                None => None,
                Some(Some(plan)) => Some((Verdict::Refused, plan)),
                Some(None) => plans.next().transpose()?,
            };
            let name = fact.object.name();
            previews.push(match outcome {
                Some((verdict, plan)) => {
                    let actions = rehearsal.play(&plan);
                    Preview {
                        name,
                        verdict: Some(verdict),
                        hostname: plan.hostname,
                        actions,
                        messages: [plan.messages, plan.target_messages].concat(),
                    }
                }
                None => Preview {
                    name,
                    verdict: None,
                    hostname: None,
                    actions: Vec::new(),
                    messages: self.reason_to_ignore(fact).into_iter().collect(),
                },
            });
        }
        Ok(previews)
    }
}
