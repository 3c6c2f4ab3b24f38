//! The parts of a Service's load balancer that do not depend on its class.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::annotations::{self as a, Annotation};
use super::reader::Reader;
use super::{Service, classic, network, ports};
use crate::base::ids::looks_like;
use crate::base::message::{Checked, quoted};
use crate::base::settings::Settings;
use crate::base::tags::{self, MOST_USER_TAGS, Tags};
use crate::base::{digest, limits};
use crate::cloud::elb::{Address, Scheme};
use crate::cloud::network::PROXY_PROTOCOL;
use crate::cloud::rules::Peer;
use crate::input::values;
use crate::model::balancer::{Class, Firewall, LoadBalancer, Placement, Reference, Source, SpecField};
use crate::model::targets::Selector;

const RANGES_FIELD: &str = "spec.loadBalancerSourceRanges";

/// The annotations that set each field of the spec.
const SOURCES: [(SpecField, &[&Annotation]); 12] = [
    (SpecField::Class, &[&a::TYPE]),
    (SpecField::Scheme, &[&a::INTERNAL, &a::SCHEME]),
    (SpecField::Subnets, &[&a::SUBNETS, &a::EIP_ALLOCATIONS, &a::PRIVATE_ADDRESSES]),
    (SpecField::Groups, &[&a::SECURITY_GROUPS, &a::EXTRA_SECURITY_GROUPS]),
    (SpecField::Clients, &[&a::SOURCE_RANGES]),
    (SpecField::Protocols, &[&a::SSL_PORTS, &a::BACKEND_PROTOCOL, &a::SSL_CERT]),
    (SpecField::ProxyProtocol, &[&a::PROXY_PROTOCOL, &a::PROXY_PER_TARGET_GROUP]),
    (SpecField::AddressType, &[&a::IP_ADDRESS_TYPE]),
    (SpecField::Alpn, &[&a::ALPN_POLICY]),
    (SpecField::Attributes, &[&a::ATTRIBUTES]),
    (SpecField::TargetGroupAttributes, &[&a::TARGET_GROUP_ATTRIBUTES]),
    (SpecField::SuccessCodes, &[&a::CHECK_CODES]),
];

pub(super) fn parse(service: &Service, settings: &Settings) -> Checked<LoadBalancer> {
    let mut reader = Reader::new(service);
    let spec = &service.spec;
    if !["", "None"].contains(&spec.session_affinity.as_str()) {
        let text =
            format!("{} is not supported by AWS load balancers; use None", quoted(&spec.session_affinity));
        reader.findings.error("spec.sessionAffinity", text);
    }
    if !spec.load_balancer_ip.is_empty() {
        let text = format!(
            "{} cannot be assigned; remove it, and use an NLB with eip-allocations",
            quoted(&spec.load_balancer_ip)
        );
        reader.findings.error("spec.loadBalancerIP", text);
    }
    let served = ports::served(&mut reader);
    let scheme = scheme(&mut reader);
    let firewall = firewall(&mut reader, settings);
    let class = if reader.network {
        Class::Network(network::parse(&mut reader, settings, &served, &firewall))
    } else {
        Class::Classic(classic::parse(&mut reader, settings, &served))
    };
    let desired = LoadBalancer {
        scheme,
        class,
        placement: placement(&mut reader, scheme),
        firewall,
        selector: selector(service),
        tags: user_tags(&mut reader, settings),
        sources: sources(&reader),
    };
    reader.findings.conclude(desired)
}

/// Any text is a selector, so even a refused Service has one.
pub(super) fn selector(service: &Service) -> Selector {
    let labels = service.metadata.annotations.get(&a::TARGET_NODE_LABELS.key());
    Selector::Nodes(labels.map(|text| values::pairs(text)).unwrap_or_default())
}

fn sources(reader: &Reader<'_>) -> BTreeMap<SpecField, Source> {
    let mut sources =
        BTreeMap::from(SOURCES.map(|(spec_field, annotations)| (spec_field, reader.source(annotations))));
    if !reader.has(&a::SOURCE_RANGES) || !reader.service.spec.load_balancer_source_ranges.is_empty() {
        sources.entry(SpecField::Clients).and_modify(|source| source.field = RANGES_FIELD.into());
    }
    // Renewing a certificate is no edit to the protocols, unless nothing else sets them.
    if reader.has(&a::SSL_CERT) && (reader.has(&a::SSL_PORTS) || reader.has(&a::BACKEND_PROTOCOL)) {
        sources.insert(SpecField::Protocols, reader.source(&[&a::SSL_PORTS, &a::BACKEND_PROTOCOL]));
    }
    // Of the target group attributes, only this one is an edit to the PROXY protocol.
    let by_attribute = reader.pairs(&a::TARGET_GROUP_ATTRIBUTES).remove(PROXY_PROTOCOL);
    sources
        .entry(SpecField::ProxyProtocol)
        .and_modify(|source| source.digest = digest::Digest::of(&(&source.digest, by_attribute)));
    sources
}

fn scheme(reader: &mut Reader<'_>) -> Scheme {
    let internal = reader.text(&a::INTERNAL).map(|text| {
        let flag = values::boolean(text);
        if flag.is_none() && text != "0.0.0.0/0" {
            reader.warn(&a::INTERNAL, format!("{} is taken to mean true; write true or false", quoted(text)));
        }
        flag.unwrap_or(true)
    });
    match (reader.text(&a::SCHEME).map(|scheme| scheme == "internal"), internal) {
        (Some(false), Some(true)) => {
            reader.refuse(&a::SCHEME, "internet-facing contradicts the internal annotation; keep one of them")
        }
        (Some(true), Some(false)) => reader.warn(
            &a::INTERNAL,
            "false has no effect, because the scheme annotation says internal; remove it",
        ),
        (None | Some(false), None | Some(false)) => return Scheme::InternetFacing,
        _ => {}
    }
    Scheme::Internal
}

fn placement(reader: &mut Reader<'_>, scheme: Scheme) -> Placement {
    if reader.service.metadata.annotations.get(&a::SUBNETS.key()).is_some_and(|text| text.trim().is_empty()) {
        reader.reject(&a::SUBNETS, "");
    }
    let subnets = reader.list(&a::SUBNETS, |item| {
        Some(if looks_like("subnet-", item) && item.bytes().skip(7).all(|b| b.is_ascii_hexdigit()) {
            Reference::Id(item.into())
        } else {
            Reference::NameTag(item.into())
        })
    });
    let elastic = reader.list(&a::EIP_ALLOCATIONS, |item| {
        looks_like("eipalloc-", item).then(|| Address { allocation: Some(item.into()), private: None })
    });
    let private = reader.list(&a::PRIVATE_ADDRESSES, |item| {
        Some(Address { allocation: None, private: Some(item.parse().ok()?) })
    });
    let (addresses, fitting, misfit) = match scheme {
        Scheme::InternetFacing => (elastic, &a::EIP_ALLOCATIONS, &a::PRIVATE_ADDRESSES),
        Scheme::Internal => (private, &a::PRIVATE_ADDRESSES, &a::EIP_ALLOCATIONS),
    };
    if reader.has(misfit) {
        reader.refuse(misfit, format!("is not possible on an {scheme} load balancer; use {}", fitting.name));
    }
    if !addresses.is_empty() && !subnets.is_empty() && addresses.len() != subnets.len() {
        reader.refuse(
            fitting,
            format!(
                "there are {} distinct addresses for {} subnets; give one for each",
                addresses.len(),
                subnets.len()
            ),
        );
    }
    Placement { subnets, addresses }
}

fn firewall(reader: &mut Reader<'_>, settings: &Settings) -> Firewall {
    let range = |text: &str| text.trim().parse::<IpNet>().ok().map(|net| Peer::Cidr(net.trunc()));
    let listed = &reader.service.spec.load_balancer_source_ranges;
    let mut clients = BTreeSet::new();
    for (index, text) in listed.iter().enumerate() {
        match range(text) {
            Some(client) => clients.extend([client]),
            None => reader.findings.error(
                format!("{RANGES_FIELD}[{index}]"),
                format!("{} is not a CIDR; write it like 192.0.2.0/24", quoted(text)),
            ),
        }
    }
    if listed.is_empty() {
        clients.extend(reader.list(&a::SOURCE_RANGES, range));
    } else {
        reader.needless(&[&a::SOURCE_RANGES], "spec.loadBalancerSourceRanges is empty");
    }
    if clients.len() > limits::SOURCE_RANGES {
        reader.refuse(
            &a::SOURCE_RANGES,
            format!(
                "there are {} ranges, and elbow takes at most {}; merge some",
                clients.len(),
                limits::SOURCE_RANGES
            ),
        );
    }
    if clients.is_empty() {
        clients.insert(Peer::anywhere_v4());
        clients.extend((reader.text(&a::IP_ADDRESS_TYPE) == Some("dualstack")).then(Peer::anywhere_v6));
    }

    let group = |item: &str| looks_like("sg-", item).then(|| item.into());
    let (mut given, extra) =
        (reader.list(&a::SECURITY_GROUPS, group), reader.list(&a::EXTRA_SECURITY_GROUPS, group));
    if given.is_empty() && !reader.network {
        given.extend(settings.elb_security_group.clone());
    }
    let firewall = Firewall { clients, given, extra, control_plane: None };
    if let Some(group) = firewall.given.first().filter(|_| firewall.is_restricted(false) && !reader.network) {
        reader.findings.warn(RANGES_FIELD, format!("source ranges have no effect, because the rules of {group} decide who connects; put them there"));
    }
    firewall
}

fn user_tags(reader: &mut Reader<'_>, settings: &Settings) -> Tags {
    let mut tags = reader.pairs(&a::TAGS);
    // Charts often repeat the cluster's own tag, which changes nothing.
    let own = reader.service.owner().balancer_tags(&settings.cluster);
    tags.retain(|key, value| own.get(key) != Some(value));
    for objection in tags.iter().filter_map(|(key, value)| tags::objection(key, value)) {
        reader.refuse(&a::TAGS, objection);
    }
    if tags.get("Name").is_some_and(|name| *name == format!("api.{}", settings.cluster.name)) {
        reader.refuse(&a::TAGS, "this Name tag marks the API server's load balancer; choose another");
    }
    if tags.len() > MOST_USER_TAGS {
        reader.refuse(
            &a::TAGS,
            format!("there are {} tags, and AWS leaves room for {MOST_USER_TAGS}; use fewer", tags.len()),
        );
    }
    tags
}
