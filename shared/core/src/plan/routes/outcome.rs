//! What a pass over the route tables comes to: a result for each Node, and a summary.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{NodePlan, Plan, Shortfall};
use crate::base::Millis;
use crate::base::digest::Digest;
use crate::base::ids::TableId;
use crate::base::ids::{InstanceId, Uid};
use crate::base::is_default;
use crate::base::message::Message;
use crate::base::settings::{Mode, Settings};
use crate::event::Fact;
use crate::event::report::{Kind, Outcome, Report};
use crate::input::node::{Machine, Node};
use crate::plan::failure::Failure;
use crate::plan::nodes::KnownNodes;

/// The most warnings about the tables that are kept, and the most about single Nodes.
const MESSAGES: usize = 10;

/// How the last look at the route tables went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RoutesSummary {
    pub checked_at: Millis,
    pub routed: usize,
    pub unrouted: usize,
    /// The first few.
    pub messages: Vec<Message>,
    pub failing_since: Option<Millis>,
    pub held: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub tables: BTreeSet<TableId>,
}

/// When each of the last plan's unlisted instances was first seen so.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Unlisted(BTreeMap<InstanceId, Millis>);

impl Unlisted {
    /// Takes on a plan's unlisted instances. Returns when to look again, if the route tables that
    /// were read at `read_at` may have been behind the list of instances.
    pub fn doubted_until(
        &mut self,
        plan: &Plan,
        settings: &Settings,
        read_at: Millis,
        now: Millis,
    ) -> Option<Millis> {
        let since = |id: &InstanceId| self.0.get(id).copied().unwrap_or(now);
        let unlisted = plan.unlisted.iter();
        self.0 = unlisted.map(|id| (id.clone(), since(id))).collect();
        let window = settings.settle_window();
        let until = self.0.values().max()? + window;
        (window > 0 && read_at < until).then_some(until)
    }
}

/// Changes whenever the routes might, as far as can be told without EC2.
pub fn fingerprint(known: &KnownNodes, settings: &Settings) -> Digest {
    let nodes = known.nodes.iter();
    let claims = nodes.map(|node| (&node.metadata.uid, node.machine(), node.pod_cidrs()));
    Digest::of(&(claims.collect::<Vec<_>>(), known.removals, settings))
}

/// Writes Nodes' results.
#[derive(Clone, Copy)]
pub struct Reporter<'a> {
    pub settings: &'a Settings,
    pub now: Millis,
}

impl Reporter<'_> {
    /// For a Node whose routes are known to be as they should.
    pub fn confirm(self, fact: &Fact<Node>, warnings: &[Message]) -> Report {
        self.report(fact, &NodePlan::default(), None, warnings)
    }

    /// For any Node, when the stack's settings do not fit the VPC.
    pub fn misconfigured(self, fact: &Fact<Node>, problem: &Message) -> Report {
        Report::for_node(Kind::Route, fact, self.now, Outcome::Failed)
            .with_messages(vec![problem.clone()])
    }

    /// The results of the Nodes that were `asked` about, that got a route or that lack one.
    pub fn conclude(
        self,
        plan: &Plan,
        failures: &BTreeMap<Uid, Failure>,
        facts: &[Fact<Node>],
        asked: &BTreeSet<Uid>,
    ) -> (Vec<Report>, RoutesSummary) {
        let is_observing = self.settings.mode == Mode::Observe;
        let would_delete = plan.deletions.iter().filter(|_| is_observing);
        let would_delete = would_delete.map(|action| Message::info(format!("would {action}")));
        let warnings = plan.warnings.iter().cloned().chain(would_delete);
        let warnings: Vec<_> = warnings.take(MESSAGES).collect();
        let mut summary = RoutesSummary {
            held: plan.held,
            tables: plan.tables.clone(),
            messages: warnings.clone(),
            ..Default::default()
        };
        let mut reports = Vec::new();
        for fact in facts {
            let uid = &fact.object.metadata.uid;
            let Some(node) = plan.nodes.get(uid) else {
                reports.extend(asked.contains(uid).then(|| self.confirm(fact, &warnings)));
                continue;
            };
            let (failure, changes) = (failures.get(uid), !node.actions.is_empty());
            let report = self.report(fact, node, failure, &warnings);
            let is_routed = self.is_routed(node, failure);
            if is_routed {
                summary.routed += 1;
            } else {
                summary.unrouted += 1;
                let headline = headline(&report).filter(|_| summary.unrouted <= MESSAGES);
                summary.messages.extend(headline);
            }
            if !is_routed || changes || asked.contains(uid) {
                reports.push(report);
            }
        }
        (reports, summary)
    }

    pub fn shortfall(self, plan: &Plan, failures: &BTreeMap<Uid, Failure>) -> Shortfall {
        let nodes = plan.nodes.iter();
        let unrouted = nodes.filter(|(uid, node)| !self.is_routed(node, failures.get(uid)));
        unrouted.map(|(uid, _)| uid).collect()
    }

    fn is_routed(self, node: &NodePlan, failure: Option<&Failure>) -> bool {
        let is_only_planned = self.settings.mode == Mode::Observe && !node.actions.is_empty();
        node.problems.is_empty() && failure.is_none() && !is_only_planned
    }

    /// `refused` means that a route is known to be missing, which takes the Node out of service.
    fn report(
        self,
        fact: &Fact<Node>,
        plan: &NodePlan,
        failure: Option<&Failure>,
        warnings: &[Message],
    ) -> Report {
        let node = &fact.object;
        let outcome = match failure {
            _ if self.settings.pod_cidrs.is_empty() => Outcome::Ignored,
            _ if fact.deleted => Outcome::Deleted,
            _ if node.pod_cidrs().is_empty() || node.machine() == Machine::NotEc2 => {
                Outcome::Ignored
            }
            _ if !plan.problems.is_empty() => Outcome::Refused,
            _ if self.settings.mode == Mode::Observe => Outcome::Planned,
            Some(failure) if failure.is_rejection() => Outcome::Refused,
            Some(_) => Outcome::Waiting,
            None => Outcome::Ready,
        };
        let mut report = Report::for_node(Kind::Route, fact, self.now, outcome);
        match outcome {
            Outcome::Ready => report.routes = node.pod_cidrs().to_vec(),
            Outcome::Planned => {
                report.actions = plan.actions.iter().map(ToString::to_string).collect()
            }
            _ => {}
        }
        let messages = plan.problems.iter().chain(warnings).cloned();
        report.with_messages(messages.chain(failure.map(Failure::message)).collect())
    }
}

fn headline(report: &Report) -> Option<Message> {
    let said = report.messages.first().map(|message| message.text.clone());
    let text = said.or_else(|| Some(format!("would {}", report.actions.first()?)))?;
    Some(Message::warning(format!("node {}", report.name), text))
}
