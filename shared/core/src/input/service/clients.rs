//! Who may connect to a Service's load balancer.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::annotations::{
    EXTRA_SECURITY_GROUPS, IP_ADDRESS_TYPE, PREFIX_LISTS, SECURITY_GROUPS, SOURCE_RANGES,
};
use super::reader::Reader;
use crate::base::external::BackendGroupUse;
use crate::base::ids::looks_like;
use crate::base::limits;
use crate::base::message::quoted;
use crate::base::settings::Settings;
use crate::cloud::rules::Peer;
use crate::model::balancer::{Firewall, PrefixLists, SharedGroup};

pub(super) const RANGES_FIELD: &str = "spec.loadBalancerSourceRanges";

fn ranges(reader: &mut Reader<'_>) -> BTreeSet<Peer> {
    let range = |text: &str| {
        let net: IpNet = text.trim().parse().ok()?;
        Some(Peer::Cidr(net.trunc()))
    };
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
        clients.extend(reader.list(&SOURCE_RANGES, range));
    } else {
        reader.needless(&[&SOURCE_RANGES], "spec.loadBalancerSourceRanges is empty");
    }
    if clients.len() > limits::SOURCE_RANGES {
        let (count, most) = (clients.len(), limits::SOURCE_RANGES);
        let text = format!("there are {count} ranges, and elbow takes at most {most}; merge some");
        reader.refuse(&SOURCE_RANGES, text);
    }
    clients
}

fn prefix_lists(reader: &mut Reader<'_>) -> BTreeSet<Peer> {
    let list = |item: &str| looks_like("pl-", item).then(|| Peer::PrefixList(item.into()));
    reader.list(&PREFIX_LISTS, list).into_iter().collect()
}

pub(super) fn firewall(reader: &mut Reader<'_>, settings: &Settings) -> Firewall {
    let (ranges, lists) = (ranges(reader), prefix_lists(reader));
    let or_everyone = |mut clients: BTreeSet<Peer>| {
        if clients.is_empty() {
            clients.insert(Peer::anywhere_v4());
            let dual_stack = reader.text(&IP_ADDRESS_TYPE) == Some("dualstack");
            clients.extend(dual_stack.then(Peer::anywhere_v6));
        }
        clients
    };
    let clients = or_everyone(&ranges | &lists);
    let lists = (!lists.is_empty()).then(|| PrefixLists {
        source: reader.source(&[&PREFIX_LISTS]),
        clients_without: or_everyone(ranges),
    });

    let group = |item: &str| looks_like("sg-", item).then(|| item.into());
    let extra = reader.list(&EXTRA_SECURITY_GROUPS, group);
    // An external Service may name its groups by a tag, so the planner fills those in.
    let mut given = if reader.external {
        Vec::new()
    } else {
        reader.list(&SECURITY_GROUPS, group)
    };
    if given.is_empty() && !reader.network {
        given.extend(settings.elb_security_group.clone());
    }
    let shared = match (given.is_empty(), settings.external.backend_group) {
        (false, _) => SharedGroup::Never,
        (true, BackendGroupUse::All) => SharedGroup::IfNew,
        (true, _) => SharedGroup::IfAttached,
    };
    Firewall {
        clients,
        given,
        extra,
        shared,
        lists,
        ..Firewall::default()
    }
}

/// Call this if nothing but the load balancer's security groups could enforce its source ranges.
pub(super) fn warn_of_named_groups(reader: &mut Reader<'_>, firewall: &Firewall) {
    if let Some(group) = firewall.given.first()
        && firewall.is_restricted(false)
    {
        let text = format!(
            "source ranges have no effect, because the rules of {group} decide who connects; put \
             them there"
        );
        reader.findings.warn(RANGES_FIELD, text);
    }
}

/// The clients that a Service names, if it names any and they can all be read.
pub(super) fn named(reader: &mut Reader<'_>) -> Option<BTreeSet<Peer>> {
    let clients = &ranges(reader) | &prefix_lists(reader);
    let is_about_them = |field: &str| {
        field.starts_with(RANGES_FIELD)
            || field == SOURCE_RANGES.field()
            || field == PREFIX_LISTS.field()
    };
    let mut problems = reader.findings.0.iter().chain(&reader.tolerated_errors);
    let are_readable = !problems.any(|problem| problem.is_error() && is_about_them(&problem.field));
    Some(clients).filter(|clients| are_readable && !clients.is_empty())
}
