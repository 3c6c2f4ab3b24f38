//! The Classic load balancer that a Service asks for.

use super::access_log::access_log;
use super::annotations::{
    BACKEND_PROTOCOL, CROSS_ZONE, DRAINING_ENABLED, DRAINING_TIMEOUT, IDLE_TIMEOUT, LOG_INTERVAL,
    PROXY_PROTOCOL, SSL_CERT,
};
use super::health;
use super::ports::{self, Served};
use super::reader::Reader;
use crate::base::settings::Settings;
use crate::cloud::classic::Protocol::{Http, Https, Ssl, Tcp};
use crate::cloud::classic::{AccessLog, Attributes, Draining, Listener};
use crate::model::balancer::ClassicSpec;

pub(super) fn parse<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    served: &[Served<'_>],
) -> ClassicSpec {
    let tls = ports::tls(reader, served);
    if tls.certificates.len() > 1 {
        let count = tls.certificates.len();
        let text = format!(
            "there are {count} certificates, and a Classic load balancer takes one; keep one, \
             or use an NLB"
        );
        reader.refuse(&SSL_CERT, text);
    }
    let quota = settings.quotas.classic_listeners;
    if served.len() > quota {
        let text = format!(
            "there are {} ports, and the quota of listeners is {quota}; split the Service, or \
             raise the quota and QuotaClassicListeners",
            served.len(),
        );
        reader.findings.error("spec.ports", text);
    }
    let backend = reader.text(&BACKEND_PROTOCOL).unwrap_or("tcp");
    let listener = |served: &Served<'_>| {
        let certificate = tls
            .certificates
            .first()
            .filter(|_| tls.ports.contains(&served.port))
            .cloned();
        let (protocol, instance_protocol) = match (backend, certificate.is_some()) {
            ("http", true) => (Https, Http),
            ("http", false) => (Http, Http),
            ("https", true) => (Https, Https),
            ("ssl" | "tls", true) => (Ssl, Ssl),
            (_, true) => (Ssl, Tcp),
            (_, false) => (Tcp, Tcp),
        };
        Listener {
            port: served.port,
            protocol,
            instance_port: served.node_port,
            instance_protocol,
            certificate,
        }
    };
    let proxied = ports::pick(reader, &PROXY_PROTOCOL, served).unwrap_or_default();
    // The check goes to the first port, which need not be one of those that speak TLS.
    let is_plain = |first: &Served<'_>| {
        !tls.ports.contains(&first.port) && (!tls.ports.is_empty() || first.is_named_http())
    };
    let checks_tls = matches!(backend, "https" | "ssl" | "tls")
        && (reader.as_upstream || !served.first().is_some_and(is_plain));
    ClassicSpec {
        listeners: served.iter().map(listener).collect(),
        proxy_ports: served
            .iter()
            .filter(|served| proxied.contains(&served.port))
            .map(|served| served.node_port)
            .collect(),
        health_check: health::classic(reader, settings, served, checks_tls),
        attributes: attributes(reader),
        drains_by_default: !reader.has(&DRAINING_ENABLED),
        tls_policy: tls.policy,
    }
}

fn attributes(reader: &mut Reader<'_>) -> Attributes {
    let drains = reader.flag(&DRAINING_ENABLED).unwrap_or(true);
    let timeout = reader
        .number(&DRAINING_TIMEOUT)
        .unwrap_or(Attributes::DRAINING_TIMEOUT);
    let interval = reader
        .text(&LOG_INTERVAL)
        .and_then(|text| text.parse().ok())
        .unwrap_or(Attributes::LOG_INTERVAL);
    Attributes {
        cross_zone: reader.flag(&CROSS_ZONE).unwrap_or(false),
        idle_timeout: reader
            .number(&IDLE_TIMEOUT)
            .unwrap_or(Attributes::default().idle_timeout),
        draining: drains.then_some(Draining { timeout }),
        access_log: access_log(reader).map(|(bucket, prefix)| AccessLog {
            bucket: bucket.into(),
            prefix: prefix.into(),
            interval,
        }),
    }
}
