//! Plans the rules that let load balancers reach the nodes.
//!
//! Node security groups are shared, so one writer plans the union of what every load balancer
//! has declared in its [`NodeIngress`]. It removes only rules that it can trace to one of those.

mod borrowed;
mod choice;
mod control_plane;
mod failures;
mod folded;
mod undeclared;

use std::collections::{BTreeMap, BTreeSet};

pub use self::borrowed::{BorrowedGroups, closes_to_borrowed, is_borrowed};
pub(crate) use self::choice::{Needs, choose};
pub(crate) use self::control_plane::spare_control_plane;
pub use self::failures::{left_unmade, let_down, one_call_each, still_to_revoke};
pub use self::folded::fold;
pub use self::undeclared::{
    may_close_to_undeclared, may_narrow_for_undeclared, plan_beside_undeclared,
};
use crate::base::ids::GroupId;
use crate::base::message::{Message, listed};
use crate::base::settings::Settings;
use crate::base::tags::Cluster;
use crate::base::tags::EXTERNAL_CLUSTER;
use crate::cloud::action::Action;
use crate::cloud::ec2::{Groups, Instance, SecurityGroup};
use crate::cloud::rules::{Direction, Peer, Rule, Rules, Traffic, quota_used};
use crate::model::node_ingress::{CLIENT, INHERITED, MTU, NodeIngress, Purpose, User, described};

/// Changes a view of the groups as a call on their ingress rules changes AWS.
pub fn anticipate(groups: &mut Groups, action: &Action) {
    let Some((group, rules)) = action.rules() else {
        return;
    };
    match (groups.get_mut(group), action) {
        (None, _) => {}
        (Some(group), Action::Revoke { .. }) => {
            group.ingress.retain(|rule, _| !rules.contains_key(rule))
        }
        (Some(group), _) => group.ingress.extend(rules.clone()),
    }
}

/// Whether what this load balancer needs is known.
fn is_declared(balancer: &str, ingresses: &[&NodeIngress]) -> bool {
    let its_own = || {
        ingresses
            .iter()
            .filter(|ingress| ingress.balancer == balancer)
    };
    its_own().next().is_some() && its_own().all(|ingress| !ingress.dormant)
}

/// Which of an interface's groups gets the rules: its only one, or else its cluster-tagged one.
pub(crate) fn group_for_rules<'a>(
    own: &'a [GroupId],
    all: &Groups,
    cluster: &Cluster,
) -> Option<&'a GroupId> {
    let is_tagged = |id: &&GroupId| all.get(*id).is_some_and(|group| cluster.is_on(&group.tags));
    match own {
        [only] => Some(only),
        several => several.iter().filter(is_tagged).min(),
    }
}

/// The group through which each host is reached.
/// `groups` is consulted only for hosts that have several.
pub fn groups_of(
    hosts: &[&Instance],
    groups: &Groups,
    cluster: &Cluster,
) -> (BTreeSet<GroupId>, Option<Message>) {
    let (mut chosen, mut unclear) = (BTreeSet::new(), Vec::new());
    for host in hosts {
        match group_for_rules(&host.groups, groups, cluster) {
            Some(group) => chosen.extend([group.clone()]),
            None => unclear.push(&host.id),
        }
    }
    let [key, _] = cluster.tag_keys();
    let warning = (!unclear.is_empty()).then(|| {
        let hosts = listed(unclear);
        let text = format!(
            "no rule admits traffic to {hosts}: tag one of each instance's security groups \
             with {key}"
        );
        Message::warning("", text)
    });
    (chosen, warning)
}

#[derive(Debug, Default)]
pub struct Plan {
    /// For each group that changes, its calls in order.
    pub groups: Vec<Vec<Action>>,
    /// The load balancers whose rules do not fit, with the numbers.
    pub blocked: BTreeMap<User, Message>,
}

impl Plan {
    /// Such a plan is right even if it was made without most load balancers' needs. What is taken
    /// away, or does not fit, depends on them all.
    pub fn only_adds(&self) -> bool {
        let mut actions = self.groups.iter().flatten();
        self.blocked.is_empty() && actions.all(|action| matches!(action, Action::Authorize { .. }))
    }

    /// The missing rules of each user for which there is room beside the `kept` ones.
    fn fit(
        &mut self,
        group: &SecurityGroup,
        users: &[&NodeIngress],
        kept: &[Rule],
        quota: usize,
    ) -> Rules {
        let mut added = Rules::new();
        for ingress in users.iter().filter(|ingress| !ingress.dormant) {
            let is_there = |rule| group.ingress.contains_key(rule) || added.contains_key(rule);
            let missing: Rules = ingress
                .own_needs()
                .filter(|(rule, purpose)| {
                    *purpose != Purpose::CoveredHealth
                        && !is_there(rule)
                        && !ingress.is_covered(group, rule)
                })
                .map(|(rule, purpose)| (rule.clone(), purpose.description(&ingress.balancer)))
                .collect();
            let total = quota_used(kept.iter().chain(added.keys()).chain(missing.keys()));
            if total <= quota || missing.is_empty() {
                added.extend(missing);
            } else {
                let message = lack_of_room(group, total, missing.len(), quota);
                self.blocked.insert(ingress.user(), message);
            }
        }
        added
    }
}

/// `spared` says whether a group must keep a rule that admits another, whatever is declared.
pub fn plan(
    settings: &Settings,
    groups: &Groups,
    ingresses: &[&NodeIngress],
    spared: impl Fn(&GroupId, &Rule) -> bool,
) -> Plan {
    let mut plan = Plan::default();
    for group in groups.values() {
        let is_user = |ingress: &&NodeIngress| ingress.groups.contains(&group.id);
        let users: Vec<_> = ingresses.iter().copied().filter(is_user).collect();
        let (mut dead, relabelled) = review(settings, group, ingresses, &users, &spared);
        // Load balancers that elbow does not know of share the rules that name that controller's own groups.
        dead.retain(|rule, text| {
            text != INHERITED
                || rule
                    .source_group()
                    .and_then(|id| groups.get(id))
                    .is_none_or(|source| !source.tags.contains_key(EXTERNAL_CLUSTER))
        });
        let quota = settings.quotas.rules_per_group;
        let spares_all = |source: &GroupId| {
            let rule = Rule::new(Traffic::All, &Peer::Group(source.clone()));
            spared(&group.id, &rule)
        };
        let staying = Vec::from_iter(group.ingress.keys().filter(|rule| !dead.contains_key(rule)));
        let shared = folded::plan(settings, groups, (group, &staying), ingresses, spares_all);
        let at_most = quota_used(staying.iter().copied().chain(shared.added.keys()));
        for &(user, lacking) in &shared.blocked {
            plan.blocked.insert(
                user.user(),
                lack_of_room(group, at_most + lacking, lacking, quota),
            );
        }
        let left = staying
            .iter()
            .copied()
            .filter(|rule| !shared.dead.contains_key(rule));
        let kept = Vec::from_iter(left.chain(shared.added.keys()).cloned());
        let added = plan.fit(group, &users, &kept, quota);
        let all = group
            .ingress
            .keys()
            .chain(added.keys())
            .chain(shared.added.keys());
        let edit = |added, dead| edit(&group.id, Direction::Ingress, added, dead, false);
        let mut actions = if quota_used(all) <= quota {
            [edit(added, dead), edit(shared.added, shared.dead)].concat()
        } else {
            // Only what nobody needs goes first, to make room.
            [
                edit(Rules::new(), dead),
                edit(shared.added, shared.dead),
                edit(added, Rules::new()),
            ]
            .concat()
        };
        actions.extend((!relabelled.is_empty()).then(|| Action::Relabel {
            group: group.id.clone(),
            rules: relabelled,
        }));
        plan.groups.extend((!actions.is_empty()).then_some(actions));
    }
    plan
}

fn lack_of_room(group: &SecurityGroup, total: usize, added: usize, quota: usize) -> Message {
    let text = format!(
        "the node security group {} would hold {total} rules with the {added} that this load \
         balancer adds, and the quota is {quota}; use fewer ports or source ranges, or raise \
         the quota and QuotaRulesPerGroup",
        group.id
    );
    Message::error("", text)
}

/// Adds rules and then revokes others; the other way round if the group is `full`.
pub(crate) fn edit(
    group: &GroupId,
    direction: Direction,
    added: Rules,
    dead: Rules,
    full: bool,
) -> Vec<Action> {
    let authorize = (!added.is_empty()).then(|| Action::Authorize {
        group: group.clone(),
        direction,
        rules: added,
    });
    let revoke = (!dead.is_empty()).then(|| Action::Revoke {
        group: group.clone(),
        direction,
        rules: dead,
    });
    let ordered = if full {
        [revoke, authorize]
    } else {
        [authorize, revoke]
    };
    ordered.into_iter().flatten().collect()
}

/// No other load balancer can be relying on the rule for a node port that carries traffic.
fn is_for_one_service(rule: &Rule, description: &str) -> bool {
    matches!(described(rule, description), Some((_, Purpose::Client)))
}

/// Finds a group's rules that have no user left, and those that have passed to another.
fn review(
    settings: &Settings,
    group: &SecurityGroup,
    all: &[&NodeIngress],
    users: &[&NodeIngress],
    spared: impl Fn(&GroupId, &Rule) -> bool,
) -> (Rules, Rules) {
    let mut wanted = BTreeMap::<&Rule, Vec<(&str, Purpose)>>::new();
    for ingress in users {
        for (rule, purpose) in ingress.own_needs() {
            let wanted_by = wanted.entry(rule).or_default();
            wanted_by.push((&ingress.balancer, *purpose));
        }
    }
    let (mut dead, mut relabelled) = (Rules::new(), Rules::new());
    for (rule, description) in &group.ingress {
        let mut makers: Vec<_> = all
            .iter()
            .filter(|ingress| ingress.made(rule, description, group, &settings.cluster))
            .collect();
        // Two load balancers of one Service can have the same name, but not the same security group.
        let has_its_source = |maker: &&&NodeIngress| {
            rule.source_group()
                .is_some_and(|source| maker.sources.contains(source))
        };
        if makers.iter().any(has_its_source) {
            makers.retain(has_its_source);
        }
        let wanted_by = wanted.get(rule).map(Vec::as_slice).unwrap_or_default();
        let is_labelled_for =
            |(balancer, purpose): &(&str, Purpose)| purpose.description(balancer) == *description;
        if makers.is_empty()
            || (description == INHERITED && !wanted_by.is_empty())
            || wanted_by.iter().any(is_labelled_for)
        {
            continue;
        }
        if let Some((heir, purpose)) = wanted_by.first() {
            relabelled.insert(rule.clone(), purpose.description(heir));
        } else if !makers.iter().any(|maker| maker.keeps(rule, description))
            && (is_for_one_service(rule, description) || !spared(&group.id, rule))
        {
            dead.insert(rule.clone(), description.clone());
        }
    }

    // A path MTU rule is shared by every client rule with the same source, elbow's or not.
    let clients: BTreeSet<&Peer> = (group.ingress.iter())
        .filter(|&(rule, text)| {
            relabelled.get(rule).unwrap_or(text).starts_with(CLIENT) && !dead.contains_key(rule)
        })
        .map(|(rule, _)| &rule.peer)
        .collect();
    let known = settings.cluster.is_on(&group.tags)
        || all.iter().any(|ingress| {
            ingress.groups.contains(&group.id) || ingress.former_groups.contains(&group.id)
        });
    let unused = group.ingress.iter().filter(|&(rule, description)| {
        known
            && description.starts_with(MTU)
            && *rule == Rule::path_mtu(&rule.peer)
            && !clients.contains(&rule.peer)
            && !wanted.contains_key(rule)
    });
    dead.extend(unused.map(|(rule, description)| (rule.clone(), description.clone())));
    (dead, relabelled)
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use super::*;
    use crate::plan::testing::{Story, lines};

    #[test]
    fn a_shared_rule_passes_to_its_next_user_and_goes_with_its_last() {
        let Story {
            settings, mut aws, ..
        } = Story::with_nodes(&[1]);
        let rule = Rule::new(Traffic::Tcp(10256), &Peer::anywhere_v4());
        let check = (rule, Purpose::Health);
        let mut converge = |in_use: [bool; 2]| {
            let user = |name: &str, is_in_use: bool| NodeIngress {
                balancer: name.into(),
                needs: is_in_use.then(|| check.clone()).into_iter().collect(),
                groups: ["sg-nodes".into()].into(),
                ..NodeIngress::default()
            };
            let users = [&user("a1", in_use[0]), &user("a2", in_use[1])];
            let calls = |groups: &Groups| plan(&settings, groups, &users, |_, _| false).groups;
            let actions = calls(&aws.vpc.groups).concat();
            aws.run(&actions);
            assert_eq!(calls(&aws.vpc.groups).concat(), []);
            lines(actions)
        };
        assert_data_eq!(
            converge([true, true]),
            str![[r#"
allow into sg-nodes: tcp 10256 0.0.0.0/0

"#]]
        );
        assert_data_eq!(
            converge([false, true]),
            str![[r#"
relabel rules of sg-nodes: tcp 10256 0.0.0.0/0

"#]]
        );
        assert_data_eq!(
            converge([false, false]),
            str![[r#"
stop allowing into sg-nodes: tcp 10256 0.0.0.0/0

"#]]
        );
    }
}
