//! What is different for a Service that was written for the AWS Load Balancer Controller.

use ipnet::Ipv6Net;

use super::EXTERNAL_CLASS;
use super::annotations::{self as a, PREFIX};
use super::reader::Reader;
use crate::base::external::BackendGroupUse;
use crate::base::ids::is_plain;
use crate::base::message::listed;
use crate::base::settings::Settings;
use crate::cloud::network;
use crate::cloud::network::Protocol;
use crate::model::balancer::{
    Class, Firewall, GroupUse, LoadBalancer, Placement, SharedGroup, SpecField, V2Spec,
};
use crate::model::convention::Convention;

/// The start of the keys that forward a listener to several Services.
pub(super) const ACTIONS: &str = "service.beta.kubernetes.io/actions.";

/// The length of a source NAT prefix.
const PREFIX_BITS: u8 = 80;

/// Makes an external load balancer of one that was read by the common rules.
pub(super) fn complete(reader: &mut Reader<'_>, settings: &Settings, desired: &mut LoadBalancer) {
    desired.convention = Convention::Controller;
    desired.name = name(reader);
    desired.keeps_scheme = !reader.has(&a::SCHEME) && !reader.has(&a::INTERNAL);
    complete_firewall(reader, settings, &mut desired.firewall);
    let clients_field = desired.field(SpecField::Clients).to_owned();
    let (Class::Network(spec), firewall) = (&mut desired.class, &desired.firewall) else {
        return;
    };
    keep_only_named_attributes(reader, spec);
    refuse_unsupported_keys(reader);
    check_families(reader, spec);
    read_ipv6(reader, spec, &mut desired.placement);
    spec.exempts_private_link = reader.switch(&a::PRIVATE_LINK).map(|applies| !applies);
    spec.capacity = capacity(reader);
    warn_of_shared_listeners(reader, spec);
    spec.security_groups = group_use(reader, settings, spec, firewall);
    if !spec.dual_stack
        && let Some(range) = firewall.clients.iter().find(|client| client.is_v6())
    {
        let text = format!(
            "{range} is IPv6, and the load balancer has only IPv4; set ip-address-type to dualstack"
        );
        reader.refuse_if_new(clients_field, text);
    }
    if reader.flag(&a::MULTI_CLUSTER) == Some(true) {
        let text = "true is not supported, because elbow would deregister the other clusters' \
                    targets; leave this Service to the AWS Load Balancer Controller";
        reader.refuse(&a::MULTI_CLUSTER, text);
    }
}

fn name(reader: &mut Reader<'_>) -> Option<String> {
    let is_name = |text: &str| {
        is_plain(text, 32) && text.trim_matches('-') == text && !text.starts_with("internal-")
    };
    let name = reader.valid_text(&a::NAME, is_name)?;
    let ending = name
        .strip_prefix("api-")
        .and_then(|rest| rest.rsplit_once('-'));
    if ending.is_some_and(|(_, hash)| hash.len() == 6) {
        let text = format!(
            "{name} has the form of the API server's load balancer's name, which IAM keeps from \
             Services; choose another"
        );
        reader.refuse_if_new(a::NAME.field(), text);
    }
    Some(name.into())
}

fn complete_firewall(reader: &mut Reader<'_>, settings: &Settings, firewall: &mut Firewall) {
    let manages_rules = reader.flag(&a::MANAGE_RULES);
    let has_ranges = reader.has(&a::SOURCE_RANGES)
        || !reader.service.spec.load_balancer_source_ranges.is_empty();
    firewall.named = reader.list(&a::SECURITY_GROUPS, |item| Some(item.into()));
    firewall.implies_vpc = !has_ranges && !reader.has(&a::PREFIX_LISTS);
    firewall.omits_path_mtu = reader.text(&a::PATH_MTU) != Some("on");
    firewall.leaves_target_rules = manages_rules == Some(false);
    firewall.shared = match (firewall.named.is_empty(), settings.external.backend_group) {
        (true, BackendGroupUse::None) => SharedGroup::IfAttached,
        (true, _) => SharedGroup::IfNew,
        (false, _) if manages_rules == Some(true) => SharedGroup::Always,
        (false, _) => SharedGroup::Never,
    };
}

fn group_use(
    reader: &mut Reader<'_>,
    settings: &Settings,
    spec: &V2Spec,
    firewall: &Firewall,
) -> GroupUse {
    if reader.flag(&a::NO_GROUPS) != Some(true) {
        return GroupUse::Wanted;
    }
    let only_a_group_can_restrict =
        !spec.nodes_tell_clients_apart(settings) || firewall.leaves_target_rules;
    let needs_groups = !firewall.named.is_empty()
        || settings.guardrails.limit_clients()
        || (reader.is_for_pods() && settings.guardrails.node_ports.is_some())
        || (firewall.is_restricted(spec.dual_stack) && only_a_group_can_restrict);
    if needs_groups {
        let text = "without a security group, nothing could limit who connects as this Service or \
                    the stack asks; remove it";
        reader.refuse_if_new(a::NO_GROUPS.field(), text);
    }
    GroupUse::Forbidden
}

/// An attribute that no annotation names stays as it is.
fn keep_only_named_attributes(reader: &Reader<'_>, spec: &mut V2Spec) {
    let mut standard = std::mem::take(&mut spec.attributes);
    standard.retain(|key, _| {
        reader.has(if key == network::CROSS_ZONE {
            &a::CROSS_ZONE
        } else {
            &a::LOG_ENABLED
        })
    });
    spec.extra_attributes.extend(standard);
}

fn refuse_unsupported_keys(reader: &mut Reader<'_>) {
    for (field, (stem, _), _) in reader.dotted_keys() {
        if field.contains(ACTIONS) || stem == "quic-enabled-ports" {
            let text = "is not supported; remove it, or leave this Service to the AWS Load Balancer Controller";
            reader.findings.error(field, text);
        }
    }
}

fn capacity(reader: &mut Reader<'_>) -> Option<u32> {
    let units = |text: &str| {
        let (key, value) = text.trim_end_matches(',').split_once('=')?;
        let units: i32 = value.trim().parse().ok()?;
        u32::try_from(units)
            .ok()
            .filter(|_| key.trim().eq_ignore_ascii_case("CapacityUnits"))
    };
    units(reader.valid_text(&a::CAPACITY, |text| units(text).is_some())?)
}

fn read_ipv6(reader: &mut Reader<'_>, spec: &mut V2Spec, placement: &mut Placement) {
    let source_nat = reader.switch(&a::SOURCE_NAT);
    if !spec.dual_stack {
        let named = [&a::IPV6_ADDRESSES, &a::SOURCE_NAT_PREFIXES]
            .into_iter()
            .filter(|annotation| reader.has(annotation));
        for annotation in
            Vec::from_iter(named.chain((source_nat == Some(true)).then_some(&a::SOURCE_NAT)))
        {
            reader.refuse(
                annotation,
                "needs a dual-stack load balancer; set ip-address-type to dualstack, or remove it",
            );
        }
        return;
    }
    if source_nat == Some(false) && spec.has_udp() {
        reader.refuse(&a::SOURCE_NAT, "off is not possible, because AWS allows a dual-stack load balancer no UDP without source NAT; remove it");
    } else {
        spec.source_nat = source_nat;
    }
    if source_nat != Some(true) && !spec.has_udp() {
        reader.needless(
            &[&a::SOURCE_NAT_PREFIXES],
            "enable-prefix-for-ipv6-source-nat is on",
        );
    }

    placement.ipv6_addresses = reader.list(&a::IPV6_ADDRESSES, |item| item.parse().ok());
    let prefixes = reader.list(&a::SOURCE_NAT_PREFIXES, |item| {
        let prefix = item
            .parse()
            .ok()
            .filter(|prefix: &Ipv6Net| prefix.prefix_len() == PREFIX_BITS);
        (prefix.is_some() || item.eq_ignore_ascii_case("auto_assigned")).then_some(prefix)
    });
    placement.source_nat_prefixes = prefixes.iter().flatten().map(Ipv6Net::trunc).collect();
}

/// With `false`, the AWS Load Balancer Controller fails to build such a load balancer.
fn warn_of_shared_listeners(reader: &mut Reader<'_>, spec: &V2Spec) {
    let shared = spec
        .listeners
        .iter()
        .filter(|listener| listener.front.protocol == Protocol::TcpUdp);
    let ports = Vec::from_iter(shared.map(|listener| listener.port));
    if reader.flag(&a::TCP_UDP) == Some(false) && !ports.is_empty() {
        let text = format!(
            "false has no effect: AWS has one listener for each port, so TCP and UDP share that of port {}; remove it, or take one of the two out of the Service",
            listed(ports)
        );
        reader.warn(&a::TCP_UDP, text);
    }
}

fn check_families(reader: &mut Reader<'_>, spec: &V2Spec) {
    for (listener, backend) in spec.paths() {
        if backend.kind.is_v6 && !spec.dual_stack {
            let text = "a Service with only IPv6 has IPv6 targets, which need a dual-stack load balancer; set ip-address-type to dualstack";
            reader.findings.error("spec.ipFamilies", text);
        }
        if backend.kind.is_ip
            && backend.protocol == Protocol::Udp
            && backend.health_check.port.is_none()
        {
            let text = format!(
                "port {} has only UDP, and AWS checks it by TCP; set this to a TCP port of the pods",
                listener.port
            );
            reader.warn(&a::CHECK_PORT, text);
        }
    }
}

/// The AWS Load Balancer Controller's webhook gave every new Service its class, and so an internal
/// network load balancer. Without that, a manifest that was written for it would get a public Classic one.
pub(super) fn refuse_lost_class(reader: &mut Reader<'_>) {
    let service = reader.service;
    if reader.has(&a::TYPE) || service.spec.load_balancer_class.is_some() {
        return;
    }
    for (key, text) in &service.metadata.annotations {
        if is_only_for_the_controller(key) && !text.trim().is_empty() {
            let text = format!(
                "is written for the AWS Load Balancer Controller, but this Service has no class, and \
                 would get a Classic load balancer; set spec.loadBalancerClass to {EXTERNAL_CLASS}, \
                 or the type annotation to nlb or clb"
            );
            let field = a::field(&format!("{key:.320}"));
            // Its warning says to remove the key, which would give that very load balancer.
            let findings = &mut reader.findings.0;
            findings.retain(|said| said.is_error() || said.field != field);
            reader.refuse_if_new(field, text);
        }
    }
}

/// Whether a key is one of that controller's, and means nothing to a Classic load balancer. An
/// Elastic IP is the exception, because it shows that the Service was public there too.
fn is_only_for_the_controller(key: &str) -> bool {
    let name = key.strip_prefix(PREFIX).unwrap_or_default();
    let stem = name.split('.').next().unwrap_or_default();
    let is_for_network = |known: &a::Annotation| {
        known.stem() == stem && known.classic.is_none() && *known != a::EIP_ALLOCATIONS
    };
    a::UNSUPPORTED.contains(&stem) || a::ALL.iter().any(is_for_network)
}
