//! Which subnets a load balancer is in.

use std::collections::BTreeMap;

use super::builder::PlanBuilder;
use crate::base::ids::SubnetId;
use crate::base::message::Findings;
use crate::base::message::{listed, quoted};
use crate::base::settings::Settings;
use crate::base::tags::{CLUSTER_PREFIX, Cluster};
use crate::cloud::ec2::{Route, Subnet, Vpc};
use crate::cloud::elb::Scheme;
use crate::model::balancer::{Reference, SpecField};
use crate::model::convention::Behaviour;

/// AWS wants this many free addresses in a subnet before it puts a load balancer there.
pub const ADDRESSES_NEEDED: u32 = 8;

/// What the choice depends on, for any class of load balancer.
pub(crate) struct Wish<'a> {
    pub settings: &'a Settings,
    pub vpc: &'a Vpc,
    pub behaviour: &'static Behaviour,
    pub scheme: Scheme,
    pub needs_ipv6: bool,
    /// Where the object names subnets, or would.
    pub field: &'a str,
    pub findings: Findings,
}

impl<'a> Wish<'a> {
    /// One subnet for each zone, in the order that addresses pair with.
    pub fn choose(&mut self, references: &[Reference], attached: &[&SubnetId]) -> Vec<&'a Subnet> {
        match references {
            [] => discover(self, attached),
            references => resolve(self, references, attached),
        }
    }
}

pub(super) fn choose<'a>(builder: &mut PlanBuilder<'a>, attached: &[&SubnetId]) -> Vec<&'a Subnet> {
    let desired = builder.desired;
    let mut wish = Wish {
        settings: builder.context.settings,
        vpc: builder.context.vpc,
        behaviour: builder.behaviour,
        scheme: desired.scheme,
        needs_ipv6: desired.class.v2().is_some_and(|spec| spec.dual_stack),
        field: desired.field(SpecField::Subnets),
        findings: Findings::default(),
    };
    let chosen = wish.choose(&desired.placement.subnets, attached);
    builder.findings.0.extend(wish.findings.0);
    chosen
}

fn resolve<'a>(
    wish: &mut Wish<'a>,
    references: &[Reference],
    attached: &[&SubnetId],
) -> Vec<&'a Subnet> {
    let (vpc, vpc_id) = (wish.vpc, &wish.settings.vpc);
    let mut chosen: Vec<&Subnet> = Vec::new();
    for (index, reference) in references.iter().enumerate() {
        let what = match reference {
            Reference::Id(id) => format!("id {}", quoted(id.as_str())),
            Reference::NameTag(name) => format!("Name tag {}", quoted(name)),
        };
        let is_meant = |subnet: &&Subnet| match reference {
            Reference::Id(id) => subnet.id == *id,
            Reference::NameTag(name) => subnet.tags.get("Name") == Some(name),
        };
        let mut matching: Vec<_> = vpc.subnets.iter().filter(is_meant).collect();
        matching.sort_by_key(|subnet| &subnet.id);
        let (count, mentions) = (
            matching.len(),
            references
                .iter()
                .filter(|&other| other == reference)
                .count(),
        );
        if count > mentions && wish.behaviour.takes_lowest_of_a_name {
            // A subnet that gains the name later must not move a live load balancer.
            matching.sort_by_key(|subnet| !attached.contains(&&subnet.id));
            matching.truncate(mentions);
        }
        let earlier = references
            .iter()
            .take(index)
            .filter(|&other| other == reference)
            .count();
        let problem = match matching.get(earlier) {
            None if count > 0 => continue,
            None => format!("no subnet in {vpc_id} has the {what}; name one that does"),
            Some(_) if matching.len() > mentions => {
                format!("{count} subnets have the {what}; use the id of one")
            }
            Some(&subnet) => match chosen.iter().find(|other| other.zone == subnet.zone) {
                Some(other) => format!(
                    "{} and {} are both in {}; name one subnet for each zone",
                    other.id, subnet.id, subnet.zone
                ),
                None => {
                    chosen.push(subnet);
                    continue;
                }
            },
        };
        wish.findings.error(wish.field, problem);
    }
    let is_private = |subnet: &&&Subnet| {
        vpc.table_of(subnet).is_some_and(|table| !table.inspected) && !has_gateway(subnet, vpc)
    };
    let private = chosen.iter().filter(is_private);
    let private: Vec<_> = private.map(|subnet| &subnet.id).collect();
    if wish.scheme == Scheme::InternetFacing && !private.is_empty() {
        let text = format!(
            "clients cannot reach the load balancer's address in {}, which has no route to an \
             internet gateway; name a public subnet instead",
            listed(private),
        );
        wish.findings.warn(wish.field, text);
    }
    chosen
}

fn discover<'a>(wish: &mut Wish<'a>, attached: &[&SubnetId]) -> Vec<&'a Subnet> {
    let (vpc, settings) = (wish.vpc, wish.settings);
    let scheme = wish.scheme;
    let role = role_tag(scheme);
    let eligible = |subnet: &Subnet| is_eligible(subnet, vpc, &settings.cluster, scheme);

    let may_grow = attached.is_empty() || wish.behaviour.adds_zones;
    // An attached subnet stays, whatever has become of its tags and routes: leaving it would cut its
    // zone's connections, and nobody asked for that.
    let mut ranked: Vec<_> = vpc.subnets.iter().collect();
    let needs_ipv6 = wish.needs_ipv6;
    let can_join =
        |subnet: &Subnet| may_grow && eligible(subnet) && (subnet.has_ipv6 || !needs_ipv6);
    ranked.retain(|subnet| attached.contains(&&subnet.id) || can_join(subnet));
    if wish.behaviour.discovers_one_kind && attached.is_empty() {
        let best = vpc
            .subnets
            .iter()
            .filter(|subnet| eligible(subnet))
            .map(|subnet| kind(subnet, vpc, scheme))
            .min();
        ranked.retain(|subnet| Some(kind(subnet, vpc, scheme)) == best);
    }
    let unfit = ranked.iter().filter(|subnet| !eligible(subnet));
    let unfit: Vec<_> = unfit.map(|subnet| &subnet.id).collect();
    if !unfit.is_empty() {
        let text = format!(
            "the load balancer stays in {}, though a new one would not go there; check those \
             subnets' tags and routes, or name subnets here to move it",
            listed(unfit),
        );
        wish.findings.warn(wish.field, text);
    }
    ranked.sort_by_key(|subnet| {
        (
            !attached.contains(&&subnet.id),
            rank(subnet, vpc, scheme),
            !settings.cluster.is_on(&subnet.tags),
            &subnet.id,
        )
    });
    let (mut by_zone, mut full) = (BTreeMap::new(), Vec::new());
    for subnet in ranked {
        if by_zone.contains_key(&subnet.zone) {
            continue;
        }
        if subnet.free_addresses >= ADDRESSES_NEEDED || attached.contains(&&subnet.id) {
            by_zone.insert(&subnet.zone, subnet);
        } else {
            full.push(format!("{} ({} free)", subnet.id, subnet.free_addresses));
        }
    }
    if !full.is_empty() {
        let text = format!(
            "passed over {}: a load balancer needs {ADDRESSES_NEEDED} free addresses",
            listed(full)
        );
        wish.findings.warn(wish.field, text);
    }
    if by_zone.is_empty() {
        let family = if needs_ipv6 { " dual-stack" } else { "" };
        let public = if scheme == Scheme::InternetFacing {
            " with a route to an internet gateway"
        } else {
            ""
        };
        let text = format!(
            "{} has no usable{family} subnet{public} that is free of other clusters' tags; tag one \
             with {role}, or name subnets here",
            settings.vpc,
        );
        wish.findings.error(wish.field, text);
    }
    let mut chosen = Vec::from_iter(by_zone.into_values());
    if wish.behaviour.discovers_one_kind {
        chosen.sort_by_key(|subnet| &subnet.id);
    }
    chosen
}

/// The kinds of subnet that a load balancer can be in, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Tagged,
    Untagged,
    NeedlesslyPublic,
}

fn kind(subnet: &Subnet, vpc: &Vpc, scheme: Scheme) -> Kind {
    match subnet.tags.get(role_tag(scheme)).map(String::as_str) {
        Some("" | "1") => Kind::Tagged,
        _ if scheme == Scheme::Internal && has_gateway(subnet, vpc) => Kind::NeedlesslyPublic,
        _ => Kind::Untagged,
    }
}

/// The tag key that makes discovery prefer a subnet.
pub fn role_tag(scheme: Scheme) -> &'static str {
    match scheme {
        Scheme::Internal => "kubernetes.io/role/internal-elb",
        Scheme::InternetFacing => "kubernetes.io/role/elb",
    }
}

/// Of the eligible subnets in a zone, discovery takes one of the lowest rank: one with the role tag,
/// and then for an internal load balancer a private one.
pub fn rank(subnet: &Subnet, vpc: &Vpc, scheme: Scheme) -> impl Ord + Copy + use<> {
    let lacks_role = !subnet.tags.contains_key(role_tag(scheme));
    let is_needlessly_public = scheme == Scheme::Internal && has_gateway(subnet, vpc);
    (lacks_role, is_needlessly_public)
}

/// Whether discovery may choose a subnet.
pub fn is_eligible(subnet: &Subnet, vpc: &Vpc, cluster: &Cluster, scheme: Scheme) -> bool {
    let mut keys = subnet.tags.keys();
    let claimed_by_another =
        !cluster.is_on(&subnet.tags) && keys.any(|key| key.starts_with(CLUSTER_PREFIX));
    !claimed_by_another
        && subnet.cidr.is_some()
        && is_availability_zone(&subnet.zone)
        && (scheme == Scheme::Internal || is_for_public_balancers(subnet, vpc))
}

fn is_for_public_balancers(subnet: &Subnet, vpc: &Vpc) -> bool {
    let has_role = |subnet: &Subnet| subnet.tags.contains_key(role_tag(Scheme::InternetFacing));
    let is_inspected = |subnet: &Subnet| vpc.table_of(subnet).is_some_and(|table| table.inspected);
    if has_role(subnet) {
        return has_gateway(subnet, vpc) || is_inspected(subnet);
    }
    // Where there is a firewall, the subnets that see the gateway are its own. Traffic to a load
    // balancer in one of those would go round it.
    let mut all = vpc.subnets.iter();
    has_gateway(subnet, vpc) && !all.any(|other| has_role(other) && is_inspected(other))
}

fn has_gateway(subnet: &Subnet, vpc: &Vpc) -> bool {
    let is_gateway = |route: &Route| *route == Route::InternetGateway;
    vpc.table_of(subnet)
        .is_some_and(|table| table.routes.values().any(is_gateway))
}

/// An ordinary zone is its region and a letter. Local and Wavelength zones add a numbered place
/// (`us-west-2-lax-1a`), so the name tells them apart without another call.
fn is_availability_zone(zone: &str) -> bool {
    zone.split('-')
        .filter(|part| part.contains(|c: char| c.is_ascii_digit()))
        .count()
        <= 1
}

#[derive(Debug)]
pub(super) enum Move<'a> {
    Join(Vec<&'a SubnetId>),
    Leave(Vec<&'a SubnetId>),
}

/// A way from one set of subnets to another that never has two in a zone, nor none at all, and that
/// empties one zone at a time. `clashes` says whether an old subnet is in a new one's way for some
/// other reason than their zone.
pub(super) fn moves<'a>(
    builder: &mut PlanBuilder<'_>,
    attached: &[&'a SubnetId],
    wanted: &[&'a Subnet],
    clashes: impl Fn(&SubnetId, &SubnetId) -> bool,
) -> Vec<Move<'a>> {
    let subnets = &builder.context.vpc.subnets;
    let blocks = |old: &SubnetId, new: &Subnet| {
        clashes(old, &new.id)
            || subnets
                .iter()
                .any(|subnet| subnet.id == *old && subnet.zone == new.zone)
    };
    let mut leaving = attached.to_vec();
    leaving.retain(|&id| wanted.iter().all(|new| new.id != *id));
    let joining = wanted.iter().filter(|new| !attached.contains(&&new.id));
    let (late, early): (Vec<&Subnet>, Vec<&Subnet>) =
        joining.partition(|new| leaving.iter().any(|old| blocks(old, new)));
    let mut count = attached.len() + early.len();
    let mut moves = vec![Move::Join(early.iter().map(|new| &new.id).collect())];
    for new in late {
        let in_the_way: Vec<_> = leaving.extract_if(.., |old| blocks(old, new)).collect();
        if in_the_way.len() == count {
            let text = format!(
                "replacing {} would leave the load balancer without a subnet for a moment; \
                 add another zone's, and take that out again afterwards",
                listed(&in_the_way),
            );
            builder.refuse(SpecField::Subnets, text);
        }
        count = count + 1 - in_the_way.len();
        moves.extend([Move::Leave(in_the_way), Move::Join(vec![&new.id])]);
    }
    moves.push(Move::Leave(leaving));
    moves.retain(|(Move::Join(ids) | Move::Leave(ids))| !ids.is_empty());
    moves
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use super::*;
    use crate::plan::testing::{Story, service};

    #[test]
    fn local_and_wavelength_zones_are_not_availability_zones() {
        let ordinary = ["us-east-1a", "us-gov-west-1b", "eusc-de-east-1a"];
        assert!(ordinary.into_iter().all(is_availability_zone));
        let others = ["us-west-2-lax-1a", "us-east-1-wl1-bos-wlz-1"];
        assert!(!others.into_iter().any(is_availability_zone));
    }

    #[test]
    fn a_zone_is_emptied_only_while_another_serves() {
        let mut story = Story::serving(service(&[]));
        story.aws.add_subnet("subnet-b", "r-1b");
        story.aws.add_subnet("subnet-c", "r-1a");
        assert_data_eq!(
            story.apply(service(&[("subnets", "subnet-b, subnet-c")])),
            str![[r#"
attach a1 to subnet-b
detach a1 from subnet-a
attach a1 to subnet-c

"#]]
        );
    }
}
