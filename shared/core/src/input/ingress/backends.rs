//! The target group for one port of a Service, and the login before it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::annotations::{self as key, Treatment};
use super::json;
use super::reader::Reader;
use crate::base::Port;
use crate::base::message::{Findings, quoted};
use crate::cloud::http::Login;
use crate::cloud::network::{HealthCheck, Probe, Protocol, TargetKind};
use crate::input::service::{Service, ServicePort, TargetPort};
use crate::input::values;
use crate::model::application::{Backend, BackendKey, Version};
use crate::model::targets::Selector;

pub(super) const EXTERNAL_NAME: &str = "ExternalName";

/// `reader` has the Service's annotations too. An error is about the Ingress's reference to it.
pub(super) fn read(
    key: BackendKey,
    service: &Service,
    reader: &Reader,
    findings: &mut Findings,
) -> Result<Backend, String> {
    let (name, is_ip) = (&key.service, reader.text(&key::TARGET_TYPE) == Some("ip"));
    if service.spec.kind == EXTERNAL_NAME {
        return Err(format!(
            "the Service {name} is an ExternalName, which has neither pods nor a node port; name another, or use a redirect"
        ));
    }
    let port = find_port(service, &key.port).ok_or(format!(
        "the Service {name} has no TCP port {}; add it, or correct this",
        quoted(&key.port)
    ))?;
    if !is_ip && port.node_port == 0 {
        return Err(format!(
            "port {} of the Service {name} has no node port; set target-type to ip, or make the Service a NodePort",
            key.port
        ));
    }
    let protocol = reader
        .text(&key::PROTOCOL)
        .map_or(Protocol::Http, Protocol::parse);
    let version = match reader.text(&key::VERSION) {
        Some("GRPC") => Version::Grpc,
        Some("HTTP2") => Version::Http2,
        _ => Version::Http1,
    };

    Ok(Backend {
        service_uid: service.metadata.uid.clone(),
        port_name: port.name.clone(),
        kind: TargetKind {
            is_ip,
            is_v6: is_ip
                && service
                    .spec
                    .ip_families
                    .iter()
                    .any(|family| family == "IPv6"),
        },
        protocol,
        version,
        port: on_targets(port, is_ip),
        health_check: health_check(service, (is_ip, protocol, version), reader, findings),
        selector: Selector::Nodes(reader.pairs(&key::NODE_LABELS)),
        attributes: reader.pairs(&key::GROUP_ATTRIBUTES),
        tags: reader.pairs(&key::TAGS),
        key,
    })
}

fn find_port<'a>(service: &'a Service, written: &str) -> Option<&'a ServicePort> {
    let mut tcp = service
        .spec
        .ports
        .iter()
        .filter(|port| ["", "TCP"].contains(&port.protocol.as_str()));
    tcp.find(|port| port.name == written || values::port(written) == Some(port.port))
}

/// Nothing, if the pods know it only by a name.
fn on_targets(port: &ServicePort, is_ip: bool) -> Option<Port> {
    match &port.target_port {
        _ if !is_ip => Some(port.node_port).filter(|&port| port > 0),
        Some(TargetPort::Number(number)) => Some(*number),
        Some(TargetPort::Name(_)) => None,
        None => Some(port.port),
    }
}

fn health_check(
    service: &Service,
    (is_ip, protocol, version): (bool, Protocol, Version),
    reader: &Reader,
    findings: &mut Findings,
) -> HealthCheck {
    let (usual_path, usual_codes, codes) = match version {
        Version::Grpc => ("/AWS.ALB/healthcheck", "12", 0..=99),
        Version::Http1 | Version::Http2 => ("/", "200", 200..=499),
    };
    let path = reader.parsed(&key::CHECK_PATH, findings, |path| {
        (path.starts_with('/') && path.len() <= 1024).then(|| path.to_owned())
    });
    let path = path.unwrap_or(usual_path.into());
    let port = reader.parsed(&key::CHECK_PORT, findings, |text| match text {
        "traffic-port" => Some(None),
        _ => values::port(text)
            .or_else(|| on_targets(find_port(service, text)?, is_ip))
            .map(Some),
    });
    let success_codes = reader.parsed(&key::SUCCESS_CODES, findings, |text| {
        let text = text.replace(' ', "");
        text.split([',', '-'])
            .all(|code| code.parse().is_ok_and(|code: u16| codes.contains(&code)))
            .then_some(text)
    });

    let (interval, timeout) = (
        reader.number(&key::CHECK_INTERVAL).unwrap_or(15),
        reader.number(&key::CHECK_TIMEOUT).unwrap_or(5),
    );
    if timeout >= interval {
        let text = format!(
            "a timeout of {timeout} s does not fit in an interval of {interval} s; lower this, or raise healthcheck-interval-seconds"
        );
        findings.error(reader.field(&key::CHECK_TIMEOUT), text);
    }
    HealthCheck {
        probe: match reader
            .text(&key::CHECK_PROTOCOL)
            .map_or(protocol, Protocol::parse)
        {
            Protocol::Https => Probe::Https(path),
            _ => Probe::Http(path),
        },
        port: port.flatten(),
        interval: Some(interval),
        timeout: Some(timeout),
        healthy: reader.number(&key::HEALTHY).unwrap_or(2),
        unhealthy: reader.number(&key::UNHEALTHY).unwrap_or(2),
        success_codes: success_codes.or(Some(usual_codes.into())),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cognito {
    #[serde(rename = "userpoolarn")]
    pool: String,
    #[serde(rename = "userpoolclientid")]
    client: String,
    #[serde(rename = "userpooldomain")]
    domain: String,
    #[serde(rename = "authenticationrequestextraparams", default)]
    extra_parameters: BTreeMap<String, String>,
}

pub(super) fn login(reader: &Reader, findings: &mut Findings) -> Option<Login> {
    let pool = match (
        reader.text(&key::AUTH_TYPE),
        reader.text(&key::COGNITO),
        key::OIDC.treatment,
    ) {
        (Some("cognito"), Some(text), _) => {
            json::parse::<Cognito>(text).map_err(|text| (&key::COGNITO, text))
        }
        (Some("cognito"), None, _) => Err((
            &key::COGNITO,
            "is missing, though auth-type is cognito; name the user pool here".into(),
        )),
        (Some("oidc"), _, Treatment::Refused(reason)) => Err((&key::AUTH_TYPE, reason.into())),
        (None, Some(_), _) => Err((
            &key::AUTH_TYPE,
            "is missing, so the user pool would protect nothing; set it to cognito, or to none"
                .into(),
        )),
        _ => return None,
    };
    let pool = pool
        .map_err(|(annotation, text)| findings.error(reader.field(annotation), text))
        .ok()?;

    let text = |annotation, usual: &str| reader.text(annotation).unwrap_or(usual).to_owned();
    Some(Login {
        pool: pool.pool,
        client: pool.client,
        domain: pool.domain,
        extra_parameters: pool.extra_parameters,
        if_unauthenticated: text(&key::IF_UNAUTHENTICATED, "authenticate"),
        scope: text(&key::AUTH_SCOPE, "openid"),
        cookie: text(&key::AUTH_COOKIE, "AWSELBAuthSessionCookie"),
        session_seconds: reader.number(&key::AUTH_TIMEOUT).unwrap_or(604_800),
    })
}
