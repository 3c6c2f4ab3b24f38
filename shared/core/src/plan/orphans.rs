//! Finds what a Service controller made for this cluster, and that no known Service accounts for.
//!
//! Orphans are only ever reported, unless a person tears the whole cluster down.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::external::BackendGroupUse;
use crate::base::ids::{GroupId, Uid};
use crate::base::settings::Settings;
use crate::base::tags::INGRESS_STACK;
use crate::base::tags::{EXTERNAL_CLUSTER, EXTERNAL_STACK, SERVICE_NAME, Tags};
use crate::cloud::action::Action;
use crate::cloud::application;
use crate::cloud::ec2::{Groups, SecurityGroup};
use crate::cloud::network;
use crate::cloud::observed::{Found, ObservedBalancers};
use crate::cloud::rules::{Direction, Rule, Traffic};
use crate::input::ingress::NAME_PREFIX;
use crate::model::application::StackId;
use crate::model::backend_group;
use crate::model::node_ingress::{FOLDED, INHERITED, NodeIngress, described};
use crate::model::owner::{CLASSIC_GROUP_PREFIX, NLB_GROUP_DESCRIPTION, Owner};
use crate::plan::node_rules;
use crate::plan::record::BalancerRecord;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Orphan {
    pub kind: &'static str,
    pub name: String,
    /// The Service that it was made for, if its tags say.
    pub service: Option<String>,
    #[serde(skip)]
    pub removal: Action,
}

impl Orphan {
    fn new(kind: &'static str, name: &str, service: Option<String>, removal: Action) -> Self {
        let name = name.into();
        Self {
            kind,
            name,
            service,
            removal,
        }
    }

    fn group(group: &SecurityGroup) -> Self {
        let removal = Action::DeleteGroup(group.id.clone());
        Self::new("security group", &group.name, None, removal)
    }

    /// The rules that an action revokes, if it revokes any.
    fn rules(removal: Action) -> Option<Self> {
        let Action::Revoke { group, rules, .. } = &removal else {
            return None;
        };
        let (name, is_any) = (format!("{} in {group}", rules.len()), !rules.is_empty());
        is_any.then(|| Self::new("node rules", &name, None, removal))
    }
}

/// The names that a Service's resources have if its UID alone decides them.
pub fn names_by_uid(settings: &Settings, uid: Uid) -> impl Iterator<Item = String> {
    let (namespace, name) = Default::default();
    let owner = Owner::Service {
        namespace,
        name,
        uid,
    };
    let memory = BalancerRecord::default();
    memory.ownership(settings, &owner).fixed_names().into_iter()
}

/// Whether a load balancer has the kind of name that is derived from a Service's UID.
pub fn is_service_balancer(name: &str) -> bool {
    name.len() == 32 && name.starts_with(['a', 'b']) && name.bytes().all(|b| b.is_ascii_hexdigit())
}

/// The unknown Service that an external resource was made for. Another controller that still has a
/// Service which elbow does not serve makes such resources too, so a person has to judge.
fn external_service<'a>(
    settings: &Settings,
    tags: &'a Tags,
    known: &BTreeSet<String>,
) -> Option<&'a String> {
    let is_ours = settings.external.enabled
        && tags
            .get(EXTERNAL_CLUSTER)
            .is_some_and(|name| name == settings.external_cluster());
    tags.get(EXTERNAL_STACK)
        .filter(|&service| is_ours && !known.contains(service))
}

/// The shared backend group and the rules that name it, if no load balancer has it any more. That
/// is no orphan while the cluster lives: the next load balancer will want it.
pub fn unused_backend_group(
    settings: &Settings,
    all: &ObservedBalancers,
    groups: &Groups,
) -> Vec<Orphan> {
    if !settings.external.enabled
        && !settings.ingresses
        && settings.external.backend_group != BackendGroupUse::All
    {
        return Vec::new();
    }
    let is_unused = |group: &&SecurityGroup| {
        let mut in_use = all
            .network
            .iter()
            .flat_map(|found| &found.groups)
            .chain(all.application.iter().flat_map(|found| &found.groups));
        backend_group::is(group, settings) && in_use.all(|id| *id != group.id)
    };
    let mut orphans = Vec::new();
    for backend in groups.values().filter(is_unused) {
        orphans.extend(shared_rules_from(backend, groups));
        orphans.push(Orphan::group(backend));
    }
    orphans
}

/// `known` holds the names of the Services, load balancers, target groups and security groups that
/// are accounted for. The result is in an order in which it can be removed.
pub fn find(
    settings: &Settings,
    all: &ObservedBalancers,
    groups: &Groups,
    known: &BTreeSet<String>,
) -> Vec<Orphan> {
    let service = |name: &str, vpc: &str, tags: &Tags| {
        let own = tags
            .get(SERVICE_NAME)
            .filter(|_| settings.cluster.is_on(tags));
        own.or_else(|| external_service(settings, tags, known))
            .filter(|_| *vpc == settings.vpc && !known.contains(name))
            .cloned()
    };
    let mut orphans = Vec::new();
    // The names, ARNs and groups of every load balancer that is not an orphan.
    let mut in_use: BTreeSet<&str> = known.iter().map(String::as_str).collect();
    for found in all.all() {
        let (name, tags) = (found.name(), found.tags());
        let is_for_a_service = is_service_balancer(name) || tags.contains_key(EXTERNAL_STACK);
        let service = service(name, found.vpc(), tags);
        if is_for_a_service && service.is_some() {
            let kind = match found {
                Found::Classic(_) => "Classic load balancer",
                Found::V2(_) => "network load balancer",
            };
            orphans.push(Orphan::new(kind, name, service, found.deletion()));
        } else {
            in_use.extend(found.groups().iter().map(GroupId::as_str).chain([name]));
            in_use.extend(found.v2().map(|found| found.arn.as_str()));
        }
    }
    let is_unused = |group: &&SecurityGroup| {
        let is_ours = settings.cluster.is_on(&group.tags)
            || external_service(settings, &group.tags, known).is_some();
        let is_named =
            known.contains(&group.name) || settings.elb_security_group.as_ref() == Some(&group.id);
        is_ours
            && !is_named
            && !group.tags.contains_key(INGRESS_STACK)
            && was_made_for_another(group, &in_use)
    };
    let unused_groups: Vec<_> = groups.values().filter(is_unused).collect();
    orphans.extend(node_rules(settings, groups, &unused_groups, &in_use));
    for group in &all.target_groups {
        let mut balancers = group.balancers.iter();
        let is_used = balancers.any(|arn| in_use.contains(arn.as_str()));
        let service = service(&group.name, &group.vpc, &group.tags);
        if !is_used && group.name.starts_with("k8s-") && service.is_some() {
            let removal = Action::Network(network::Change::DeleteTargetGroup(group.arn.clone()));
            orphans.push(Orphan::new("target group", &group.name, service, removal));
        }
    }
    orphans.extend(unused_groups.into_iter().map(Orphan::group));
    orphans
}

/// What is tagged for this cluster's Ingresses, and for none of the `known` stacks. It is in an order in which it can
/// be removed.
pub fn of_ingresses(
    settings: &Settings,
    all: &ObservedBalancers,
    groups: &Groups,
    known: &BTreeSet<String>,
) -> Vec<Orphan> {
    let stack = |tags: &Tags| {
        let unknown = StackId::named_in(settings.external_cluster(), tags)
            .filter(|&stack| !known.contains(stack));
        unknown.map(|stack| format!("{NAME_PREFIX}{stack}"))
    };
    let balancers = all
        .application
        .iter()
        .filter(|found| found.vpc == settings.vpc)
        .filter_map(|found| {
            let removal = Action::Application(application::Change::Delete(found.arn.clone()));
            Some(Orphan::new(
                "application load balancer",
                &found.name,
                Some(stack(&found.tags)?),
                removal,
            ))
        });
    let target_groups = all.target_groups.iter().filter_map(|group| {
        let removal = Action::Network(network::Change::DeleteTargetGroup(group.arn.clone()));
        Some(Orphan::new(
            "target group",
            &group.name,
            Some(stack(&group.tags)?),
            removal,
        ))
    });
    let own_groups = Vec::from_iter(groups.values().filter(|group| stack(&group.tags).is_some()));
    let rules = own_groups
        .iter()
        .flat_map(|own| shared_rules_from(own, groups));
    balancers
        .chain(rules)
        .chain(target_groups)
        .chain(own_groups.iter().map(|group| Orphan {
            service: stack(&group.tags),
            ..Orphan::group(group)
        }))
        .collect()
}

/// The rules by which targets admit the load balancers in one security group.
fn shared_rules_from<'a>(
    source: &'a SecurityGroup,
    groups: &'a Groups,
) -> impl Iterator<Item = Orphan> + 'a {
    groups.values().filter_map(|group| {
        let mut rules = group.ingress.clone();
        rules.retain(|rule, text| {
            rule.source_group() == Some(&source.id) && [FOLDED, INHERITED].contains(&text.as_str())
        });
        Orphan::rules(Action::Revoke {
            group: group.id.clone(),
            direction: Direction::Ingress,
            rules,
        })
    })
}

/// Whether a group was made for a load balancer, and none that is in use has it.
fn was_made_for_another(group: &SecurityGroup, in_use: &BTreeSet<&str>) -> bool {
    match group.name.strip_prefix(CLASSIC_GROUP_PREFIX) {
        _ if in_use.contains(group.id.as_str()) => false,
        Some(balancer) if is_service_balancer(balancer) => !in_use.contains(balancer),
        _ => group.name.starts_with("k8s-") && group.description == NLB_GROUP_DESCRIPTION,
    }
}

/// The rules that admit an unused group, or that are described as a vanished load balancer's.
fn node_rules(
    settings: &Settings,
    groups: &Groups,
    unused_groups: &[&SecurityGroup],
    in_use: &BTreeSet<&str>,
) -> impl Iterator<Item = Orphan> {
    let is_tagged = |group: &&SecurityGroup| settings.cluster.is_on(&group.tags);
    let tagged = groups.values().filter(is_tagged);
    let rules = tagged.flat_map(|group| &group.ingress);
    let named = rules.filter_map(|(rule, text)| Some(described(rule, text)?.0));
    let gone: BTreeSet<_> = named.filter(|name| !in_use.contains(name)).collect();
    let needing_nothing = gone.into_iter().map(|balancer| NodeIngress {
        balancer: balancer.into(),
        ..NodeIngress::default()
    });
    let sources = NodeIngress {
        sources: unused_groups.iter().map(|group| group.id.clone()).collect(),
        ..NodeIngress::default()
    };
    let ingresses: Vec<_> = needing_nothing.chain([sources]).collect();
    // Any other group may be on a load balancer, which then needs the rule that all its users share.
    let is_spared = |_: &GroupId, rule: &Rule| {
        rule.traffic == Traffic::All
            && unused_groups
                .iter()
                .all(|group| rule.source_group() != Some(&group.id))
    };
    let plan = node_rules::plan(settings, groups, &Vec::from_iter(&ingresses), is_spared);
    plan.groups.into_iter().flatten().filter_map(Orphan::rules)
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use super::*;
    use crate::plan::testing::{Story, lines, service};

    #[test]
    fn the_shared_rule_of_a_live_load_balancer_is_no_orphan() {
        let mut story = Story::with_nodes(&[1]);
        story.settings.external.enabled = true;
        story.apply(service(&[
            ("type", "external"),
            ("nlb-target-type", "instance"),
        ]));
        let (aws, known) = (&story.aws, ["shop/web".into()].into());
        assert_eq!(
            find(&story.settings, &aws.balancers, &aws.vpc.groups, &known),
            []
        );
    }

    #[test]
    fn orphans_come_in_an_order_in_which_they_can_be_removed() {
        let mut web = service(&[]);
        web.metadata.uid = "f".repeat(32).as_str().into();
        let Story {
            settings, mut aws, ..
        } = Story::serving(web);
        let known = [aws.balancers.classic[0].name.clone()].into();
        assert_eq!(find(&settings, &aws.balancers, &aws.vpc.groups, &known), []);

        let orphans = find(&settings, &aws.balancers, &aws.vpc.groups, &BTreeSet::new());
        let removals: Vec<_> = orphans.into_iter().map(|orphan| orphan.removal).collect();
        assert_data_eq!(
            lines(&removals),
            str![[r#"
delete Classic load balancer afffffffffffffffffffffffffffffff
stop allowing into sg-nodes: all sg-own
delete security group sg-own

"#]]
        );
        aws.run(&removals);
        assert_eq!(
            find(&settings, &aws.balancers, &aws.vpc.groups, &BTreeSet::new()),
            []
        );
    }
}
