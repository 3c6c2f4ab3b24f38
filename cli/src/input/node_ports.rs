//! Node ports that a manifest leaves to Kubernetes.
//!
//! Planners need a number, so each gets a stand-in. No guardrail judges those, and no person is shown one.

use std::collections::BTreeMap;

use elbow_core::base::Port;
use elbow_core::base::guardrails::USUAL_NODE_PORTS;
use elbow_core::base::message::Message;
use elbow_core::base::settings::Settings;
use elbow_core::input::service::{Service, ServicePort};

const UNKNOWN: &str = "(new port)";

/// Does as the API server does. On creation, TCP and UDP on one port share a node port. On an update, a port
/// keeps the one that it has, and every other gets one of its own.
pub fn assign(service: &mut Service, live: Option<&Service>, allocates: bool) {
    let written = serde_json::to_string(&(&service, live)).unwrap_or_default();
    let mut stand_ins = (1..=Port::MAX)
        .rev()
        .filter(|port| !written.contains(&port.to_string()));
    let (spec, unassigned) = (&mut service.spec, &mut service.unassigned_ports);
    let mut new_port = || {
        let port = stand_ins.next().unwrap_or_default();
        unassigned.insert(port);
        port
    };

    let live = live
        .map(|live| &live.spec)
        .filter(|live| !live.ports.is_empty());
    let given = spec.ports.iter().filter(|port| port.node_port != 0);
    let mut by_number = BTreeMap::from_iter(given.map(|port| (port.port, port.node_port)));
    for port in spec.ports.iter_mut().filter(|port| port.node_port == 0) {
        port.node_port = match live.map(|live| kept(port, &live.ports)) {
            Some(Some(kept)) => kept,
            _ if !allocates => 0,
            Some(None) => new_port(),
            None => *by_number.entry(port.port).or_insert_with(&mut new_port),
        };
    }

    if spec.external_traffic_policy == "Local" && spec.health_check_node_port == 0 {
        let kept = live
            .map(|live| live.health_check_node_port)
            .filter(|&port| port != 0);
        spec.health_check_node_port = kept.unwrap_or_else(new_port);
    }
}

/// Puts the node ports that are `live` in the place of their stand-ins.
pub fn keep_assigned(service: &mut Service, live: &[ServicePort]) {
    for port in service
        .spec
        .ports
        .iter_mut()
        .filter(|port| service.unassigned_ports.contains(&port.node_port))
    {
        port.node_port = kept(port, live).unwrap_or(port.node_port);
    }
}

/// `kubectl apply` finds a port by its number and protocol, and the API server by its name.
fn kept(port: &ServicePort, live: &[ServicePort]) -> Option<Port> {
    let is_udp = |port: &ServicePort| port.protocol.eq_ignore_ascii_case("UDP");
    let same = live
        .iter()
        .find(|old| (old.port, is_udp(old)) == (port.port, is_udp(port)));
    let same = same.or_else(|| live.iter().find(|old| old.name == port.name))?;
    Some(same.node_port).filter(|&port| port != 0)
}

/// Takes a Service's stand-ins out of a text. Ids can have the same digits, but only among others.
pub fn mask(service: &Service, text: &str) -> String {
    let is_stand_in = |word: &str| {
        word.parse()
            .is_ok_and(|port| service.unassigned_ports.contains(&port))
    };
    let words = text
        .split_inclusive(|c: char| !c.is_ascii_alphanumeric())
        .map(|piece| {
            let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
            if is_stand_in(word) {
                piece.replacen(word, UNKNOWN, 1)
            } else {
                piece.into()
            }
        });
    words.collect()
}

/// A warning, if the port that Kubernetes draws may be outside the guardrail.
pub fn doubt(service: &Service, settings: &Settings) -> Option<Message> {
    let range = settings.guardrails.node_ports?;
    let is_safe =
        range.contains(USUAL_NODE_PORTS.lowest) && range.contains(USUAL_NODE_PORTS.highest);
    let is_at_risk = !is_safe && !service.unassigned_ports.is_empty() && !service.has_pod_targets();
    let text = format!(
        "Kubernetes usually draws node ports from {USUAL_NODE_PORTS}, and one outside the stack's NodePortRange, \
         {range}, would be refused; name a nodePort in that range"
    );
    (is_at_risk && service.is_load_balancer()).then(|| Message::warning("spec.ports", text))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn service(ports: Value) -> Service {
        serde_json::from_value(json!({"metadata": {}, "spec": {"ports": ports}})).unwrap()
    }

    fn assigned(ports: Value, live: Option<Value>) -> String {
        let mut new = service(ports);
        assign(&mut new, live.map(service).as_ref(), true);
        let numbers = Vec::from_iter(new.spec.ports.iter().map(|port| port.node_port));
        format!("{numbers:?} {}", mask(&new, &format!("{numbers:?}")))
    }

    #[test]
    fn tcp_and_udp_share_a_node_port_only_from_the_start() {
        let both =
            json!([{"name": "tcp", "port": 443}, {"name": "udp", "port": 443, "protocol": "UDP"}]);
        let live = json!([{"name": "tcp", "port": 443, "nodePort": 30443}]);
        assert_eq!(
            assigned(both.clone(), None),
            "[65535, 65535] [(new port), (new port)]"
        );
        assert_eq!(
            assigned(both, Some(live)),
            "[30443, 65535] [30443, (new port)]"
        );
    }

    #[test]
    fn a_port_keeps_its_node_port_by_number_or_by_name() {
        let live = json!([{"name": "a", "port": 80, "nodePort": 30080}, {"name": "b", "port": 81, "nodePort": 30081}]);
        let edited = json!([{"name": "http", "port": 80}, {"name": "b", "port": 8081}]);
        assert_eq!(
            assigned(edited, Some(live)),
            "[30080, 30081] [30080, 30081]"
        );
    }

    #[test]
    fn a_stand_in_is_never_a_number_that_the_manifest_has() {
        assert_eq!(
            assigned(json!([{"port": 65535}]), None),
            "[65534] [(new port)]"
        );
    }
}
