//! What a load balancer whose targets are pods asks of whoever registers them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::Port;
use crate::base::ids::Arn;
use crate::base::pending::CreatedIds;
use crate::cloud::network::Protocol;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::model::node_ingress::Purpose;

/// Everything needed to keep a load balancer's pods current without reading it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bindings {
    pub balancer: String,
    pub groups: Vec<Binding>,
    /// How many pods the quotas leave room for in each group, in all and in one zone.
    pub capacity: usize,
    pub zone_capacity: usize,
    pub drain_seconds: u64,
    pub adopted: bool,
}

/// One target group, and the Service's port whose pods it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Binding {
    pub group: Arn,
    pub name: String,
    /// Empty if the port has no name.
    pub port_name: String,
    pub is_v6: bool,
    /// No listener leads to it yet, so AWS does not check it, and no gate waits for it.
    pub is_idle: bool,
    pub admission: Admission,
}

/// What a target's security group must let in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Admission {
    pub protocol: Protocol,
    /// Absent means the target's own port.
    pub check_port: Option<Port>,
    pub traffic_from: BTreeSet<Peer>,
    pub checks_from: BTreeSet<Peer>,
}

impl Admission {
    /// The rules for a target on `port`.
    pub fn needs(&self, port: Port) -> BTreeMap<Rule, Purpose> {
        let mut needs = BTreeMap::new();
        for traffic in self.protocol.traffic(port) {
            for peer in &self.traffic_from {
                needs.insert(Rule::new(traffic.clone(), peer), Purpose::Client);
            }
        }
        let check = Traffic::Tcp(self.check_port.unwrap_or(port));
        for peer in &self.checks_from {
            let admits_check = |rule: &Rule| rule.traffic == check && rule.peer.covers(peer);
            if !needs.keys().any(admits_check) {
                needs.insert(Rule::new(check.clone(), peer), Purpose::Health);
            }
        }
        needs
    }
}

impl Bindings {
    /// Until traffic has moved, the groups that it is leaving go on following the pods.
    pub(crate) fn during_change(next: Option<&Self>, earlier: Option<&Self>) -> Option<Self> {
        let mut both = next.or(earlier)?.clone();
        for old in earlier.iter().flat_map(|earlier| &earlier.groups) {
            if both.groups.iter().all(|new| new.name != old.name) {
                both.groups.push(old.clone());
            }
        }
        Some(both)
    }

    pub(crate) fn resolve(&mut self, created: &CreatedIds) {
        for binding in &mut self.groups {
            created.fill(&mut binding.group);
            created.fill(&mut binding.admission.traffic_from);
            created.fill(&mut binding.admission.checks_from);
        }
    }
}
