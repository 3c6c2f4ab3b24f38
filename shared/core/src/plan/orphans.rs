//! Finds what a Service controller made for this cluster, and that no known Service accounts for.
//!
//! Orphans are only ever reported, unless a person tears the whole cluster down.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::external::BackendGroupUse;
use crate::base::ids::GroupId;
use crate::base::settings::Settings;
use crate::base::tags::{EXTERNAL_CLUSTER, EXTERNAL_STACK, SERVICE_NAME, Tags};
use crate::cloud::action::Action;
use crate::cloud::ec2::{Groups, SecurityGroup};
use crate::cloud::observed::ObservedBalancers;
use crate::cloud::rules::Direction;
use crate::cloud::{classic, network};
use crate::model::backend_group;
use crate::model::node_ingress::{FOLDED, INHERITED, NodeIngress, described};
use crate::model::owner::{CLASSIC_GROUP_PREFIX, NLB_GROUP_DESCRIPTION};
use crate::plan::node_rules;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Orphan {
    pub kind: &'static str,
    pub name: String,
    /// The Service that it was made for, if its tags say.
    pub service: Option<String>,
    #[serde(skip)]
    pub removal: Action,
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
    let is_unused = |group: &&SecurityGroup| {
        backend_group::is(group, settings)
            && all
                .network
                .iter()
                .all(|found| !found.groups.contains(&group.id))
    };
    let is_in_use_by_elbow =
        settings.external.enabled || settings.external.backend_group == BackendGroupUse::All;
    let mut orphans = Vec::new();
    for backend in groups
        .values()
        .filter(|_| is_in_use_by_elbow)
        .filter(is_unused)
    {
        for group in groups.values() {
            let mut rules = group.ingress.clone();
            rules.retain(|rule, text| {
                rule.source_group() == Some(&backend.id)
                    && [FOLDED, INHERITED].contains(&text.as_str())
            });
            orphans.extend((!rules.is_empty()).then(|| Orphan {
                kind: "node rules",
                name: format!("{} in {}", rules.len(), group.id),
                service: None,
                removal: Action::Revoke {
                    group: group.id.clone(),
                    direction: Direction::Ingress,
                    rules,
                },
            }));
        }
        orphans.push(Orphan {
            kind: "security group",
            name: backend.name.clone(),
            service: None,
            removal: Action::DeleteGroup(backend.id.clone()),
        });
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
    let service = |name: &String, vpc: &String, tags: &Tags| {
        let own = tags
            .get(SERVICE_NAME)
            .filter(|_| settings.cluster.is_on(tags));
        own.or_else(|| external_service(settings, tags, known))
            .filter(|_| *vpc == settings.vpc && !known.contains(name))
            .cloned()
    };
    let orphan = |kind, name: &str, service, removal| Orphan {
        kind,
        name: name.into(),
        service,
        removal,
    };
    let mut orphans = Vec::new();
    // The names, ARNs and groups of every load balancer that is not an orphan.
    let mut in_use: BTreeSet<&str> = known.iter().map(String::as_str).collect();
    for found in &all.classic {
        match service(&found.name, &found.vpc, &found.tags)
            .filter(|_| is_service_balancer(&found.name) || found.tags.contains_key(EXTERNAL_STACK))
        {
            None => in_use.extend(
                found
                    .groups
                    .iter()
                    .map(GroupId::as_str)
                    .chain([found.name.as_str()]),
            ),
            service => {
                let removal = Action::Classic {
                    name: found.name.clone(),
                    change: classic::Change::Delete,
                };
                orphans.push(orphan(
                    "Classic load balancer",
                    &found.name,
                    service,
                    removal,
                ));
            }
        }
    }
    for found in &all.network {
        match service(&found.name, &found.vpc, &found.tags)
            .filter(|_| is_service_balancer(&found.name) || found.tags.contains_key(EXTERNAL_STACK))
        {
            None => in_use.extend(
                found
                    .groups
                    .iter()
                    .map(GroupId::as_str)
                    .chain([found.name.as_str(), found.arn.as_str()]),
            ),
            service => {
                let removal = Action::Network(network::Change::Delete(found.arn.clone()));
                orphans.push(orphan(
                    "network load balancer",
                    &found.name,
                    service,
                    removal,
                ));
            }
        }
    }

    let unused_groups: Vec<_> = (groups.values())
        .filter(|group| {
            (settings.cluster.is_on(&group.tags)
                || external_service(settings, &group.tags, known).is_some())
                && !in_use.contains(group.id.as_str())
                && !known.contains(&group.name)
        })
        .filter(|group| settings.elb_security_group.as_ref() != Some(&group.id))
        .filter(
            |group| match group.name.strip_prefix(CLASSIC_GROUP_PREFIX) {
                Some(balancer) if is_service_balancer(balancer) => !in_use.contains(balancer),
                _ => group.name.starts_with("k8s-") && group.description == NLB_GROUP_DESCRIPTION,
            },
        )
        .collect();
    let node_groups = groups
        .values()
        .filter(|group| settings.cluster.is_on(&group.tags));
    let named = node_groups
        .flat_map(|group| &group.ingress)
        .filter_map(|(rule, text)| described(rule, text));
    let gone: BTreeSet<_> = named
        .map(|(balancer, _)| balancer)
        .filter(|balancer| !in_use.contains(balancer))
        .collect();
    let sources = NodeIngress {
        sources: unused_groups.iter().map(|group| group.id.clone()).collect(),
        ..NodeIngress::default()
    };
    let ingresses: Vec<_> = gone
        .into_iter()
        .map(|balancer| NodeIngress {
            balancer: balancer.into(),
            ..NodeIngress::default()
        })
        .chain([sources])
        .collect();
    for removal in node_rules::plan(
        settings,
        groups,
        &ingresses.iter().collect::<Vec<_>>(),
        |_, _| false,
    )
    .groups
    .into_iter()
    .flatten()
    {
        if let Action::Revoke { group, rules, .. } = &removal {
            orphans.push(orphan(
                "node rules",
                &format!("{} in {group}", rules.len()),
                None,
                removal.clone(),
            ));
        }
    }

    for group in all.target_groups.iter().filter(|group| {
        group
            .balancers
            .iter()
            .all(|arn| !in_use.contains(arn.as_str()))
    }) {
        if let Some(service) =
            service(&group.name, &group.vpc, &group.tags).filter(|_| group.name.starts_with("k8s-"))
        {
            let removal = Action::Network(network::Change::DeleteTargetGroup(group.arn.clone()));
            orphans.push(orphan("target group", &group.name, Some(service), removal));
        }
    }
    orphans.extend(unused_groups.into_iter().map(|group| {
        orphan(
            "security group",
            &group.name,
            None,
            Action::DeleteGroup(group.id.clone()),
        )
    }));
    orphans
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use super::*;
    use crate::plan::testing::{Story, lines, service};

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
