//! A Service's health check.

use super::annotations::{
    BACKEND_PROTOCOL, CHECK_CODES, CHECK_HEALTHY, CHECK_INTERVAL, CHECK_PATH, CHECK_PORT,
    CHECK_PROTOCOL, CHECK_TIMEOUT, CHECK_UNHEALTHY,
};
use super::ports::Served;
use super::reader::Reader;
use crate::base::digest::Digest;
use crate::base::message::quoted;
use crate::base::settings::Settings;
use crate::base::{KUBE_PROXY_PORT, Port};
use crate::cloud::network::{Probe, Protocol};
use crate::cloud::{classic, network};
use crate::model::balancer::{Backends, Source};
use crate::model::pods::NAMED_TARGET_PORT;

/// What is checked. No port means the one that traffic goes to.
struct Target<'a> {
    protocol: &'a str,
    port: Option<Port>,
    path: &'a str,
}

impl Target<'_> {
    fn is_http(&self) -> bool {
        self.protocol.starts_with("HTTP")
    }
}

/// The port on which kube-proxy says whether a node has any of the Service's pods.
fn local_port(reader: &Reader<'_>) -> Option<Port> {
    let spec = &reader.service.spec;
    (spec.external_traffic_policy == "Local"
        && spec.health_check_node_port != 0
        && !reader.is_for_pods())
    .then_some(spec.health_check_node_port)
}

pub(super) fn backends(
    reader: &Reader<'_>,
    settings: &Settings,
    served: &[Served<'_>],
) -> Backends {
    let shared = settings.shared_probe.as_ref().map(|(port, _)| *port);
    Backends {
        node_ports: served
            .iter()
            .map(|served| (served.port, served.node_port))
            .collect(),
        named_http: served
            .iter()
            .filter(|served| served.is_named_http())
            .map(|served| served.node_port)
            .collect(),
        kube_proxy: [Some(KUBE_PROXY_PORT), local_port(reader), shared]
            .into_iter()
            .flatten()
            .collect(),
        local_check: local_port(reader),
        is_https: reader.text(&BACKEND_PROTOCOL) == Some("https"),
        as_upstream: None,
    }
}

/// What says where the check goes, and how it asks. The timings are no part of that.
pub(super) fn source(reader: &Reader<'_>) -> Source {
    let annotations = reader.source(&[&CHECK_PORT, &CHECK_PROTOCOL, &CHECK_PATH]);
    Source {
        digest: Digest::of(&(annotations.digest, local_port(reader))),
        ..annotations
    }
}

/// The port that the annotation names. One of the Service's own stands for its node port.
fn named_port(reader: &mut Reader<'_>, served: &[Served<'_>]) -> Option<Port> {
    if let Some(name) = reader.text(&CHECK_PORT)
        && name != "traffic-port"
    {
        let port = served.iter().find(|served| served.is_called(name));
        let name = quoted(name);
        if port.is_none() {
            let text = format!(
                "{name} is not the name of one of the Service's ports; use one, a port number or \
                 traffic-port"
            );
            reader.refuse(&CHECK_PORT, text);
        }
        if reader.is_for_pods() && port.is_some_and(|served| served.node_port == NAMED_TARGET_PORT)
        {
            let text = format!(
                "{name} has a named targetPort, which can differ between pods; use its number, or \
                 traffic-port"
            );
            reader.refuse(&CHECK_PORT, text);
        }
        return port.map(|served| served.node_port);
    }
    let number = Port::try_from(reader.number(&CHECK_PORT)?).ok()?;
    let is_on_the_node = [Some(KUBE_PROXY_PORT), local_port(reader)].contains(&Some(number))
        || served.iter().any(|served| served.node_port == number);
    // A pod can listen on any port, so there the number means itself.
    let is_literal = is_on_the_node || reader.as_upstream || reader.is_for_pods();
    let meant = served
        .iter()
        .find(|served| served.port == number && !is_literal);
    Some(meant.map_or(number, |served| served.node_port))
}

/// Whether a check would go to `healthCheckNodePort` only by default, and not in the plain HTTP
/// without which that port says nothing of pods. The traffic port does.
fn is_blind(reader: &Reader<'_>, protocol: &str) -> bool {
    local_port(reader).is_some()
        && protocol != "HTTP"
        && !reader.has(&CHECK_PORT)
        && !reader.as_upstream
}

/// Whether the stack's one probe checks this Service.
fn has_shared_probe(reader: &Reader<'_>, settings: &Settings) -> bool {
    settings.shared_probe.is_some() && !reader.external && local_port(reader).is_none()
}

fn target<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    served: &[Served<'_>],
    plain: &'a str,
) -> Target<'a> {
    let shared = settings.shared_probe.as_ref().filter(|_| !reader.external);
    let (protocol, port, path) = match (local_port(reader), shared) {
        (Some(port), _) => ("HTTP", Some(port), "/healthz"),
        (None, Some((port, path))) => ("HTTP", Some(*port), path.as_str()),
        (None, None) => (plain, None, "/"),
    };
    let mut target = Target {
        protocol,
        port,
        path,
    };
    if reader.network && has_shared_probe(reader, settings) {
        reader.needless(
            &[&CHECK_PROTOCOL, &CHECK_PORT, &CHECK_PATH],
            "the stack's HealthProbeMode (ELBOW_HEALTH_PROBE_MODE) is ServiceNodePort",
        );
        return target;
    }
    let named = named_port(reader, served);
    if reader.has(&CHECK_PORT) {
        target.port = named;
    }
    target.protocol = reader.text(&CHECK_PROTOCOL).unwrap_or(protocol);
    if target.is_http() {
        let is_path = |text: &str| {
            text.starts_with('/')
                && text.len() <= 1000
                && text.bytes().all(|b| b.is_ascii_graphic())
        };
        target.path = reader.valid_text(&CHECK_PATH, is_path).unwrap_or(path);
    } else {
        let unless = "healthcheck-protocol is HTTP or HTTPS";
        reader.needless(&[&CHECK_PATH, &CHECK_CODES], unless);
    }
    target
}

fn refuse_timeout(reader: &mut Reader<'_>, timeout: u32, interval: u32) {
    let annotation = if reader.has(&CHECK_TIMEOUT) {
        &CHECK_TIMEOUT
    } else {
        &CHECK_INTERVAL
    };
    let text = format!(
        "a timeout of {timeout} s does not fit in an interval of {interval} s; lower \
         healthcheck-timeout, or raise healthcheck-interval"
    );
    reader.refuse(annotation, text);
}

pub(super) fn classic<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    served: &[Served<'_>],
    encrypted: bool,
) -> classic::HealthCheck {
    let plain = if encrypted { "SSL" } else { "TCP" };
    let target = target(reader, settings, served, plain);
    let port = target.port.filter(|_| !is_blind(reader, target.protocol));
    let port = port
        .or(served.first().map(|first| first.node_port))
        .unwrap_or(0);
    let path = if target.is_http() { target.path } else { "" };
    let interval = reader.number(&CHECK_INTERVAL).unwrap_or(10);
    let timeout = reader.number(&CHECK_TIMEOUT).unwrap_or(5);
    if timeout >= interval {
        refuse_timeout(reader, timeout, interval);
    }
    classic::HealthCheck {
        target: format!("{}:{port}{path}", target.protocol),
        interval,
        timeout,
        healthy: reader.number(&CHECK_HEALTHY).unwrap_or(2),
        unhealthy: reader.number(&CHECK_UNHEALTHY).unwrap_or(6),
    }
}

fn network<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    served: &[Served<'_>],
) -> network::HealthCheck {
    let target = target(reader, settings, served, "TCP");
    let (interval, timeout, threshold) = match (reader.external, local_port(reader)) {
        (false, None) => (30, None, 3),
        (false, Some(_)) => (10, None, 2),
        (true, None) => (10, Some(10), 3),
        (true, Some(_)) => (10, Some(6), 2),
    };
    let interval = reader.number(&CHECK_INTERVAL).unwrap_or(interval);
    // A default that does not fit is left to the planner.
    let timeout = reader
        .number(&CHECK_TIMEOUT)
        .or(timeout.filter(|&timeout| timeout <= interval));
    if let Some(timeout) = timeout.filter(|&timeout| timeout > interval) {
        refuse_timeout(reader, timeout, interval);
    }
    let codes = reader.list(&CHECK_CODES, success_codes);
    network::HealthCheck {
        success_codes: (target.is_http() && !codes.is_empty()).then(|| codes.join(",")),
        probe: match target.protocol {
            "HTTP" => Probe::Http(target.path.into()),
            "HTTPS" => Probe::Https(target.path.into()),
            _ => Probe::Tcp,
        },
        port: target.port,
        interval: Some(interval),
        timeout: timeout.filter(|&timeout| timeout <= interval),
        healthy: reader.number(&CHECK_HEALTHY).unwrap_or(threshold),
        unhealthy: reader.number(&CHECK_UNHEALTHY).unwrap_or(threshold),
    }
}

/// Chooses each target group's check. That is the Service's, unless the Service leaves a part of it
/// open and the usual choice could not pass there.
pub(super) struct GroupChecks {
    usual: network::HealthCheck,
    /// It is the other controller's choice, which is never improved on.
    is_final: bool,
    names_port: bool,
    names_protocol: bool,
    names_path: bool,
    is_blind: bool,
    is_local: bool,
    is_for_pods: bool,
    /// A port of the targets that answers TCP, for the sake of those that have only UDP.
    tcp_port: Option<Port>,
}

impl GroupChecks {
    pub fn read<'a>(
        reader: &mut Reader<'a>,
        settings: &'a Settings,
        served: &[Served<'_>],
    ) -> Self {
        let usual = network(reader, settings, served);
        let names = |part| reader.has(part) && !has_shared_probe(reader, settings);
        let has_tcp = |served: &&Served<'_>| {
            served.protocol != Protocol::Udp && served.node_port != NAMED_TARGET_PORT
        };
        Self {
            is_final: reader.as_upstream,
            names_port: names(&CHECK_PORT),
            names_protocol: names(&CHECK_PROTOCOL),
            names_path: names(&CHECK_PATH),
            is_blind: is_blind(reader, usual.probe.protocol()),
            is_local: local_port(reader).is_some(),
            is_for_pods: reader.is_for_pods(),
            tcp_port: served.iter().find(has_tcp).map(|served| served.node_port),
            usual,
        }
    }

    /// The check of a group that has this protocol. A group that sends the PROXY header sends it
    /// with its checks too, and kube-proxy cannot read that.
    pub fn of(&self, protocol: Protocol, is_proxied: bool) -> network::HealthCheck {
        let is_open = !(self.names_port || self.names_protocol || self.names_path);
        match protocol {
            _ if self.is_final || self.names_port => self.usual.clone(),
            Protocol::Udp => self.of_udp(is_proxied, is_open),
            _ if is_proxied && is_open => self.with(Probe::Tcp, None),
            _ if self.is_blind => self.with(self.usual.probe.clone(), None),
            _ => self.usual.clone(),
        }
    }

    /// AWS has no UDP check, so something else on the target has to answer.
    fn of_udp(&self, is_proxied: bool, is_open: bool) -> network::HealthCheck {
        let probe = &self.usual.probe;
        match self.usual.port {
            None if self.is_for_pods => self.with(probe.clone(), self.tcp_port),
            // That path is the pods', and kube-proxy does not have it.
            None if self.names_path && *probe != Probe::Tcp => {
                self.with(probe.clone(), self.tcp_port)
            }
            None => {
                let probe = match probe {
                    Probe::Https(_) => probe.clone(),
                    Probe::Tcp if self.names_protocol || is_proxied => Probe::Tcp,
                    Probe::Tcp | Probe::Http(_) => Probe::Http("/healthz".into()),
                };
                self.with(probe, Some(KUBE_PROXY_PORT))
            }
            Some(_) if !(is_proxied && is_open) => self.usual.clone(),
            Some(port) if !self.is_local => self.with(Probe::Tcp, Some(port)),
            // Under `Local`, only a node port can tell by TCP whether the node has a pod.
            Some(_) => match self.tcp_port {
                Some(port) => self.with(Probe::Tcp, Some(port)),
                None => self.usual.clone(),
            },
        }
    }

    fn with(&self, probe: Probe, port: Option<Port>) -> network::HealthCheck {
        let success_codes = self.usual.success_codes.clone();
        network::HealthCheck {
            success_codes: success_codes.filter(|_| probe != Probe::Tcp),
            probe,
            port,
            ..self.usual.clone()
        }
    }
}

/// One code or a range of them, without spaces.
fn success_codes(item: &str) -> Option<String> {
    let code = |text: &str| {
        let code: u16 = text.trim().parse().ok()?;
        (200..600).contains(&code).then_some(code)
    };
    match item.split_once('-') {
        Some((low, high)) => code(low)
            .zip(code(high))
            .filter(|(low, high)| low < high)
            .map(|(low, high)| format!("{low}-{high}")),
        None => code(item).map(|code| code.to_string()),
    }
}
