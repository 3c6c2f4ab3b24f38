//! In a target group that someone else owns, elbow touches only what is the cluster's, and only with consent.

use std::collections::BTreeSet;

use elbow_core::cloud::action::Action;
use elbow_core::cloud::rules::{Peer, Traffic};
use elbow_core::cloud::target::{Health, Target};

use super::Judge;
use crate::aws::{Account, LENDER, targets_in};
use crate::cluster::{Binding, POD_PORTS};
use crate::verify::ensure;

#[derive(Clone, Debug, Default)]
pub(crate) struct Bindings {
    /// The targets that a binding has asked for ever since the last rest, without being edited.
    pub steady: BTreeSet<(Binding, Target)>,
    /// The UIDs of the bindings that have been let in at some rest. No rule is owed to any other.
    pub admitted: BTreeSet<String>,
    /// The names of the groups that have never let the cluster in.
    pub closed: BTreeSet<&'static str>,
    /// Other people's.
    pub foreign: BTreeSet<Target>,
}

impl Judge {
    /// IAM may refuse it, but elbow must not even try.
    pub fn review_attempt(&self, action: &Action, aws: &Account) -> Result<(), String> {
        let Some((arn, targets)) = targets_in(action) else {
            return Ok(());
        };
        let is_closed = self
            .bindings
            .closed
            .iter()
            .any(|name| aws.lent(name).arn == *arn);
        let is_foreign = targets
            .iter()
            .any(|target| self.bindings.foreign.contains(target));
        ensure(!is_closed && !is_foreign, || {
            format!("this is not the cluster's: {action}")
        })
    }

    pub(super) fn review_bindings(
        &self,
        action: &Action,
        before: &Account,
        after: &Account,
    ) -> Result<(), String> {
        if let Action::Authorize { rules, .. } = action {
            for (rule, _) in rules.iter().filter(|(_, text)| text.contains("binding/")) {
                let is_own_port = matches!(rule.traffic, Traffic::Tcp(port) if port >= 30000 || POD_PORTS.contains(&port));
                ensure(
                    is_own_port && rule.peer == Peer::Group(LENDER.into()),
                    || format!("a binding has opened the nodes: {rule}"),
                )?;
            }
        }

        let is_steady = |target: &Target| match target {
            Target::NodePort(id, _) | Target::Instance(id) => self.steady.contains_key(id),
            Target::Ip { address, .. } => self.steady_pods.contains_key(address),
        };
        for (binding, target) in self
            .bindings
            .steady
            .iter()
            .filter(|(_, target)| is_steady(target))
        {
            let [was, is] = [before, after].map(|aws| {
                aws.lent_health(aws.lent(binding.group), after.now)
                    .remove(target)
            });
            let is_there = |health: &Option<Health>| {
                health
                    .as_ref()
                    .is_some_and(|health| *health != Health::Draining)
            };
            let is_cut_off = binding.sources.contains(&LENDER)
                && self.bindings.admitted.contains(&binding.uid)
                && was == Some(Health::Healthy)
                && is != was;
            ensure(!is_cut_off && (is_there(&is) || !is_there(&was)), || {
                format!(
                    "{} still asks for {target}, which is now {is:?}",
                    binding.name
                )
            })?;
        }
        Ok(())
    }
}
