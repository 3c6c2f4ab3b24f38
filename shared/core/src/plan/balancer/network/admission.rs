//! What the targets' security groups must admit, for a load balancer that is external or has the
//! shared backend group.

use std::collections::BTreeSet;

use super::target_groups::Chosen;
use crate::base::ids::GroupId;
use crate::cloud::ec2::Subnet;
use crate::cloud::elb::Scheme;
use crate::cloud::rules::Peer;
use crate::model::balancer::Backend;
use crate::model::pods::Admission;
use crate::plan::balancer::builder::PlanBuilder;

/// How the targets know traffic from the load balancer.
#[derive(Clone, Debug)]
pub(super) enum Source {
    Group(GroupId),
    /// It has no security group.
    Addresses,
    /// Someone else writes the rules.
    Unmanaged,
}

impl Source {
    /// Nothing, if the rules are laid out as cloud-provider-aws does it.
    pub fn of(
        builder: &PlanBuilder<'_>,
        groups: &[GroupId],
        backend: Option<&GroupId>,
    ) -> Option<Self> {
        let Some(external) = &builder.desired.external else {
            return backend.cloned().map(Self::Group);
        };
        let own = groups
            .first()
            .filter(|_| builder.desired.firewall.given.is_empty());
        Some(match backend.or(own) {
            _ if !builder.context.settings.node_rules => Self::Unmanaged,
            Some(group) => Self::Group(group.clone()),
            None if groups.is_empty() && external.manages_rules != Some(false) => Self::Addresses,
            None => Self::Unmanaged,
        })
    }

    pub fn admission(
        &self,
        builder: &PlanBuilder<'_>,
        backend: &Backend,
        chosen: &Chosen,
        subnets: &[&Subnet],
    ) -> Admission {
        let (traffic_from, checks_from) = match self {
            Self::Unmanaged => Default::default(),
            Self::Group(group) => {
                let group = BTreeSet::from([Peer::Group(group.clone())]);
                (group.clone(), group)
            }
            Self::Addresses => by_address(builder, backend, chosen, subnets),
        };
        Admission {
            protocol: backend.protocol,
            check_port: backend.health_check.port,
            traffic_from,
            checks_from,
        }
    }
}

/// Where traffic comes from, and where health checks do.
fn by_address(
    builder: &PlanBuilder<'_>,
    backend: &Backend,
    chosen: &Chosen,
    subnets: &[&Subnet],
) -> (BTreeSet<Peer>, BTreeSet<Peer>) {
    let (desired, is_v6) = (builder.desired, backend.kind.is_v6);
    let range = |subnet: &&Subnet| if is_v6 { subnet.ipv6_cidr } else { subnet.cidr };
    let own: BTreeSet<_> = subnets.iter().filter_map(range).map(Peer::Cidr).collect();
    if backend.hides_clients(&chosen.attributes) {
        return (own.clone(), own);
    }
    let names_clients = desired
        .external
        .as_ref()
        .is_some_and(|external| external.names_clients);
    let mut clients = if desired.scheme == Scheme::Internal && !names_clients {
        builder.context.vpc.ranges().map(Peer::Cidr).collect()
    } else {
        desired.firewall.clients.clone()
    };
    clients.retain(|client| client.is_prefix_list() || client.is_v6() == is_v6);
    (clients, own)
}
