//! Keeps the failure of a call on a shared group to the load balancers that it is about.

use std::collections::BTreeSet;

use crate::base::ids::GroupId;
use crate::cloud::action::Action;
use crate::cloud::ec2::Groups;
use crate::cloud::rules::{Rule, Rules};
use crate::model::node_ingress::{FOLDED, MTU, NodeIngress, Purpose};

impl NodeIngress {
    fn needs_in(&self, group: &GroupId) -> impl Iterator<Item = &(Rule, Purpose)> {
        let adds_there = !self.dormant && self.groups.contains(group);
        self.needs
            .iter()
            .filter(move |(_, purpose)| adds_there && *purpose != Purpose::CoveredHealth)
    }

    fn is_named_by(&self, rule: &Rule, description: &str) -> bool {
        self.is_described_in(rule, description)
            || rule
                .source_group()
                .is_some_and(|source| self.sources.contains(source))
    }

    fn shares(&self, rule: &Rule, description: &str) -> bool {
        description == FOLDED && self.folded_needs().any(|need| need.peer == rule.peer)
    }

    /// Those of these new rules without which it cannot serve. A shared rule is not among them while
    /// the one that it replaces admits this load balancer.
    fn share_of(&self, group: &GroupId, rules: &Rules, live: &Groups) -> Rules {
        let present = || {
            live.get(group)
                .into_iter()
                .flat_map(|group| group.ingress.keys())
        };
        let mut share = Rules::new();
        for (need, purpose) in self.needs_in(group) {
            for (rule, text) in rules {
                if text != FOLDED && rule == need {
                    share.insert(rule.clone(), purpose.description(&self.balancer));
                } else if text == FOLDED
                    && rule.covers(need)
                    && !present().any(|old| old.covers(need))
                {
                    share.insert(rule.clone(), text.clone());
                }
            }
        }
        share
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
    live: &Groups,
) -> Vec<&'a NodeIngress> {
    // Neither a path MTU rule nor a rule's new description says whose it was.
    let is_relabelling = matches!(failed, Action::Relabel { .. });
    let is_let_down = |ingress: &&NodeIngress| match failed {
        Action::Authorize { group, rules, .. } => {
            let may_be_the_cause = || rules.iter().any(|(rule, text)| ingress.shares(rule, text));
            !ingress.share_of(group, rules, live).is_empty() || (!is_final && may_be_the_cause())
        }
        Action::Revoke { rules, .. } | Action::Relabel { rules, .. } => {
            rules.iter().any(|(rule, text)| {
                let may_be_the_maker = || {
                    is_relabelling || ingress.depends_on(rule, text) || ingress.shares(rule, text)
                };
                ingress.is_named_by(rule, text) || (!is_final && may_be_the_maker())
            })
        }
        _ => false,
    };
    ingresses.iter().copied().filter(is_let_down).collect()
}

/// Splits a call that AWS rejected into one for each load balancer in it, the smallest first, so
/// that one load balancer's rules fail alone. Nothing, if it was for only one.
pub fn one_call_each(rejected: &Action, ingresses: &[&NodeIngress], live: &Groups) -> Vec<Action> {
    let Action::Authorize {
        group,
        direction,
        rules,
    } = rejected
    else {
        return Vec::new();
    };
    let share = |ingress: &&NodeIngress| ingress.share_of(group, rules, live);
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

/// The shared rules of a rejected call that none of the calls `made` in its place has added.
pub fn left_unmade(mut rejected: Action, made: &[Action]) -> Option<Action> {
    let Action::Authorize { rules, .. } = &mut rejected else {
        return None;
    };
    let is_made = |rule: &Rule| {
        made.iter()
            .filter_map(Action::rules)
            .any(|(_, rules)| rules.contains_key(rule))
    };
    rules.retain(|rule, text| text == FOLDED && !is_made(rule));
    (!rules.is_empty()).then_some(rejected)
}

/// The rules that may still be revoked after these calls have `failed`. A load balancer whose new path
/// did not open keeps its old one, and a shared rule stays unless its successor is there.
pub fn still_to_revoke(
    dead: &Rules,
    failed: &[&Action],
    ingresses: &[&NodeIngress],
    live: &Groups,
) -> Rules {
    let stuck = Vec::from_iter(
        failed
            .iter()
            .flat_map(|action| let_down(action, true, ingresses, live)),
    );
    let has_no_successor = |old: &Rule| {
        let mut missing = failed
            .iter()
            .filter_map(|action| action.rules())
            .flat_map(|(_, rules)| rules);
        missing.any(|(rule, text)| text == FOLDED && rule.peer == old.peer)
    };
    let is_kept = |rule: &Rule, text: &str| {
        (text == FOLDED && has_no_successor(rule))
            || stuck.iter().any(|ingress| ingress.is_named_by(rule, text))
    };
    let kept = dead.iter().filter(|(rule, text)| is_kept(rule, text));
    let kept_peers: BTreeSet<_> = kept.map(|(rule, _)| &rule.peer).collect();
    let mut revoked = dead.clone();
    revoked.retain(|rule, text| {
        let serves_a_kept_rule = text.starts_with(MTU) && kept_peers.contains(&rule.peer);
        !is_kept(rule, text) && !serves_a_kept_rule
    });
    revoked
}
