//! Limits on what the cluster's Services may ask for. They are the stack's, so the cluster cannot
//! lift them.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use serde::Serialize;
use wildmatch::WildMatch;

use crate::base::Port;
use crate::base::is_default;

/// The default limits nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Guardrails {
    pub public_services: Option<Patterns>,
    /// Where the clients of an internet-facing load balancer must lie.
    pub source_ranges: Option<Vec<IpNet>>,
    pub resources: Option<Patterns>,
    pub node_ports: Option<PortRange>,
    pub bars_control_plane: bool,
    pub max_load_balancers: Option<usize>,
    pub protected_services: Patterns,
    /// As `namespace/group`.
    #[serde(skip_serializing_if = "is_default")]
    pub ingress_groups: Option<Patterns>,
    /// As `namespace/host`.
    #[serde(skip_serializing_if = "is_default")]
    pub ingress_hosts: Option<Patterns>,
}

impl Guardrails {
    /// Unlike the default, these let a binding name any range.
    pub fn widest() -> Self {
        let ranges = vec![IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        Self {
            source_ranges: Some(ranges),
            ..Self::default()
        }
    }

    /// Whether an internet-facing load balancer may admit this range.
    pub fn allow_range(&self, range: &IpNet) -> bool {
        self.source_ranges
            .as_ref()
            .is_none_or(|allowed| allowed.iter().any(|outer| outer.contains(range)))
    }

    /// Whether it matters that a load balancer admits only its own clients, whatever rules another
    /// Service gets for the same node port.
    pub fn limit_clients(&self) -> bool {
        self.public_services.is_some() || self.source_ranges.is_some()
    }
}

/// Names, in which `*` stands for any text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Patterns(pub Vec<String>);

impl Patterns {
    pub fn cover(&self, name: &str) -> bool {
        let matches = |pattern: &String| WildMatch::new(pattern).matches(name);
        self.0.iter().any(matches)
    }

    /// Reads `none`, or a list of `namespace/name`.
    pub(super) fn of_services(text: &str) -> Option<Self> {
        let is_legal = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*');
        let is_label = |part: &str| !part.is_empty() && part.chars().all(is_legal);
        let is_valid = |item: &str| match item.split_once('/') {
            Some((namespace, name)) => {
                is_label(namespace) && !namespace.contains('.') && is_label(name)
            }
            None => item == "*",
        };
        list(text, |item| is_valid(item).then(|| item.into())).map(Self)
    }

    /// Reads `none`, or a list of ids, ARNs and bucket names.
    pub(super) fn of_resources(text: &str) -> Option<Self> {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.:/*+=@".contains(c);
        let is_valid = |item: &str| !["any", "none"].contains(&item) && item.chars().all(is_legal);
        list(text, |item| is_valid(item).then(|| item.into())).map(Self)
    }
}

/// Reads `none`, or a list of CIDRs. Neighbours are joined, so that a range can lie across two.
pub(super) fn ranges(text: &str) -> Option<Vec<IpNet>> {
    list(text, |item| item.parse().ok()).map(|ranges| IpNet::aggregate(&ranges))
}

/// Reads `none`, or items that are separated by commas.
pub(super) fn list<T>(text: &str, item: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let items = text.split(',').map(str::trim);
    items
        .filter(|item| !item.is_empty() && text != "none")
        .map(item)
        .collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct PortRange {
    pub lowest: Port,
    pub highest: Port,
}

/// Kubernetes draws node ports at random from these, so a narrower guardrail would refuse at random.
pub const USUAL_NODE_PORTS: PortRange = PortRange {
    lowest: 30000,
    highest: 32767,
};

impl PortRange {
    pub fn contains(self, port: Port) -> bool {
        (self.lowest..=self.highest).contains(&port)
    }
}

impl FromStr for PortRange {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let port = |text: &str| text.trim().parse().map_err(drop);
        let (lowest, highest) = text.split_once('-').ok_or(())?;
        let (lowest, highest) = (port(lowest)?, port(highest)?);
        let is_valid = (1..=highest).contains(&lowest);
        is_valid.then_some(Self { lowest, highest }).ok_or(())
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.lowest, self.highest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_whole_names() {
        let patterns = Patterns::of_services("shop/*, */edge ,a/b,").unwrap();
        for name in ["shop/web", "other/edge", "a/b"] {
            assert!(patterns.cover(name), "{name}");
        }
        for name in ["shop2/web", "other/edge-2", "a/bc"] {
            assert!(!patterns.cover(name), "{name}");
        }
        assert!(!Patterns::of_services("none").unwrap().cover("shop/web"));
    }

    #[test]
    fn a_slip_is_not_read_as_some_other_limit() {
        for text in ["web", "None", "none,a/b", "a/b/c", "a/b c/d"] {
            assert_eq!(Patterns::of_services(text), None, "{text}");
        }
        for text in ["30000", "2-1", "0-5", "1-65536"] {
            assert_eq!(text.parse::<PortRange>(), Err(()), "{text}");
        }
    }
}
