//! What a load balancer whose targets are pods asks of whoever registers them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::ids::{Arn, TableId};
use crate::base::pending::CreatedIds;
use crate::base::{Port, is_default};
use crate::cloud::network::Protocol;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::model::binding::{Guest, Opening, Standing};
use crate::model::node_ingress::{NodeIngress, Purpose};

/// The port of a target group whose pods' port has a name. Each pod is registered with its own.
pub(crate) const NAMED_TARGET_PORT: Port = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Family {
    #[serde(rename = "IPv4")]
    V4,
    #[serde(rename = "IPv6")]
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv6() {
            Self::V6
        } else {
            Self::V4
        }
    }
}

/// Everything needed to keep a load balancer's pods current without reading it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodGroups {
    pub balancer: String,
    pub groups: Vec<PodGroup>,
    /// How many pods the quotas leave room for in each group, in all and in one zone.
    pub capacity: usize,
    pub zone_capacity: usize,
    pub drain_seconds: u64,
    pub adopted: bool,
    /// The route tables of its subnets that get no pod routes.
    #[serde(skip_serializing_if = "is_default")]
    pub unrouted_tables: BTreeSet<TableId>,
    /// Every one of its subnets has such a table.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_routes: bool,
    /// Set if someone else owns the target group.
    #[serde(skip_serializing_if = "is_default")]
    pub guest: Option<Guest>,
}

/// One target group, and the Service's port whose pods it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodGroup {
    pub group: Arn,
    pub name: String,
    /// For an Ingress, whose set has the pods of several Services.
    #[serde(skip_serializing_if = "is_default")]
    pub service: Option<String>,
    /// Empty if the port has no name, and absent if the Service has never been seen with the port.
    pub port_name: Option<String>,
    /// The group's own port, which stands in while the pods' slices have no port of that name.
    pub port: Option<Port>,
    pub is_v6: bool,
    /// Its targets see the addresses of the clients.
    #[serde(skip_serializing_if = "is_default")]
    pub preserves_clients: bool,
    /// No client can reach it, so no gate waits for it.
    pub is_idle: bool,
    pub admission: Admission,
    /// While a change is under way, what its traffic and its checks needed before.
    #[serde(skip_serializing_if = "is_default")]
    pub former_admissions: Vec<Admission>,
}

impl PodGroup {
    pub fn family(&self) -> Family {
        if self.is_v6 { Family::V6 } else { Family::V4 }
    }

    /// The port of pods that have these named ports.
    pub fn port_among(&self, ports: &BTreeMap<String, Port>) -> Option<Port> {
        let named = self.port_name.as_ref().and_then(|name| ports.get(name));
        named
            .copied()
            .or(self.port.filter(|&port| port != NAMED_TARGET_PORT))
    }

    pub fn admissions(&self) -> impl Iterator<Item = &Admission> {
        std::iter::once(&self.admission).chain(&self.former_admissions)
    }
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
    /// What a TargetGroupBinding names, in place of those two.
    #[serde(skip_serializing_if = "is_default")]
    pub openings: BTreeSet<Opening>,
}

impl Admission {
    /// Whether a rule that it once needed is still one that it would ask for, if the port came back.
    pub fn could_need(&self, rule: &Rule) -> bool {
        let port = rule.traffic.as_range().map_or(0, |(_, port, _)| port);
        self.checks_from.contains(&rule.peer)
            || self
                .openings
                .iter()
                .any(|opening| opening.needs(port, None).any(|(own, _)| own == *rule))
    }

    /// The rules for a target on `port`.
    pub fn needs(&self, port: Port) -> BTreeMap<Rule, Purpose> {
        let mut needs = BTreeMap::from_iter(
            self.openings
                .iter()
                .flat_map(|opening| opening.needs(port, self.check_port)),
        );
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

impl PodGroups {
    /// Until traffic has moved, the groups that it is leaving go on following the pods, and the pods go
    /// on admitting what they did.
    pub(crate) fn during_change(next: Option<&Self>, earlier: Option<&Self>) -> Option<Self> {
        let mut both = next.or(earlier)?.clone();
        for old in earlier.iter().flat_map(|earlier| &earlier.groups) {
            match both.groups.iter_mut().find(|new| new.name == old.name) {
                Some(new) => {
                    let others = old.admissions().filter(|&former| *former != new.admission);
                    new.former_admissions = others.cloned().collect();
                }
                None => both.groups.push(old.clone()),
            }
        }
        Some(both)
    }

    /// Keeps every rule that its pods may need, for as long as it is not known which they do.
    pub(crate) fn stand_in(&self) -> NodeIngress {
        let needs = |pod_group: &PodGroup| {
            let port = pod_group.port.unwrap_or(NAMED_TARGET_PORT);
            Vec::from_iter(
                pod_group
                    .admissions()
                    .flat_map(|admission| admission.needs(port)),
            )
        };
        NodeIngress {
            balancer: self.balancer.clone(),
            needs: self.groups.iter().flat_map(needs).collect(),
            dormant: true,
            folds: self.guest.is_none(),
            ..NodeIngress::default()
        }
    }

    pub fn standing(&self) -> Standing {
        self.guest
            .as_ref()
            .map_or(Standing::Following, |guest| guest.standing)
    }

    /// Whether the pods' writer has to go before any other write: a target group is to be reached or checked in
    /// another way, or is being left.
    pub fn go_first(&self) -> bool {
        self.standing() == Standing::Leaving
            || self
                .groups
                .iter()
                .any(|pod_group| !pod_group.former_admissions.is_empty())
    }

    pub(crate) fn resolve(&mut self, created: &CreatedIds) {
        for pod_group in &mut self.groups {
            created.fill(&mut pod_group.group);
            created.fill(&mut pod_group.admission.traffic_from);
            created.fill(&mut pod_group.admission.checks_from);
        }
    }
}
