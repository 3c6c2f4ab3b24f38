//! The parts of a Service's load balancer that do not depend on its class.

use std::collections::BTreeMap;

use super::annotations::{self as a, Annotation};
use super::clients::RANGES_FIELD;
use super::ports::Served;
use super::reader::Reader;
use super::{Service, attributes, classic, clients, external, health, network, ports};
use crate::base::ids::looks_like;
use crate::base::message::{Checked, Message, quoted};
use crate::base::settings::Settings;
use crate::base::tags::{LegacyTag, MOST_USER_TAGS, Tags};
use crate::base::{digest, tags};
use crate::cloud::elb::{Address, Scheme};
use crate::cloud::network::PROXY_PROTOCOL;
use crate::input::values;
use crate::model::balancer::{
    Backends, Class, Firewall, LoadBalancer, Placement, Reference, Source, SpecField,
};
use crate::model::convention::Convention;
use crate::model::replacement::Consent;
use crate::model::targets::Selector;

/// The annotations that set each field of the spec.
const SOURCES: [(SpecField, &[&Annotation]); 13] = [
    (SpecField::Class, &[&a::TYPE]),
    (SpecField::Scheme, &[&a::INTERNAL, &a::SCHEME]),
    (
        SpecField::Subnets,
        &[&a::SUBNETS, &a::EIP_ALLOCATIONS, &a::PRIVATE_ADDRESSES],
    ),
    (
        SpecField::Groups,
        &[&a::SECURITY_GROUPS, &a::EXTRA_SECURITY_GROUPS],
    ),
    (SpecField::Clients, &[&a::SOURCE_RANGES]),
    (
        SpecField::Protocols,
        &[&a::SSL_PORTS, &a::BACKEND_PROTOCOL, &a::SSL_CERT],
    ),
    (
        SpecField::ProxyProtocol,
        &[&a::PROXY_PROTOCOL, &a::PROXY_PER_TARGET_GROUP],
    ),
    (SpecField::AddressType, &[&a::IP_ADDRESS_TYPE]),
    (SpecField::Alpn, &[&a::ALPN_POLICY]),
    (SpecField::Attributes, &[&a::ATTRIBUTES]),
    (
        SpecField::TargetGroupAttributes,
        &[&a::TARGET_GROUP_ATTRIBUTES],
    ),
    (SpecField::SuccessCodes, &[&a::CHECK_CODES]),
    (SpecField::Certificates, &[&a::SSL_CERT]),
];

/// The same for fields that only an external Service has.
const EXTERNAL_SOURCES: [(SpecField, &[&Annotation]); 4] = [
    (
        SpecField::Ipv6,
        &[&a::IPV6_ADDRESSES, &a::SOURCE_NAT_PREFIXES, &a::SOURCE_NAT],
    ),
    (SpecField::PrivateLink, &[&a::PRIVATE_LINK]),
    (SpecField::Capacity, &[&a::CAPACITY]),
    (SpecField::TargetRules, &[&a::MANAGE_RULES]),
];

pub(super) fn parse(service: &Service, settings: &Settings) -> Checked<LoadBalancer> {
    let is_external = settings.external.enabled && service.is_external();
    let mut reader = Reader::new(service, is_external);
    check_unusable_fields(&mut reader);
    let served = ports::served(&mut reader);
    let scheme = scheme(&mut reader);
    let firewall = clients::firewall(&mut reader, settings);
    let mut upstream = Reader::new(service, is_external);
    upstream.as_upstream = true;
    let as_upstream = class(&mut upstream, settings, &served, &firewall);
    let mut desired = LoadBalancer {
        convention: Convention::Provider,
        name: None,
        scheme,
        keeps_scheme: false,
        class: class(&mut reader, settings, &served, &firewall),
        placement: placement(&mut reader, scheme),
        firewall,
        selector: selector(service),
        tags: user_tags(&mut reader, settings),
        sources: sources(&reader),
        tolerated_errors: Vec::new(),
        backends: Backends {
            as_upstream: Some(as_upstream.into()),
            ..health::backends(&reader, settings, &served)
        },

        consent: Consent {
            replace: reader.flag(&a::REPLACE).unwrap_or(false),
            keep_seconds: reader.number(&a::REPLACE_KEEP).map(Into::into),
            remove: None,
        },
        renews: false,
    };
    if is_external {
        external::complete(&mut reader, settings, &mut desired);
    } else if scheme == Scheme::InternetFacing || settings.external.enabled {
        external::refuse_lost_class(&mut reader);
    }
    reader.tolerated_errors.sort();
    reader.tolerated_errors.dedup();
    desired
        .tolerated_errors
        .clone_from(&reader.tolerated_errors);
    reader
        .findings
        .conclude(desired)
        .map_err(|errors| [reader.tolerated_errors, errors].concat())
}

/// The AWS Load Balancer Controller ignores what cloud-provider-aws refuses.
fn check_unusable_fields(reader: &mut Reader<'_>) {
    let spec = &reader.service.spec;
    let say = if reader.external {
        Message::warning
    } else {
        Message::error
    };
    let findings = &mut reader.findings.0;
    if !["", "None"].contains(&spec.session_affinity.as_str()) {
        let text = format!(
            "{} is not supported by AWS load balancers; use None",
            quoted(&spec.session_affinity)
        );
        findings.push(say("spec.sessionAffinity", text));
    }
    if !spec.load_balancer_ip.is_empty() {
        let text = format!(
            "{} cannot be assigned; remove it, and use an NLB with eip-allocations",
            quoted(&spec.load_balancer_ip)
        );
        findings.push(say("spec.loadBalancerIP", text));
    }
    if spec.ip_families == ["IPv6"] && !reader.external {
        let text = "an IPv6-only Service has no node ports on IPv4, which is how the load \
                    balancer reaches the nodes; set ipFamilyPolicy to PreferDualStack";
        reader.refuse_if_new("spec.ipFamilies", text);
    }
}

fn class<'a>(
    reader: &mut Reader<'a>,
    settings: &'a Settings,
    served: &[Served<'_>],
    firewall: &Firewall,
) -> Class {
    if reader.network {
        return Class::Network(network::parse(reader, settings, served, firewall));
    }
    clients::warn_of_named_groups(reader, firewall);
    Class::Classic(classic::parse(reader, settings, served))
}

/// Any text is a selector, so even a refused Service has one.
pub(super) fn selector(service: &Service) -> Selector {
    let labels = service.annotation(&a::TARGET_NODE_LABELS);
    Selector::Nodes(labels.map(|text| values::pairs(text)).unwrap_or_default())
}

fn sources(reader: &Reader<'_>) -> BTreeMap<SpecField, Source> {
    let mut sources = BTreeMap::from(
        SOURCES.map(|(spec_field, annotations)| (spec_field, reader.source(annotations))),
    );
    sources.insert(SpecField::HealthCheck, health::source(reader));
    // These have a source only while an annotation sets them.
    for (spec_field, annotations) in EXTERNAL_SOURCES {
        if annotations.iter().any(|annotation| reader.has(annotation)) {
            sources.insert(spec_field, reader.source(annotations));
        }
    }
    sources.extend(
        attributes::listener_source(reader).map(|source| (SpecField::ListenerAttributes, source)),
    );
    if !reader.has(&a::SOURCE_RANGES) || !reader.service.spec.load_balancer_source_ranges.is_empty()
    {
        sources
            .entry(SpecField::Clients)
            .and_modify(|source| source.field = RANGES_FIELD.into());
    }
    // Renewing a certificate is no edit to the protocols, unless nothing else sets them.
    if reader.has(&a::SSL_CERT) && (reader.has(&a::SSL_PORTS) || reader.has(&a::BACKEND_PROTOCOL)) {
        let source = reader.source(&[&a::SSL_PORTS, &a::BACKEND_PROTOCOL]);
        sources.insert(SpecField::Protocols, source);
    }
    // Of the target group attributes, only this one is an edit to the PROXY protocol.
    let by_attribute = reader
        .pairs(&a::TARGET_GROUP_ATTRIBUTES)
        .remove(PROXY_PROTOCOL);
    sources
        .entry(SpecField::ProxyProtocol)
        .and_modify(|source| source.digest = digest::Digest::of(&(&source.digest, by_attribute)));
    sources
}

fn scheme(reader: &mut Reader<'_>) -> Scheme {
    let internal = reader.text(&a::INTERNAL).map(|text| {
        let flag = values::boolean(text);
        if flag.is_none() && text != "0.0.0.0/0" {
            let value = quoted(text);
            let text = format!("{value} is taken to mean true; write true or false");
            reader.warn(&a::INTERNAL, text);
        }
        flag.unwrap_or(true)
    });
    let by_scheme = reader.text(&a::SCHEME).map(|scheme| scheme == "internal");
    match (by_scheme, internal) {
        (Some(false), Some(true)) => reader.refuse(
            &a::SCHEME,
            "internet-facing contradicts the internal annotation; keep one of them",
        ),
        (Some(true), Some(false)) => reader.warn(
            &a::INTERNAL,
            "false has no effect, because the scheme annotation says internal; remove it",
        ),
        (None, None) if reader.external => {}
        (None | Some(false), None | Some(false)) => return Scheme::InternetFacing,
        _ => {}
    }
    Scheme::Internal
}

fn placement(reader: &mut Reader<'_>, scheme: Scheme) -> Placement {
    let written = reader.service.annotation(&a::SUBNETS);
    if written.is_some_and(|text| text.trim().is_empty()) {
        reader.reject(&a::SUBNETS, "");
    }
    let subnets = reader.list_with_repeats(&a::SUBNETS, |item| {
        Some(
            if looks_like("subnet-", item) && item.bytes().skip(7).all(|b| b.is_ascii_hexdigit()) {
                Reference::Id(item.into())
            } else {
                Reference::NameTag(item.into())
            },
        )
    });
    let elastic = reader.list(&a::EIP_ALLOCATIONS, |item| {
        looks_like("eipalloc-", item).then(|| Address {
            allocation: Some(item.into()),
            ..Address::default()
        })
    });
    let private = reader.list(&a::PRIVATE_ADDRESSES, |item| {
        Some(Address {
            private: Some(item.parse().ok()?),
            ..Address::default()
        })
    });
    let (addresses, fitting, misfit) = match scheme {
        Scheme::InternetFacing => (elastic, &a::EIP_ALLOCATIONS, &a::PRIVATE_ADDRESSES),
        Scheme::Internal => (private, &a::PRIVATE_ADDRESSES, &a::EIP_ALLOCATIONS),
    };
    if reader.has(misfit) {
        let fitting = fitting.name;
        let text = format!("is not possible on an {scheme} load balancer; use {fitting}");
        reader.refuse(misfit, text);
    }
    // How many subnets a repeated name stands for is known only once the VPC has been read.
    let is_countable = subnets
        .iter()
        .all(|one| subnets.iter().filter(|&other| other == one).count() == 1);
    if !addresses.is_empty()
        && !subnets.is_empty()
        && addresses.len() != subnets.len()
        && is_countable
    {
        let (given, needed) = (addresses.len(), subnets.len());
        let text =
            format!("there are {given} distinct addresses for {needed} subnets; give one for each");
        reader.refuse(fitting, text);
    }
    Placement {
        subnets,
        addresses,
        ..Placement::default()
    }
}

fn user_tags(reader: &mut Reader<'_>, settings: &Settings) -> Tags {
    let mut tags = reader.pairs(&a::TAGS);
    // Charts often repeat the cluster's own tag, which changes nothing.
    let mut own = reader.service.owner().balancer_tags(&settings.cluster);
    if settings.cluster.legacy_tag != LegacyTag::Never {
        own.extend([settings.cluster.kops_tag()]);
    }
    tags.retain(|key, value| own.get(key) != Some(value));
    let api = format!("api.{}", settings.cluster.name);
    tags.retain(|key, value| {
        let is_the_apis = key == "Name" && *value == api;
        let taken = is_the_apis
            .then(|| "this Name tag marks the API server's load balancer; choose another".into());
        let objection = tags::objection(key, value).or(taken);
        objection
            .map(|objection| reader.refuse(&a::TAGS, objection))
            .is_none()
    });
    let count = tags.len();
    if count > MOST_USER_TAGS {
        let text =
            format!("there are {count} tags, and AWS leaves room for {MOST_USER_TAGS}; use fewer");
        reader.refuse(&a::TAGS, text);
    }
    tags
}
