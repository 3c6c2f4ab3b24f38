//! Keeps the failure of a call on a shared group to the load balancers that it is about.

use std::collections::BTreeSet;

use crate::base::ids::GroupId;
use crate::cloud::action::Action;
use crate::cloud::rules::{Rule, Rules};
use crate::model::node_ingress::{FOLDED, MTU, NodeIngress, Purpose, described};

impl NodeIngress {
    fn needs_in(&self, group: &GroupId) -> impl Iterator<Item = &(Rule, Purpose)> {
        let adds_there = !self.dormant && self.groups.contains(group);
        self.needs
            .iter()
            .filter(move |(_, purpose)| adds_there && *purpose != Purpose::CoveredHealth)
    }

    fn is_named_by(&self, rule: &Rule, description: &str) -> bool {
        described(rule, description).is_some_and(|(balancer, _)| balancer == self.balancer)
            || rule
                .source_group()
                .is_some_and(|source| self.sources.contains(source))
            || (description == FOLDED && self.folded_needs().any(|need| need.peer == rule.peer))
    }
}

/// The load balancers whose work is not done, because this call failed.
///
/// A failure that is going to pass has everyone who may be concerned try again. One that is `final`
/// touches only those whose own rules are in the call.
pub fn let_down<'a>(
    failed: &Action,
    is_final: bool,
    ingresses: &[&'a NodeIngress],
) -> Vec<&'a NodeIngress> {
    // Neither a path MTU rule nor a rule's new description says whose it was.
    let is_relabelling = matches!(failed, Action::Relabel { .. });
    let is_let_down = |ingress: &&NodeIngress| match failed {
        Action::Authorize { group, rules, .. } => ingress.needs_in(group).any(|(need, _)| {
            let mut rules = rules.iter();
            rules.any(|(rule, text)| rule == need || (text == FOLDED && rule.covers(need)))
        }),
        Action::Revoke { rules, .. } | Action::Relabel { rules, .. } => {
            rules.iter().any(|(rule, text)| {
                let may_be_the_maker = || is_relabelling || ingress.depends_on(rule, text);
                ingress.is_named_by(rule, text) || (!is_final && may_be_the_maker())
            })
        }
        _ => false,
    };
    ingresses.iter().copied().filter(is_let_down).collect()
}

/// Splits a call that AWS rejected into one for each load balancer in it, the smallest first, so
/// that one load balancer's rules fail alone. Nothing, if it was for only one.
pub fn one_call_each(rejected: &Action, ingresses: &[&NodeIngress]) -> Vec<Action> {
    let Action::Authorize {
        group,
        direction,
        rules,
    } = rejected
    else {
        return Vec::new();
    };
    let share = |ingress: &&NodeIngress| -> Rules {
        let needs = ingress
            .needs_in(group)
            .filter(|(need, _)| rules.get(need).is_some_and(|text| text != FOLDED));
        needs
            .map(|(need, purpose)| (need.clone(), purpose.description(&ingress.balancer)))
            .collect()
    };
    let mut shares: Vec<_> = ingresses.iter().map(share).collect();
    shares.retain(|rules| !rules.is_empty());
    if shares.len() < 2 {
        return Vec::new();
    }
    shares.sort_by_key(Rules::len);
    let call = |rules| Action::Authorize {
        group: group.clone(),
        direction: *direction,
        rules,
    };
    shares.into_iter().map(call).collect()
}

/// The rules that may still be revoked. A load balancer whose new path did not open keeps its old one.
pub fn without_paths_of(stuck: &[&NodeIngress], dead: &Rules) -> Rules {
    let is_kept =
        |rule: &Rule, text: &str| stuck.iter().any(|ingress| ingress.is_named_by(rule, text));
    let kept = dead.iter().filter(|(rule, text)| is_kept(rule, text));
    let kept_peers: BTreeSet<_> = kept.map(|(rule, _)| &rule.peer).collect();
    let mut revoked = dead.clone();
    revoked.retain(|rule, text| {
        let serves_a_kept_rule = text.starts_with(MTU) && kept_peers.contains(&rule.peer);
        !is_kept(rule, text) && !serves_a_kept_rule
    });
    revoked
}
