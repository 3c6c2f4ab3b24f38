//! One rule for all the load balancers in a security group, from the lowest port that any of them
//! needs to the highest. So the nodes' rules do not grow with the number of Services.
//!
//! Such a rule carries everyone's traffic. So it is only ever changed by adding its successor first,
//! and stays as it is in a group that has no room for that. It is narrowed only when the needs of all
//! its users are known.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::Port;
use crate::base::guardrails::PortRange;
use crate::base::ids::GroupId;
use crate::base::settings::Settings;
use crate::base::tags::is_of_one_balancer;
use crate::cloud::ec2::{Groups, SecurityGroup};
use crate::cloud::rules::{Rule, Rules, Traffic, quota_used};
use crate::model::node_ingress::{FOLDED, INHERITED, NodeIngress};

/// Joins the rules that name the same security group and protocol. With `node_ports`, a port outside
/// that range keeps a rule of its own, so that no other is opened with it.
pub fn fold<'a>(
    rules: impl IntoIterator<Item = &'a Rule>,
    node_ports: Option<PortRange>,
) -> BTreeSet<Rule> {
    let (mut folded, mut spans) = (BTreeSet::new(), BTreeMap::<_, (Port, Port)>::new());
    for rule in rules {
        let is_inside = |&(_, first, last): &(_, _, _)| {
            node_ports.is_none_or(|range| range.contains(first) && range.contains(last))
        };
        let ports = rule.source_group().and(rule.traffic.as_range());
        match ports.filter(is_inside) {
            Some((protocol, first, last)) => {
                let span = spans.entry((&rule.peer, protocol)).or_insert((first, last));
                *span = (span.0.min(first), span.1.max(last));
            }
            None => folded.extend([rule.clone()]),
        }
    }
    let rule =
        |((peer, protocol), (first, last))| Rule::new(Traffic::range(protocol, first, last), peer);
    folded.extend(spans.into_iter().map(rule));
    folded
}

/// What one node group gains and loses.
#[derive(Debug, Default)]
pub(super) struct Change<'a> {
    pub added: Rules,
    pub dead: Rules,
    /// The load balancers for which there is no room, each with the number of rules that it lacks.
    pub blocked: Vec<(&'a NodeIngress, usize)>,
}

/// `staying` are the group's rules that nothing else revokes. `has_undeclared_users` says whether a
/// security group is on a load balancer that has not declared its needs.
pub(super) fn plan<'a>(
    settings: &Settings,
    groups: &Groups,
    (group, staying): (&SecurityGroup, &[&Rule]),
    all: &[&'a NodeIngress],
    has_undeclared_users: impl Fn(&GroupId) -> bool,
) -> Change<'a> {
    let is_uncertain = |source: &GroupId| {
        let mut unsettled = all
            .iter()
            .filter(|ingress| ingress.dormant || ingress.moving || ingress.partial);
        has_undeclared_users(source)
            || unsettled
                .any(|ingress| ingress.sources.contains(source) || folds_from(ingress, source))
    };
    let described = |text: &'static str| {
        let rules = group.ingress.iter();
        rules.filter_map(move |(rule, own)| (own == text).then_some(rule))
    };
    let (kept, open_to_change): (Vec<_>, Vec<_>) =
        described(FOLDED).partition(|rule| rule.source_group().is_none_or(is_uncertain));

    let users = all
        .iter()
        .copied()
        .filter(|user| !user.dormant && user.groups.contains(&group.id));
    let (wanted, blocked) = within_quota(settings, (group, staying), &kept, users);
    let wanted = BTreeSet::from_iter(
        wanted
            .into_iter()
            .map(|rule| apart_from_inherited(rule, group, settings)),
    );
    let is_superseded = |old: &&Rule| wanted.iter().any(|new| new.covers(old));
    let superseded = kept.into_iter().filter(is_superseded);
    let old = superseded.chain(open_to_change);
    let dead = old.filter(|old| !wanted.contains(old));
    let mut dead: Rules = dead.map(|rule| (rule.clone(), FOLDED.into())).collect();

    // The other controller's rules are its own, unless they keep a group from being deleted.
    let is_obsolete = |source: &GroupId| {
        let mut owners = all.iter().filter(|user| user.sources.contains(source));
        let is_external = groups
            .get(source)
            .is_some_and(|group| is_of_one_balancer(&group.tags));
        let is_retired = |ingress: &&NodeIngress| !ingress.folds || !ingress.needs.is_empty();
        is_external
            && owners.any(is_retired)
            && !is_uncertain(source)
            && !all.iter().any(|ingress| folds_from(ingress, source))
    };
    let obsolete = described(INHERITED).filter(|rule| rule.source_group().is_some_and(is_obsolete));
    dead.extend(obsolete.map(|rule| (rule.clone(), INHERITED.into())));

    let added = wanted
        .into_iter()
        .filter(|rule| !group.ingress.contains_key(rule));
    let added = added.map(|rule| (rule, FOLDED.into())).collect();
    Change {
        added,
        dead,
        blocked,
    }
}

/// The shared rules for as many users as fit, the least demanding first. A user that does not fit keeps
/// the ports that are open to it now.
fn within_quota<'a>(
    settings: &Settings,
    (group, staying): (&SecurityGroup, &[&Rule]),
    kept: &[&Rule],
    users: impl Iterator<Item = &'a NodeIngress>,
) -> (BTreeSet<Rule>, Vec<(&'a NodeIngress, usize)>) {
    let shared = group.ingress.iter().filter(|(_, text)| *text == FOLDED);
    let present: BTreeSet<_> = shared.map(|(rule, _)| rule.clone()).collect();
    let joined = |old: &BTreeSet<Rule>, new: &[&Rule]| {
        fold(
            old.iter().chain(new.iter().copied()),
            settings.guardrails.node_ports,
        )
    };
    let fits = |wanted: &BTreeSet<Rule>| {
        let new = Vec::from_iter(
            wanted
                .iter()
                .filter(|rule| !group.ingress.contains_key(rule)),
        );
        new.is_empty()
            || quota_used(staying.iter().copied().chain(new)) <= settings.quotas.rules_per_group
    };
    let (mut open, mut lacking) = (kept.to_vec(), Vec::new());
    for user in users {
        let needs = user
            .folded_needs()
            .filter(|need| !is_met_by_others(need, user, group));
        let (met, unmet): (Vec<_>, Vec<_>) =
            needs.partition(|need| present.iter().any(|rule| rule.covers(need)));
        open.extend(met);
        lacking.extend((!unmet.is_empty()).then_some((user, unmet)));
    }
    lacking.sort_by_key(|(_, unmet)| unmet.len());
    let narrowest = joined(&BTreeSet::new(), &open);
    let mut in_use = present;
    in_use.retain(|rule| open.iter().any(|need| rule.covers(need)));
    let mut wanted = if fits(&narrowest) { narrowest } else { in_use };
    let mut blocked = Vec::new();
    for (user, unmet) in lacking {
        match joined(&wanted, &unmet) {
            wider if fits(&wider) => wanted = wider,
            wider => blocked.push((user, wider.difference(&wanted).count())),
        }
    }
    (wanted, blocked)
}

/// EC2 holds a rule only once, and the other controller revokes its own when it pleases. So where that has
/// the very rule that is wanted, elbow's takes in one more port, if the guardrail allows that.
fn apart_from_inherited(rule: Rule, group: &SecurityGroup, settings: &Settings) -> Rule {
    let is_taken = group
        .ingress
        .get(&rule)
        .is_some_and(|text| text == INHERITED);
    let Some((protocol, first, last)) = rule.traffic.as_range().filter(|_| is_taken) else {
        return rule;
    };
    let (first, last) = last
        .checked_add(1)
        .map_or((first.saturating_sub(1), last), |next| (first, next));
    let is_allowed = settings
        .guardrails
        .node_ports
        .is_none_or(|range| range.contains(first) && range.contains(last));
    if is_allowed {
        Rule::new(Traffic::range(protocol, first, last), &rule.peer)
    } else {
        rule
    }
}

fn folds_from(ingress: &NodeIngress, source: &GroupId) -> bool {
    let mut needs = ingress.folded_needs();
    needs.any(|need| need.source_group() == Some(source))
}

/// A load balancer that elbow made does not count on the other controller, which may still be
/// running for Ingresses, and then narrows its rules to those.
fn is_met_by_others(need: &Rule, ingress: &NodeIngress, group: &SecurityGroup) -> bool {
    let is_dependable =
        |text: &str| text != FOLDED && (text != INHERITED || ingress.may_inherit(&group.id, need));
    let mut rules = group.ingress.iter();
    rules.any(|(rule, text)| rule.covers(need) && is_dependable(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::rules::Peer;
    use crate::model::node_ingress::Purpose;
    use crate::plan::testing::settings;

    fn rule(first: Port, last: Port) -> Rule {
        let backend = Peer::Group("sg-backend".into());
        Rule::new(Traffic::range("tcp", first, last), &backend)
    }

    fn user(port: Port) -> NodeIngress {
        NodeIngress {
            needs: vec![(rule(port, port), Purpose::Client)],
            groups: ["sg-nodes".into()].into(),
            folds: true,
            ..NodeIngress::default()
        }
    }

    fn changes(
        live: (Rule, &str),
        users: &[&NodeIngress],
        has_undeclared_users: bool,
    ) -> [Vec<Rule>; 2] {
        let group = SecurityGroup {
            id: "sg-nodes".into(),
            ingress: [(live.0, live.1.into())].into(),
            ..SecurityGroup::default()
        };
        let staying = Vec::from_iter(group.ingress.keys());
        let Change { added, dead, .. } = plan(
            &settings(),
            &Groups::new(),
            (&group, &staying),
            users,
            |_| has_undeclared_users,
        );
        [added, dead].map(|rules| rules.into_keys().collect())
    }

    #[test]
    fn the_rule_follows_the_lowest_and_highest_port() {
        let changes = changes((rule(80, 9000), FOLDED), &[&user(443), &user(9090)], false);
        assert_eq!(changes, [[rule(443, 9090)], [rule(80, 9000)]]);
    }

    #[test]
    fn it_only_widens_while_a_user_is_unknown() {
        let live = || (rule(80, 9000), FOLDED);
        assert_eq!(changes(live(), &[&user(443)], true), [[], []]);
        assert_eq!(
            changes(live(), &[&user(9090)], true),
            [[rule(80, 9090)], [rule(80, 9000)]]
        );
    }

    #[test]
    fn it_stays_as_it_is_in_a_full_group() {
        let mut settings = settings();
        settings.quotas.rules_per_group = 1;
        let group = SecurityGroup {
            id: "sg-nodes".into(),
            ingress: [(rule(80, 443), FOLDED.into())].into(),
            ..SecurityGroup::default()
        };
        let (old, new, staying) = (user(443), user(9090), Vec::from_iter(group.ingress.keys()));
        let change = plan(
            &settings,
            &Groups::new(),
            (&group, &staying),
            &[&old, &new],
            |_| false,
        );
        assert_eq!((change.added.len(), change.dead.len()), (0, 0));
        assert_eq!(change.blocked, [(&new, 1)]);
    }

    #[test]
    fn a_rule_that_has_no_user_goes_even_from_a_full_group() {
        let mut settings = settings();
        settings.quotas.rules_per_group = 2;
        let unused = Rule::new(Traffic::Tcp(80), &Peer::Group("sg-gone".into()));
        let group = SecurityGroup {
            id: "sg-nodes".into(),
            ingress: [rule(80, 443), unused.clone()]
                .map(|rule| (rule, FOLDED.into()))
                .into(),
            ..SecurityGroup::default()
        };
        let (user, staying) = (user(443), Vec::from_iter(group.ingress.keys()));
        let change = plan(
            &settings,
            &Groups::new(),
            (&group, &staying),
            &[&user],
            |_| false,
        );
        assert_eq!(Vec::from_iter(change.dead.into_keys()), [unused]);
    }

    #[test]
    fn only_an_adopted_load_balancer_counts_on_the_other_controller() {
        let live = || (rule(80, 9000), INHERITED);
        let mut adopted = user(443);
        adopted.inherits = true;
        assert_eq!(changes(live(), &[&adopted], false), [[], []]);
        assert_eq!(
            changes(live(), &[&user(443)], false),
            [vec![rule(443, 443)], vec![]]
        );
    }

    #[test]
    fn and_only_for_what_it_needed_when_it_was_adopted() {
        let adopted = |port| NodeIngress {
            inherits: true,
            ..user(port)
        };
        let first = adopted(443).after(None);
        let adds = |port| {
            changes(
                (rule(80, 9000), INHERITED),
                &[&adopted(port).after(Some(&first))],
                false,
            )[0]
            .clone()
        };
        assert_eq!([443, 3000].map(adds), [vec![], vec![rule(3000, 3000)]]);
    }

    #[test]
    fn a_rule_that_the_other_controller_has_is_not_taken_for_elbows() {
        assert_eq!(
            changes((rule(3000, 3000), INHERITED), &[&user(3000)], false),
            [vec![rule(3000, 3001)], vec![]]
        );
    }

    #[test]
    fn a_port_outside_the_node_ports_opens_no_other() {
        let needs = [80, 30001, 30009].map(|port| rule(port, port));
        let folded = fold(&needs, "30000-32767".parse().ok());
        assert_eq!(folded, [rule(80, 80), rule(30001, 30009)].into());
    }
}
