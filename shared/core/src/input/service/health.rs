//! A Service's health check.

use super::annotations::{
    CHECK_CODES, CHECK_HEALTHY, CHECK_INTERVAL, CHECK_PATH, CHECK_PORT, CHECK_PROTOCOL, CHECK_TIMEOUT,
    CHECK_UNHEALTHY,
};
use super::reader::Reader;
use crate::base::Port;
use crate::base::settings::Settings;
use crate::cloud::network::Probe;
use crate::cloud::{classic, network};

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
pub(super) fn local_port(reader: &Reader<'_>) -> Option<Port> {
    let spec = &reader.service.spec;
    (spec.external_traffic_policy == "Local" && spec.health_check_node_port != 0)
        .then_some(spec.health_check_node_port)
}

fn target<'a>(reader: &mut Reader<'a>, settings: &'a Settings, plain: &'a str) -> Target<'a> {
    let (local, shared) = (local_port(reader), &settings.shared_probe);
    let default = match (local, shared) {
        (Some(port), _) => Target { protocol: "HTTP", port: Some(port), path: "/healthz" },
        (None, Some((port, path))) => Target { protocol: "HTTP", port: Some(*port), path },
        (None, None) => Target { protocol: plain, port: None, path: "/" },
    };
    if reader.network && local.is_none() && shared.is_some() {
        reader.needless(
            &[&CHECK_PROTOCOL, &CHECK_PORT, &CHECK_PATH],
            "ELBOW_HEALTH_PROBE_MODE is ServiceNodePort",
        );
        return default;
    }
    let port = reader.number(&CHECK_PORT).and_then(|port| port.try_into().ok());
    let mut target = Target {
        protocol: reader.text(&CHECK_PROTOCOL).unwrap_or(default.protocol),
        port: if reader.has(&CHECK_PORT) { port } else { default.port },
        path: default.path,
    };
    if target.is_http() {
        let is_path = |text: &str| {
            text.starts_with('/') && text.len() <= 1000 && text.bytes().all(|b| b.is_ascii_graphic())
        };
        target.path = reader.valid_text(&CHECK_PATH, is_path).unwrap_or(default.path);
    } else {
        reader.needless(&[&CHECK_PATH, &CHECK_CODES], "healthcheck-protocol is HTTP or HTTPS");
    }
    target
}

fn refuse_timeout(reader: &mut Reader<'_>, timeout: u32, interval: u32) {
    let annotation = if reader.has(&CHECK_TIMEOUT) { &CHECK_TIMEOUT } else { &CHECK_INTERVAL };
    reader.refuse(annotation, format!(
        "a timeout of {timeout} s does not fit in an interval of {interval} s; lower healthcheck-timeout, or raise healthcheck-interval"
    ));
}

pub(super) fn classic<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    first_node_port: Port,
    encrypted: bool,
) -> classic::HealthCheck {
    let target = target(reader, settings, if encrypted { "SSL" } else { "TCP" });
    let path = if target.is_http() { target.path } else { "" };
    let (interval, timeout) =
        (reader.number(&CHECK_INTERVAL).unwrap_or(10), reader.number(&CHECK_TIMEOUT).unwrap_or(5));
    if timeout >= interval {
        refuse_timeout(reader, timeout, interval);
    }
    classic::HealthCheck {
        target: format!("{}:{}{path}", target.protocol, target.port.unwrap_or(first_node_port)),
        interval,
        timeout,
        healthy: reader.number(&CHECK_HEALTHY).unwrap_or(2),
        unhealthy: reader.number(&CHECK_UNHEALTHY).unwrap_or(6),
    }
}

pub(super) fn network<'a>(reader: &mut Reader<'a>, settings: &'a Settings) -> network::HealthCheck {
    let target = target(reader, settings, "TCP");
    let (interval, threshold) = if local_port(reader).is_some() { (10, 2) } else { (30, 3) };
    let (interval, timeout) =
        (reader.number(&CHECK_INTERVAL).unwrap_or(interval), reader.number(&CHECK_TIMEOUT));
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
        timeout,
        healthy: reader.number(&CHECK_HEALTHY).unwrap_or(threshold),
        unhealthy: reader.number(&CHECK_UNHEALTHY).unwrap_or(threshold),
    }
}

/// One code or a range of them, without spaces.
fn success_codes(item: &str) -> Option<String> {
    let code = |text: &str| text.trim().parse().ok().filter(|code: &u16| (200..600).contains(code));
    match item.split_once('-') {
        Some((low, high)) => code(low)
            .zip(code(high))
            .filter(|(low, high)| low < high)
            .map(|(low, high)| format!("{low}-{high}")),
        None => code(item).map(|code| code.to_string()),
    }
}
