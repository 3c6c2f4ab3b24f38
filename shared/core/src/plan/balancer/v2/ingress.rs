//! What the targets' security groups must admit.

use std::collections::{BTreeMap, BTreeSet};

use super::balancer::Balancer;
use super::own_rules;
use super::target_groups::Planned;
use crate::base::ids::GroupId;
use crate::cloud::ec2::Subnet;
use crate::cloud::elb::Scheme;
use crate::cloud::network::Observed;
use crate::cloud::observed::Found;
use crate::cloud::rules::Peer;
use crate::model::balancer::SpecField;
use crate::model::pods::{Admission, PodGroup};
use crate::plan::balancer::adoption::WHOLE;
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::balancer::restrictions::keeps_ranges;
use crate::plan::balancer::security_groups;
use crate::plan::node_rules::Needs;

/// How the targets know traffic from the load balancer.
pub(super) enum Admitting {
    /// By rules of its own, one for each port. Those name its security group, unless it has none or
    /// `keeps_ranges`.
    OwnRules { keeps_ranges: bool },
    /// By this group, in a rule that all load balancers in it share.
    SharedRule(GroupId),
    /// By address ranges, in rules that it may share. It has no security group.
    Addresses,
    /// Someone else writes the rules.
    Unmanaged,
}

impl Admitting {
    pub fn of(
        builder: &mut PlanBuilder<'_>,
        balancer: &Balancer<'_>,
        found: Option<&Observed>,
    ) -> Self {
        let (firewall, shared) = (&builder.desired.firewall, balancer.shared_group.as_ref());
        if !builder.behaviour.shares_node_rules {
            let own_rules = || Self::OwnRules {
                keeps_ranges: keeps_ranges(builder.context, builder.desired, found),
            };
            return shared.cloned().map_or_else(own_rules, Self::SharedRule);
        }
        let own = balancer.groups.first();
        match shared.or(own.filter(|_| firewall.given.is_empty())) {
            _ if !builder.context.settings.node_rules => Self::Unmanaged,
            Some(_) if firewall.leaves_target_rules && !keeps_its_rule(builder, found) => {
                Self::Unmanaged
            }
            Some(group) => Self::SharedRule(group.clone()),
            None if balancer.groups.is_empty() && !firewall.leaves_target_rules => Self::Addresses,
            None => Self::Unmanaged,
        }
    }

    /// Whether elbow's rules admit it whatever address its traffic comes from.
    pub fn is_by_group(&self, builder: &PlanBuilder<'_>, balancer: &Balancer<'_>) -> bool {
        match self {
            Self::OwnRules { keeps_ranges } => {
                !keeps_ranges && !balancer.groups.is_empty() && builder.context.settings.node_rules
            }
            Self::SharedRule(_) => true,
            Self::Addresses | Self::Unmanaged => false,
        }
    }

    pub fn folds(&self) -> bool {
        !matches!(self, Self::OwnRules { .. })
    }

    /// The sets of rules that would do for the groups that hold nodes, the best first.
    pub fn needs(
        &self,
        builder: &mut PlanBuilder<'_>,
        balancer: &Balancer<'_>,
        groups: &[&Planned],
    ) -> Vec<Needs> {
        let mut of_nodes = groups.to_vec();
        of_nodes.retain(|group| !group.spec.kind.is_ip);
        let [settled, moving] = [&balancer.subnets, &balancer.old_and_new_subnets].map(|subnets| {
            if let Self::OwnRules { keeps_ranges } = *self {
                return own_rules::choices(builder, balancer, &of_nodes, subnets, keeps_ranges);
            }
            let needs = |group: &&Planned| {
                self.admission(builder, group, subnets)
                    .needs(group.spec.port)
            };
            vec![BTreeMap::from_iter(of_nodes.iter().flat_map(needs))]
        });
        let needs = |(settled, moving)| Needs {
            settled: Vec::from_iter(settled),
            moving: Vec::from_iter(moving),
        };
        settled.into_iter().zip(moving).map(needs).collect()
    }

    /// What the pods' writer needs to know of the groups that hold pods. Idle ones come last.
    pub fn pod_groups(
        &self,
        builder: &PlanBuilder<'_>,
        balancer: &Balancer<'_>,
        groups: &[Planned],
    ) -> Vec<PodGroup> {
        let bind = |group: &Planned| PodGroup {
            group: group.arn.clone(),
            name: group.name.clone(),
            service: None,
            port_name: group.spec.port_name.clone(),
            is_v6: group.spec.kind.is_v6,
            preserves_clients: !group.spec.hides_clients(&group.attributes),
            port: Some(group.spec.port),
            is_idle: group.standby.is_some(),
            former_admissions: Vec::new(),
            admission: self.admission(builder, group, &balancer.old_and_new_subnets),
        };
        let of_pods = groups.iter().filter(|group| group.spec.kind.is_ip);
        let mut pod_groups = Vec::from_iter(of_pods.map(bind));
        pod_groups.sort_by_key(|pod_group| pod_group.is_idle);
        pod_groups
    }

    fn admission(
        &self,
        builder: &PlanBuilder<'_>,
        group: &Planned,
        subnets: &[&Subnet],
    ) -> Admission {
        let (traffic_from, checks_from) = match self {
            Self::OwnRules { .. } | Self::Unmanaged => Default::default(),
            Self::SharedRule(source) => {
                let source = BTreeSet::from([Peer::Group(source.clone())]);
                (source.clone(), source)
            }
            Self::Addresses => by_address(builder, group, subnets),
        };
        Admission {
            openings: BTreeSet::new(),
            protocol: group.spec.protocol,
            check_port: group.spec.health_check.port,
            traffic_from,
            checks_from,
        }
    }
}

/// The AWS Load Balancer Controller writes rules for its own groups whatever the annotation says, so a
/// live load balancer may depend on one.
fn keeps_its_rule(builder: &mut PlanBuilder<'_>, found: Option<&Observed>) -> bool {
    let source =
        found.and_then(|found| security_groups::shared_source(builder.context, Found::V2(found)));
    let difference = "this leaves the targets' rules to someone else, but the load balancer gets in by a controller's rule";
    let was_kept = builder
        .context
        .memory
        .adopted_differences
        .contains_key(&SpecField::TargetRules);
    (source.is_some() || was_kept)
        && builder.keeps_difference(SpecField::TargetRules, WHOLE, difference)
}

/// Where traffic comes from, and where health checks do.
fn by_address(
    builder: &PlanBuilder<'_>,
    group: &Planned,
    subnets: &[&Subnet],
) -> (BTreeSet<Peer>, BTreeSet<Peer>) {
    let (desired, is_v6) = (builder.desired, group.spec.kind.is_v6);
    let range = |subnet: &&Subnet| if is_v6 { subnet.ipv6_cidr } else { subnet.cidr };
    let own: BTreeSet<_> = subnets.iter().filter_map(range).map(Peer::Cidr).collect();
    if group.spec.hides_clients(&group.attributes) {
        return (own.clone(), own);
    }

    let mut clients = if desired.scheme == Scheme::Internal && desired.firewall.implies_vpc {
        builder.context.vpc.ranges().map(Peer::Cidr).collect()
    } else {
        desired.firewall.clients.clone()
    };
    clients.retain(|client| client.is_prefix_list() || client.is_v6() == is_v6);
    (clients, own)
}
