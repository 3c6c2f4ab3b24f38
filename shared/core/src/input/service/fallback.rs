//! The spec that a load balancer serves by while the latest version of its Service is not for it.

use std::collections::BTreeSet;

use super::reader::Reader;
use super::{Claim, Service, ServicePort, annotations, clients};
use crate::base::Port;
use crate::base::settings::Settings;
use crate::cloud::rules::Peer;
use crate::model::balancer::{Class, LoadBalancer};

impl Service {
    /// The `accepted` spec, with those parts of this version that cannot wait for it to be accepted:
    /// the cluster has acted on them already, or they only shut clients out.
    pub(super) fn fallback(&self, accepted: &Self, settings: &Settings) -> Option<LoadBalancer> {
        // It would be read as the spec of a Classic load balancer.
        if accepted.is_external() && accepted.claim(settings.remit()) != Claim::Ours {
            return None;
        }
        let mut spec = if self.over_limit.is_some() || accepted.has_pod_targets() {
            accepted.parse(settings).ok()?.0
        } else {
            self.on_held_node_ports(&self.with_moved_ports(accepted, settings), settings)?
        };
        if let Class::Network(network) = &mut spec.class
            && self.over_limit.is_none()
        {
            for group in network.groups.iter_mut().filter(|group| group.kind.is_ip) {
                // If the number has gone, the name may live on with another.
                group.port_name = self.port_name(group.key.0).or(group.port_name.take());
            }
        }
        if let Class::Network(network) = &mut spec.class
            && self.keyword(&annotations::PRIVATE_LINK).as_deref() == Some("on")
        {
            network.exempts_private_link = network.exempts_private_link.and(Some(false));
        }
        if let Some(clients) = self.named_clients() {
            spec.narrow_for_refused_edit(&clients, &settings.guardrails);
        }
        Some(spec)
    }

    /// The clients that it names, if it names any and they can be read, whatever else is wrong with it.
    pub(crate) fn named_clients(&self) -> Option<BTreeSet<Peer>> {
        clients::named(&mut Reader::new(self, false))
    }

    /// Nothing answers on a node port that has been given up, so `accepted` gets the new ones. One
    /// that the guardrails forbid may be the very reason for the refusal.
    fn with_moved_ports(&self, accepted: &Self, settings: &Settings) -> Self {
        let mut moved = accepted.clone();
        let range = settings.guardrails.node_ports;
        let is_allowed = |port: Port| port != 0 && range.is_none_or(|range| range.contains(port));
        if moved.spec.health_check_node_port != 0 {
            moved.spec.health_check_node_port = self.spec.health_check_node_port;
            if self.spec.health_check_node_port == 0 {
                moved
                    .spec
                    .external_traffic_policy
                    .clone_from(&self.spec.external_traffic_policy);
            }
        }
        for old in moved.spec.ports.iter_mut().filter(|old| old.node_port != 0) {
            let is_same =
                |new: &&ServicePort| (new.port, &new.protocol) == (old.port, &old.protocol);
            let new = self
                .spec
                .ports
                .iter()
                .find(is_same)
                .map(|new| new.node_port);
            old.node_port = new
                .filter(|&port| is_allowed(port))
                .unwrap_or(old.node_port);
        }
        moved
    }

    /// Without the ports whose node port this version does not hold. Another Service may get that node
    /// port, and with it this one's traffic.
    fn on_held_node_ports(&self, accepted: &Self, settings: &Settings) -> Option<LoadBalancer> {
        let is_held = |node_port: Port| node_port != 0 && self.has_node_port(node_port);
        let mut kept = accepted.clone();
        kept.spec.ports.retain(|old| is_held(old.node_port));
        if let Ok((spec, _)) = kept.parse(settings) {
            return Some(spec);
        }
        // No port is left, or an annotation names one that is not.
        let (mut spec, _) = accepted.parse(settings).ok()?;
        match &mut spec.class {
            Class::Classic(classic) => {
                classic
                    .listeners
                    .retain(|listener| is_held(listener.instance_port));
                classic.proxy_ports.retain(|&port| is_held(port));
            }
            Class::Network(network) => network.retain_groups(|group| is_held(group.port)),
        }
        Some(spec)
    }
}
