//! The network load balancer that a Service asks for.

use std::collections::{BTreeMap, BTreeSet};

use super::access_log::access_log;
use super::annotations::{
    ALPN_POLICY, ATTRIBUTES, BACKEND_PROTOCOL, IP_ADDRESS_TYPE, PROXY_PER_TARGET_GROUP,
    TARGET_GROUP_ATTRIBUTES,
};
use super::attributes::{add_to_listeners, attributes, attributes_by_port, idle_seconds};
use super::ports::{Served, Tls};
use super::reader::Reader;
use super::{annotations, clients, health, ports};
use crate::base::Port;
use crate::base::external::BackendGroupUse;
use crate::base::settings::Settings;
use crate::cloud::network;
use crate::cloud::network::{
    Attributes, Front, MOST_LISTENERS, PRESERVE_CLIENT_IP, Protocol, TargetKind,
};
use crate::model::balancer::{Backend, Firewall, GroupKey, GroupUse, V2Listener, V2Spec};

pub(super) fn parse<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    served: &[Served<'_>],
    firewall: &Firewall,
) -> V2Spec {
    if served.len() > MOST_LISTENERS {
        let count = served.len();
        let text = format!(
            "there are {count} ports, and AWS allows {MOST_LISTENERS} listeners; split the \
             Service"
        );
        reader.findings.error("spec.ports", text);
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
    let mut dual_stack = reader.text(&IP_ADDRESS_TYPE) == Some("dualstack");
    let udp = served.iter().find(|served| served.protocol.has_udp());
    let [for_tcp, for_udp] =
        [false, true].map(|has_udp| target_kind(reader, settings, dual_stack, has_udp));
    if let Some(udp) = udp {
        let mixes_families = dual_stack && !for_udp.0.is_v6;
        dual_stack &= check_udp(reader, udp.port, &group_attributes, mixes_families);
    }
    let group = |served: &Served<'_>| {
        let speaks_tls =
            tls.ports.contains(&served.port) && matches!(backend, Some("ssl" | "tls" | "https"));
        let (kind, takes_either_family) = if served.protocol.has_udp() {
            for_udp
        } else {
            for_tcp
        };
        let mut attributes = group_attributes.clone();
        attributes.extend(by_port.get(&served.port).cloned().unwrap_or_default());
        Backend {
            key: GroupKey(served.port),
            kind,
            protocol: if speaks_tls {
                Protocol::Tls
            } else {
                served.protocol
            },
            port: served.node_port,
            health_check: checks.of(served.protocol, proxied.contains(&served.port)),
            proxy_protocol: proxied.contains(&served.port),
            attributes,
            port_name: reader.external.then(|| served.name().into()),
            is_masqueraded: !kind.is_ip && reader.service.spec.external_traffic_policy != "Local",
            takes_either_family,
        }
    };
    let groups = served.iter().map(group).collect();
    let mut listeners = Vec::from_iter(served.iter().map(|served| listener(reader, served, &tls)));
    add_to_listeners(reader, &mut listeners);
    let (attributes, extra_attributes) = balancer_attributes(reader);
    let mut spec = V2Spec {
        idle_seconds: idle_seconds(reader, &listeners),
        groups,
        listeners,
        dual_stack,
        attributes,
        extra_attributes,
        ..V2Spec::default()
    };
    spec.security_groups = GroupUse::wanted_if(wants_groups(reader, settings, &spec, firewall));
    spec
}

/// What a target group holds, and whether the other address family would do as well.
///
/// A Service that has both is reached over IPv4 wherever IPv6 may not work: AWS takes an instance only
/// if it has a primary IPv6 address, and a pod only if its IPv6 address is the VPC's.
fn target_kind(
    reader: &Reader<'_>,
    settings: &Settings,
    dual_stack: bool,
    has_udp: bool,
) -> (TargetKind, bool) {
    let (is_ip, service) = (reader.is_for_pods(), reader.service);
    let has_ipv6 = reader.external && service.has_family("IPv6");
    let has_choice = has_ipv6 && service.has_family("IPv4");
    let routes_ipv6 = settings
        .pod_cidrs
        .iter()
        .any(|range| range.addr().is_ipv6());
    let prefers_ipv6 = dual_stack && (has_udp || (is_ip && !routes_ipv6));
    let is_v6 = has_ipv6 && (!has_choice || prefers_ipv6);
    (
        TargetKind { is_ip, is_v6 },
        has_choice && dual_stack && !has_udp,
    )
}

fn listener(reader: &Reader<'_>, served: &Served<'_>, tls: &Tls) -> V2Listener {
    let mut front = Front {
        protocol: served.protocol,
        ..Front::default()
    };
    let mut extra_certificates = BTreeSet::new();
    if tls.ports.contains(&served.port) {
        let mut certificates = tls.certificates.iter().cloned();
        front = Front {
            protocol: Protocol::Tls,
            certificate: certificates.next(),
            policy: tls.policy.clone(),
            alpn: reader.text(&ALPN_POLICY).map(Into::into),
        };
        extra_certificates.extend(certificates);
    }
    V2Listener {
        port: served.port,
        front,
        extra_certificates,
        default: GroupKey(served.port),
        attributes: Attributes::new(),
    }
}

/// Refuses what AWS cannot do with UDP. Says whether the address type is possible.
fn check_udp(
    reader: &mut Reader<'_>,
    port: Port,
    attributes: &Attributes,
    mixes_families: bool,
) -> bool {
    for (key, impossible) in [
        (PRESERVE_CLIENT_IP, "false"),
        (network::CLOSE_UNHEALTHY, "true"),
    ] {
        if attributes.get(key).is_some_and(|value| value == impossible) {
            let text =
                format!("{key}={impossible} is not possible with UDP (port {port}); remove it");
            reader.refuse(&TARGET_GROUP_ATTRIBUTES, text);
        }
    }
    if mixes_families {
        let text = format!(
            "dualstack with UDP (port {port}) needs IPv6 targets, and only an external Service with IPv6 in ipFamilies has those; use ipv4"
        );
        reader.refuse(&IP_ADDRESS_TYPE, text);
    }
    !mixes_families
}

/// AWS can never add a security group later, so any reason for one counts.
fn wants_groups(
    reader: &mut Reader<'_>,
    settings: &Settings,
    spec: &V2Spec,
    firewall: &Firewall,
) -> bool {
    let dual_stack = spec.dual_stack;
    let only_a_group_can_restrict =
        dual_stack || reader.external || !spec.nodes_tell_clients_apart(settings);
    if only_a_group_can_restrict {
        clients::warn_of_named_groups(reader, firewall);
    }
    settings.nlb_security_groups
        || settings.external.backend_group == BackendGroupUse::All
        || settings.guardrails.limit_clients()
        || !firewall.given.is_empty()
        || !firewall.extra.is_empty()
        || firewall.lists.is_some()
        || (only_a_group_can_restrict && firewall.is_restricted(dual_stack))
}

fn balancer_attributes(reader: &mut Reader<'_>) -> (Attributes, Attributes) {
    let cross_zone = reader.flag(&annotations::CROSS_ZONE).unwrap_or(false);
    let standard = network::standard_attributes(cross_zone, access_log(reader));
    let extra = attributes(reader, &ATTRIBUTES);
    let twins = [
        (network::CROSS_ZONE, &annotations::CROSS_ZONE),
        (network::LOG_ENABLED, &annotations::LOG_ENABLED),
        (network::LOG_BUCKET, &annotations::LOG_BUCKET),
        (network::LOG_PREFIX, &annotations::LOG_PREFIX),
    ];
    for (key, twin) in twins {
        if reader.has(twin)
            && let (Some(here), Some(there)) = (extra.get(key), standard.get(key))
            && here != there
        {
            reader.overridden(&ATTRIBUTES, key, &format!("the annotation {}", twin.name));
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
    let by_attribute = attributes.remove(network::PROXY_PROTOCOL).map(|value| {
        let all = served.iter().map(|served| served.port);
        all.filter(|_| value == "true").collect::<BTreeSet<_>>()
    });
    let annotation = [&annotations::PROXY_PROTOCOL, &PROXY_PER_TARGET_GROUP]
        .into_iter()
        .find(|annotation| reader.has(annotation));
    if reader.has(&annotations::PROXY_PROTOCOL) {
        reader.needless(&[&PROXY_PER_TARGET_GROUP], "proxy-protocol is removed");
    }
    let listed = annotation.and_then(|annotation| ports::pick(reader, annotation, served));
    if let (Some(listed), Some(by_attribute)) = (&listed, &by_attribute)
        && listed != by_attribute
    {
        let key = network::PROXY_PROTOCOL;
        reader.overridden(
            &TARGET_GROUP_ATTRIBUTES,
            key,
            "the PROXY protocol annotation",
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
