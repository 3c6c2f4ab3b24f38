//! Who can really connect to each listener: by the rules that AWS has, whoever wrote them.

use std::collections::{BTreeMap, BTreeSet};

use super::Context;
use crate::base::Port;
use crate::base::ids::GroupId;
use crate::cloud::network::{self, ObservedListener, PRESERVE_CLIENT_IP};
use crate::cloud::observed::Found;
use crate::cloud::rules::{Peer, Traffic};
use crate::cloud::target::Target;

pub(super) fn by_listener(
    context: Context<'_>,
    found: Found<'_>,
) -> BTreeMap<Port, BTreeSet<Peer>> {
    match found {
        Found::Classic(found) => {
            let clients = |&port| (port, sources(context, &found.groups, [Traffic::Tcp(port)]));
            found.listeners.keys().map(clients).collect()
        }
        Found::V2(found) => {
            let clients = |listener: &ObservedListener| match found.groups.as_slice() {
                [] => by_the_nodes(context, listener),
                groups => sources(
                    context,
                    groups,
                    listener.front.protocol.traffic(listener.port),
                ),
            };
            found
                .listeners
                .iter()
                .map(|listener| (listener.port, clients(listener)))
                .collect()
        }
    }
}

/// The peers from which these groups admit any of this traffic.
fn sources<'a>(
    context: Context<'_>,
    groups: impl IntoIterator<Item = &'a GroupId>,
    traffic: impl IntoIterator<Item = Traffic>,
) -> BTreeSet<Peer> {
    let traffic = Vec::from_iter(traffic);
    let rules = groups.into_iter().flat_map(|id| context.ingress_of(id));
    let admitting = rules.filter(|rule| traffic.iter().any(|traffic| rule.admits(traffic)));
    admitting.map(|rule| rule.peer.clone()).collect()
}

/// A load balancer without a security group passes everyone on. The nodes can then turn a client away
/// only if they see its address.
fn by_the_nodes(context: Context<'_>, listener: &ObservedListener) -> BTreeSet<Peer> {
    let mut groups = context.observed.target_groups.iter();
    let Some(group) = groups.find(|group| listener.target_group.as_ref() == Some(&group.arn))
    else {
        return BTreeSet::new();
    };
    if !network::is_on(&group.attributes, PRESERVE_CLIENT_IP) {
        return [Peer::anywhere_v4()].into();
    }

    let port_of = |target: &Target| match target {
        Target::Instance(_) => group.port,
        Target::NodePort(_, port) | Target::Ip { port, .. } => *port,
    };
    let ports = BTreeSet::from_iter(group.health.keys().map(port_of));
    let traffic = ports
        .into_iter()
        .flat_map(|port| group.protocol.traffic(port));

    let hosts = context.nodes.instances.values();
    let hosts = hosts.filter(|host| group.kind.is_ip || group.members.contains(&host.id));
    let node_groups = BTreeSet::from_iter(hosts.flat_map(|host| &host.groups));

    let mut clients = sources(context, node_groups, traffic);
    clients.retain(|peer| !matches!(peer, Peer::Group(_)));
    clients
}
