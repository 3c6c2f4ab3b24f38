//! What a TargetGroupBinding asks for: targets in a target group that someone else owns.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::base::Port;
use crate::base::digest::sha256_hex;
use crate::base::guardrails::USUAL_NODE_PORTS;
use crate::base::message::Message;
use crate::base::tags::Cluster;
use crate::cloud::network::Protocol;
use crate::cloud::network::TargetGroup;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::model::node_ingress::{NodeIngress, Purpose};
use crate::model::targets::Requirement;

/// SSH, the port mapper, BGP, etcd, kops' own programs, the overlays' tunnels, and Kubernetes' own programs.
const MACHINE_PORTS: [RangeInclusive<Port>; 12] = [
    22..=22,
    111..=111,
    179..=179,
    2379..=2382,
    3988..=3999,
    4001..=4003,
    4789..=4789,
    6081..=6081,
    6443..=6443,
    8472..=8472,
    10248..=10259,
    51820..=51821,
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BindingSpec {
    /// Names are unique in a region, and outlast a group that is made again.
    pub group_name: String,
    pub group_arn: Option<String>,
    pub expected: Expectations,
    /// Absent if it has no `nodeSelector`.
    pub nodes: Option<Vec<Requirement>>,
    /// Each with the field that names its source.
    pub openings: Vec<(String, Opening)>,
}

/// What a binding says of its target group. AWS has the last word, so these are only checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expectations {
    pub is_ip: Option<bool>,
    pub is_v6: Option<bool>,
    pub vpc: Option<String>,
    pub protocol: Option<Protocol>,
}

/// One source and one port of `networking`. It gives a rule only for a target's own port, or its check's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opening {
    pub source: Peer,
    pub is_udp: bool,
    /// Absent if it takes in both.
    pub port: Option<Port>,
}

impl Opening {
    /// The rules for a target on `port` that is checked on `check_port`.
    pub fn needs(
        &self,
        port: Port,
        check_port: Option<Port>,
    ) -> impl Iterator<Item = (Rule, Purpose)> {
        let traffic = if self.is_udp {
            Traffic::Udp(port)
        } else {
            Traffic::Tcp(port)
        };
        let check = check_port.filter(|&check| check != port && !self.is_udp);
        let check = check.map(|check| (check, Traffic::Tcp(check), Purpose::Health));
        let both = [(port, traffic, Purpose::Client)].into_iter().chain(check);
        both.filter(|(port, ..)| self.port.is_none_or(|own| own == *port))
            .map(|(_, traffic, purpose)| (Rule::new(traffic, &self.source), purpose))
    }
}

/// What these openings leave shut, though a target on `port` needs it. Without any opening, the rules are
/// someone else's business.
pub fn gap(
    openings: &BTreeSet<Opening>,
    protocol: Protocol,
    port: Port,
    check_port: Option<Port>,
) -> Option<Message> {
    let given = BTreeSet::from_iter(
        openings
            .iter()
            .flat_map(|opening| opening.needs(port, check_port))
            .map(|(rule, _)| rule.traffic),
    );
    let check = (Traffic::Tcp(check_port.unwrap_or(port)), "are checked");
    let mut needed = protocol
        .traffic(port)
        .map(|traffic| (traffic, "get their traffic"))
        .chain([check]);
    let (traffic, purpose) =
        needed.find(|(traffic, _)| !openings.is_empty() && !given.contains(traffic))?;

    let (protocol, port, _) = traffic.as_range()?;
    let text = format!(
        "admits nothing to {} port {port}, where the targets {purpose}; list that port, or that protocol without a port",
        protocol.to_uppercase()
    );
    Some(Message::warning("spec.networking", text))
}

/// What a target on `port` has had from sources that are still named. A slip in the ports does not take that away.
pub fn kept_needs(
    earlier: Option<&NodeIngress>,
    openings: &BTreeSet<Opening>,
    port: Port,
) -> Vec<(Rule, Purpose)> {
    let is_kept = |(rule, purpose): &&(Rule, Purpose)| {
        let is_for_it = *purpose != Purpose::Client
            || rule
                .traffic
                .as_range()
                .is_some_and(|(_, own, _)| own == port);
        is_for_it && openings.iter().any(|opening| opening.source == rule.peer)
    };
    earlier
        .iter()
        .flat_map(|earlier| &earlier.needs)
        .filter(is_kept)
        .cloned()
        .collect()
}

/// elbow as one of the users of a target group that holds pods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Guest {
    pub namespace: String,
    /// The binding's own name, and its Service's.
    pub binding: String,
    pub service: String,
    pub standing: Standing,
    pub protocol: Protocol,
    /// The group is in another VPC.
    pub is_remote: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Standing {
    Following,
    /// Its Service or its port is missing. Targets stay for as long as they pass their checks.
    Stranded,
    /// All its targets and rules are to go.
    Leaving,
}

/// Whether a node's own programs may listen on this port.
pub fn is_machine_port(port: Port) -> bool {
    MACHINE_PORTS.iter().any(|range| range.contains(&port))
}

/// Pods share their security group with their node, so a rule for such a port would open more than pods.
pub fn opens_the_nodes(port: Port, has_api_server: bool) -> bool {
    is_machine_port(port) || USUAL_NODE_PORTS.contains(port) || (has_api_server && port == 443)
}

/// What stands for a load balancer's name in the descriptions of a binding's node rules. Another cluster in
/// the VPC may have a binding of the same name.
pub fn rule_name(cluster: &Cluster, qualified_name: &str) -> String {
    let hash = sha256_hex(&format!("{} {qualified_name}", cluster.name), 8);
    format!("binding/{qualified_name:.150}@{hash}")
}

/// The namespaces that a target group's owner lets use it.
pub fn consenting<'a>(cluster: &Cluster, group: &'a TargetGroup) -> BTreeSet<&'a str> {
    group
        .tags
        .get(&cluster.consent_key())
        .into_iter()
        .flat_map(|value| value.split_whitespace())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opening_gives_rules_only_for_the_target_and_its_check() {
        let rules = |is_udp, port| {
            let opening = Opening {
                source: Peer::Group("sg-1".into()),
                is_udp,
                port,
            };
            Vec::from_iter(
                opening
                    .needs(8080, Some(9090))
                    .map(|(rule, _)| rule.to_string()),
            )
        };
        assert_eq!(rules(false, None), ["tcp 8080 sg-1", "tcp 9090 sg-1"]);
        assert_eq!(rules(true, None), ["udp 8080 sg-1"]);
        assert_eq!(rules(false, Some(9090)), ["tcp 9090 sg-1"]);
        assert!(rules(false, Some(22)).is_empty());
    }

    #[test]
    fn a_port_that_no_opening_admits_is_named() {
        let gap = |port, protocol, check_port| {
            let opening = Opening {
                source: Peer::Group("sg-1".into()),
                is_udp: false,
                port,
            };
            gap(&[opening].into(), protocol, 8080, check_port)
                .map(|message| message.text)
                .unwrap_or_default()
        };
        assert_eq!(gap(None, Protocol::Http, Some(9090)), "");
        assert!(
            gap(Some(80), Protocol::Http, None)
                .contains("TCP port 8080, where the targets get their traffic")
        );
        assert!(
            gap(Some(8080), Protocol::Http, Some(9090))
                .contains("TCP port 9090, where the targets are checked")
        );
        assert!(gap(None, Protocol::Udp, None).contains("UDP port 8080"));
    }
}
