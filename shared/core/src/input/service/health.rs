//! A Service's health check.

use super::annotations::{
    CHECK_CODES, CHECK_HEALTHY, CHECK_INTERVAL, CHECK_PATH, CHECK_PORT, CHECK_PROTOCOL,
    CHECK_TIMEOUT, CHECK_UNHEALTHY,
};
use super::ports::{NAMED_TARGET_PORT, Served};
use super::reader::Reader;
use crate::base::message::quoted;
use crate::base::settings::Settings;
use crate::base::{KUBE_PROXY_PORT, Port};
use crate::cloud::network::Probe;
use crate::cloud::{classic, network};
use crate::model::balancer::Backends;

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
        check_field: reader.source(&[&CHECK_PORT, &CHECK_PROTOCOL]).field,
        as_upstream: None,
    }
}

/// The port that the annotation names. One of the Service's own stands for its node port.
fn named_port(reader: &mut Reader<'_>, served: &[Served<'_>]) -> Option<Port> {
    if let Some(name) = reader
        .text(&CHECK_PORT)
        .filter(|&name| name != "traffic-port")
    {
        let port = served.iter().find(|served| served.is_called(name));
        if port.is_none() {
            reader.refuse(
                &CHECK_PORT,
                format!(
                    "{} is not the name of one of the Service's ports; use one, a port number or \
                     traffic-port",
                    quoted(name)
                ),
            );
        }
        if reader.is_for_pods() && port.is_some_and(|served| served.node_port == NAMED_TARGET_PORT)
        {
            reader.refuse(&CHECK_PORT, format!("{} has a named targetPort, which can differ between pods; use its number, or traffic-port", quoted(name)));
        }
        return port.map(|served| served.node_port);
    }
    let number = Port::try_from(reader.number(&CHECK_PORT)?).ok()?;
    let is_on_the_node = [Some(KUBE_PROXY_PORT), local_port(reader)].contains(&Some(number))
        || served.iter().any(|served| served.node_port == number);
    let meant = served
        .iter()
        .find(|served| served.port == number && !is_on_the_node && !reader.as_upstream);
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

fn target<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    served: &[Served<'_>],
    plain: &'a str,
) -> Target<'a> {
    let (local, shared) = (
        local_port(reader),
        settings.shared_probe.as_ref().filter(|_| !reader.external),
    );
    let default = match (local, shared) {
        (Some(port), _) => Target {
            protocol: "HTTP",
            port: Some(port),
            path: "/healthz",
        },
        (None, Some((port, path))) => Target {
            protocol: "HTTP",
            port: Some(*port),
            path,
        },
        (None, None) => Target {
            protocol: plain,
            port: None,
            path: "/",
        },
    };
    if reader.network && local.is_none() && shared.is_some() {
        reader.needless(
            &[&CHECK_PROTOCOL, &CHECK_PORT, &CHECK_PATH],
            "the stack's HealthProbeMode (ELBOW_HEALTH_PROBE_MODE) is ServiceNodePort",
        );
        return default;
    }
    let port = named_port(reader, served);
    let mut target = Target {
        protocol: reader.text(&CHECK_PROTOCOL).unwrap_or(default.protocol),
        port: if reader.has(&CHECK_PORT) {
            port
        } else {
            default.port
        },
        path: default.path,
    };
    if target.is_http() {
        let is_path = |text: &str| {
            text.starts_with('/')
                && text.len() <= 1000
                && text.bytes().all(|b| b.is_ascii_graphic())
        };
        target.path = reader
            .valid_text(&CHECK_PATH, is_path)
            .unwrap_or(default.path);
    } else {
        reader.needless(
            &[&CHECK_PATH, &CHECK_CODES],
            "healthcheck-protocol is HTTP or HTTPS",
        );
    }
    target
}

fn refuse_timeout(reader: &mut Reader<'_>, timeout: u32, interval: u32) {
    let annotation = if reader.has(&CHECK_TIMEOUT) {
        &CHECK_TIMEOUT
    } else {
        &CHECK_INTERVAL
    };
    reader.refuse(
        annotation,
        format!(
            "a timeout of {timeout} s does not fit in an interval of {interval} s; lower \
             healthcheck-timeout, or raise healthcheck-interval"
        ),
    );
}

pub(super) fn classic<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    served: &[Served<'_>],
    encrypted: bool,
) -> classic::HealthCheck {
    let target = target(
        reader,
        settings,
        served,
        if encrypted { "SSL" } else { "TCP" },
    );
    let port = target.port.filter(|_| !is_blind(reader, target.protocol));
    let port = port
        .or(served.first().map(|first| first.node_port))
        .unwrap_or(0);
    let path = if target.is_http() { target.path } else { "" };
    let (interval, timeout) = (
        reader.number(&CHECK_INTERVAL).unwrap_or(10),
        reader.number(&CHECK_TIMEOUT).unwrap_or(5),
    );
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

pub(super) fn network<'a>(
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

/// A target group's check, moved to its traffic port if the default port could not answer it.
pub(super) fn for_group(
    reader: &Reader<'_>,
    check: &network::HealthCheck,
    served: &Served<'_>,
    is_proxied: bool,
) -> network::HealthCheck {
    let is_chosen = [&CHECK_PROTOCOL, &CHECK_PORT, &CHECK_PATH]
        .into_iter()
        .any(|part| reader.has(part));
    let on_traffic_port = network::HealthCheck {
        port: None,
        ..check.clone()
    };
    if reader.as_upstream || served.protocol == network::Protocol::Udp {
        check.clone()
    } else if is_proxied && !is_chosen {
        // kube-proxy cannot read the PROXY header.
        network::HealthCheck {
            probe: Probe::Tcp,
            success_codes: None,
            ..on_traffic_port
        }
    } else if is_blind(reader, check.probe.protocol()) {
        on_traffic_port
    } else {
        check.clone()
    }
}

/// One code or a range of them, without spaces.
fn success_codes(item: &str) -> Option<String> {
    let code = |text: &str| {
        text.trim()
            .parse()
            .ok()
            .filter(|code: &u16| (200..600).contains(code))
    };
    match item.split_once('-') {
        Some((low, high)) => code(low)
            .zip(code(high))
            .filter(|(low, high)| low < high)
            .map(|(low, high)| format!("{low}-{high}")),
        None => code(item).map(|code| code.to_string()),
    }
}
