//! What is stored about one Service's pods.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Settled, Shares};
use crate::base::MINUTE;
use crate::base::ids::Arn;
use crate::base::message::Message;
use crate::base::{Millis, is_default};
use crate::cloud::target::InstanceIds;
use crate::event::report::{Outcome, Report};
use crate::model::managed::Origin;
use crate::model::node_ingress::NodeIngress;
use crate::plan::record::BalancerRecord;

/// What one plan passes on to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodsMemory {
    /// One for each of the Service's load balancers.
    pub ingresses: Vec<NodeIngress>,
    /// The instances that its targets are on, and those whose start would make other pods targets.
    pub hosts: InstanceIds,
    /// Targets that were there at adoption, and that EC2 cannot account for.
    pub inherited: BTreeSet<IpAddr>,
    /// Since when its last targets have waited for an approval.
    pub held_since: Option<Millis>,
    /// In a target group that someone else owns.
    #[serde(skip_serializing_if = "is_default")]
    pub shares: Shares,
    /// One of the security groups that get a binding's rules is the control plane's.
    #[serde(skip_serializing_if = "is_default")]
    pub reaches_api_server: bool,
    /// Those of an Ingress's target groups that have been given their pods, each with whether there were any.
    #[serde(skip_serializing_if = "is_default")]
    pub filled: BTreeMap<Arn, bool>,
}

impl PodsMemory {
    /// While another controller is in charge, the pods may come to need other rules.
    pub fn make_dormant(&mut self) {
        self.ingresses
            .iter_mut()
            .for_each(|ingress| ingress.dormant = true);
        self.shares.doubt();
    }

    /// Whether the node rules have to follow a change from an `earlier` memory.
    pub fn changes_rules(&self, earlier: &Self) -> bool {
        let mut both = self.ingresses.iter().chain(&earlier.ingresses);
        self.ingresses != earlier.ingresses
            && both.any(|ingress| ingress.folds || !ingress.needs.is_empty())
    }

    /// What holds until the plan's writes have succeeded. The targets that it takes out are still
    /// there, so a notice must still find their instances, and their approval must still count.
    pub fn beside(mut self, earlier: &Self) -> Self {
        self.hosts.extend(earlier.hosts.iter().cloned());
        self.shares.own.extend(&earlier.shares.own);
        self.filled.clone_from(&earlier.filled);
        self.shares.doubt();
        self.held_since = self.held_since.or(earlier.held_since);
        self
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodState {
    pub memory: PodsMemory,
    /// The node rules may not match `memory`.
    pub rules_pending: bool,
    /// Those of the last result, and its time.
    pub messages: Vec<Message>,
    pub reported_at: Millis,
    pub failing_since: Option<Millis>,
    /// It has target groups, but no set of pods, so `memory` may not know of all their targets.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_set: bool,
    /// The last pass, if it can stand in for another.
    #[serde(skip_serializing_if = "is_default")]
    pub settled: Option<Settled>,
}

impl PodState {
    /// Whether an Ingress's target groups have all just been made, and no pass has written to them. They need not be read.
    pub fn finds_groups_empty(&self, memory: &BalancerRecord, now: Millis) -> bool {
        let made_at = memory
            .share
            .as_ref()
            .and_then(|share| share.waiting_since)
            .filter(|_| memory.accepted.is_none());
        let is_new = memory.origin == Some(Origin::Created)
            && made_at.is_some_and(|time| now < time + MINUTE);
        is_new && self.memory == PodsMemory::default() && self.failing_since.is_none()
    }

    /// A load balancer's result, as far as it holds for its pods too.
    pub fn qualify(&self, mut report: Report) -> Report {
        if report.outcome == Outcome::Ready && self.failing_since.is_some() {
            let has_failed = self.messages.iter().any(Message::is_error);
            report.outcome = if has_failed {
                Outcome::Failed
            } else {
                Outcome::Waiting
            };
        }
        let messages = [report.messages.as_slice(), &self.messages].concat();
        report.with_messages(messages)
    }
}
