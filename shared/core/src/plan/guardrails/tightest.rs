//! The tightest guardrails that some load balancers satisfy.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::limited_ports;
use crate::base::guardrails::{Guardrails, Patterns, PortRange, USUAL_NODE_PORTS};
use crate::base::settings::Settings;
use crate::cloud::rules::Peer;
use crate::model::exposure::Exposure;

/// `services` has each one's load balancer, by the Service's name.
pub fn tightest(settings: &Settings, services: &BTreeMap<String, Exposure>) -> Guardrails {
    let public = || services.iter().filter(|(_, exposure)| exposure.is_public);
    let ranges = public()
        .flat_map(|(_, exposure)| &exposure.clients)
        .filter_map(|client| match client {
            Peer::Cidr(range) => Some(*range),
            Peer::Group(_) | Peer::PrefixList(_) => None,
        });
    let all = || services.values();
    let resources = BTreeSet::from_iter(all().flat_map(|exposure| exposure.resources.clone()));
    let ports = all().flat_map(|exposure| limited_ports(settings, exposure));
    let widen = |range: PortRange, port| PortRange {
        lowest: range.lowest.min(port),
        highest: range.highest.max(port),
    };
    Guardrails {
        public_services: Some(Patterns(public().map(|(name, _)| name.clone()).collect())),
        source_ranges: Some(IpNet::aggregate(&ranges.collect())),
        resources: Some(Patterns(resources.into_iter().collect())),
        node_ports: Some(ports.fold(USUAL_NODE_PORTS, widen)),
        bars_control_plane: all().all(|exposure| exposure.control_plane.is_empty()),
        max_load_balancers: Some(services.len()),
        protected_services: Patterns(services.keys().cloned().collect()),
    }
}
