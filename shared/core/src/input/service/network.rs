//! The network load balancer that a Service asks for.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::access_log::access_log;
use super::annotations::{
    self, ALPN_POLICY, ATTRIBUTES, BACKEND_PROTOCOL, IP_ADDRESS_TYPE, PROXY_PER_TARGET_GROUP,
    TARGET_GROUP_ATTRIBUTES,
};
use super::attributes::{attributes, attributes_by_port};
use super::ports::{self, Served};
use super::reader::Reader;
use super::{clients, health};
use crate::base::Port;
use crate::base::external::BackendGroupUse;
use crate::base::settings::Settings;
use crate::cloud::network::{
    self, Attributes, Front, MOST_LISTENERS, PRESERVE_CLIENT_IP, Protocol, TargetKind,
};
use crate::model::balancer::{Backend, Firewall, NetworkListener, NetworkSpec};

pub(super) fn parse<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    served: &[Served<'_>],
    firewall: &Firewall,
) -> NetworkSpec {
    if served.len() > MOST_LISTENERS {
        let count = served.len();
        reader.findings.error(
            "spec.ports",
            format!(
                "there are {count} ports, and AWS allows {MOST_LISTENERS} listeners; split the \
                 Service"
            ),
        );
    }
    let tls = ports::tls(reader, served);
    let backend = reader.text(&BACKEND_PROTOCOL);
    if tls.ports.is_empty() {
        reader.needless(&[&ALPN_POLICY], "some port has a certificate");
    }
    let checks = health::GroupChecks::read(reader, settings, served);
    let mut group_attributes = attributes(reader, &TARGET_GROUP_ATTRIBUTES);
    let mut by_port = attributes_by_port(reader, served);
    let proxied = proxied(reader, served, &mut group_attributes, &mut by_port);
    let kind = TargetKind {
        is_ip: reader.is_for_pods(),
        is_v6: reader.external && reader.service.has_ipv6(),
    };
    let mut dual_stack = reader.text(&IP_ADDRESS_TYPE) == Some("dualstack");
    if let Some(udp) = served.iter().find(|served| served.protocol.has_udp()) {
        for (key, impossible) in [
            (PRESERVE_CLIENT_IP, "false"),
            (network::CLOSE_UNHEALTHY, "true"),
        ] {
            if group_attributes
                .get(key)
                .is_some_and(|value| value == impossible)
            {
                let text = format!(
                    "{key}={impossible} is not possible with UDP (port {}); remove it",
                    udp.port
                );
                reader.refuse(&TARGET_GROUP_ATTRIBUTES, text);
            }
        }
        if !kind.is_v6 && std::mem::take(&mut dual_stack) {
            reader.refuse(
                &IP_ADDRESS_TYPE,
                format!(
                    "dualstack with UDP (port {}) needs IPv6 targets, which elbow lacks; use ipv4",
                    udp.port
                ),
            );
        }
    }

    let listener = |served: &Served<'_>| {
        let encrypted = tls.ports.contains(&served.port);
        let mut certificates = tls.certificates.iter().filter(|_| encrypted).cloned();
        NetworkListener {
            port: served.port,
            front: Front {
                protocol: if encrypted {
                    Protocol::Tls
                } else {
                    served.protocol
                },
                certificate: certificates.next(),
                policy: tls.policy.clone().filter(|_| encrypted),
                alpn: reader
                    .text(&ALPN_POLICY)
                    .filter(|_| encrypted)
                    .map(Into::into),
            },
            extra_certificates: certificates.collect(),
            backend: Backend {
                protocol: if encrypted && matches!(backend, Some("ssl" | "tls" | "https")) {
                    Protocol::Tls
                } else {
                    served.protocol
                },
                port: served.node_port,
                health_check: checks.of(served.protocol, proxied.contains(&served.port)),
                proxy_protocol: proxied.contains(&served.port),
                attributes: group_attributes
                    .clone()
                    .into_iter()
                    .chain(by_port.get(&served.port).cloned().unwrap_or_default())
                    .collect(),
                is_masqueraded: !kind.is_ip
                    && reader.service.spec.external_traffic_policy != "Local",
                kind,
                port_name: if kind.is_ip {
                    served.name().into()
                } else {
                    String::new()
                },
            },
        }
    };
    let listeners = served.iter().map(listener).collect();
    let (attributes, extra_attributes) = balancer_attributes(reader);
    let spec = NetworkSpec {
        listeners,
        dual_stack,
        wants_groups: false,
        attributes,
        extra_attributes,
    };
    let only_a_group_can_restrict =
        dual_stack || reader.external || !spec.nodes_tell_clients_apart(settings);
    if only_a_group_can_restrict {
        clients::warn_of_named_groups(reader, firewall);
    }
    // AWS can never add a group later.
    let wants_groups = settings.nlb_security_groups
        || settings.external.backend_group == BackendGroupUse::All
        || settings.guardrails.limit_clients()
        || !firewall.given.is_empty()
        || !firewall.extra.is_empty()
        || firewall.lists.is_some()
        || (only_a_group_can_restrict && firewall.is_restricted(dual_stack));
    NetworkSpec {
        wants_groups,
        ..spec
    }
}

fn balancer_attributes(reader: &mut Reader<'_>) -> (Attributes, Attributes) {
    let standard = network::standard_attributes(
        reader.flag(&annotations::CROSS_ZONE).unwrap_or(false),
        access_log(reader),
    );
    let extra = attributes(reader, &ATTRIBUTES);
    let twins = [
        (network::CROSS_ZONE, &annotations::CROSS_ZONE),
        (network::LOG_ENABLED, &annotations::LOG_ENABLED),
        (network::LOG_BUCKET, &annotations::LOG_BUCKET),
        (network::LOG_PREFIX, &annotations::LOG_PREFIX),
    ];
    for (key, twin) in twins {
        if reader.has(twin)
            && extra
                .get(key)
                .zip(standard.get(key))
                .is_some_and(|(here, there)| here != there)
        {
            reader.refuse(
                &ATTRIBUTES,
                format!(
                    "{key} contradicts the annotation {}; keep one of them",
                    twin.name
                ),
            );
        }
    }
    (standard, extra)
}

/// The ports that get the PROXY header. An annotation decides, and else the attribute does.
fn proxied(
    reader: &mut Reader<'_>,
    served: &[Served<'_>],
    attributes: &mut Attributes,
    by_port: &mut BTreeMap<Port, Attributes>,
) -> BTreeSet<Port> {
    let all = || {
        served
            .iter()
            .map(|served| served.port)
            .collect::<BTreeSet<_>>()
    };
    let by_attribute = attributes.remove(network::PROXY_PROTOCOL).map(|value| {
        if value == "true" {
            all()
        } else {
            BTreeSet::new()
        }
    });
    let annotation = [&annotations::PROXY_PROTOCOL, &PROXY_PER_TARGET_GROUP]
        .into_iter()
        .find(|annotation| reader.has(annotation));
    if reader.has(&annotations::PROXY_PROTOCOL) {
        reader.needless(&[&PROXY_PER_TARGET_GROUP], "proxy-protocol is removed");
    }
    let listed = annotation.and_then(|annotation| ports::pick(reader, annotation, served));
    if listed
        .as_ref()
        .zip(by_attribute.as_ref())
        .is_some_and(|(listed, by_attribute)| listed != by_attribute)
    {
        let key = network::PROXY_PROTOCOL;
        reader.refuse(
            &TARGET_GROUP_ATTRIBUTES,
            format!("{key} contradicts the PROXY protocol annotation; keep one of them"),
        );
    }
    let mut proxied = listed.or(by_attribute).unwrap_or_default();
    for (port, own) in by_port {
        match own.remove(network::PROXY_PROTOCOL).as_deref() {
            _ if annotation.is_some() => {}
            Some("true") => _ = proxied.insert(*port),
            Some(_) => _ = proxied.remove(port),
            None => {}
        }
    }
    proxied
}
