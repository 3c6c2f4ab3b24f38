//! The lease and state of the node rules' writer.

use elbow_core::base::ids::GroupId;
use elbow_core::base::{Millis, SECOND};
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::Groups;
use elbow_core::cloud::rules::Rule;
use elbow_core::plan::node_rules::BorrowedGroups;
use serde::{Deserialize, Serialize};

use super::recent::Recent;
use super::{IfDamaged, Lease, SHARED, Slot, Store};
use crate::error::Error;
use crate::world::World;

pub(crate) const KEY: &str = "node-rules";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeRulesState {
    pub recent: Recent<RuleWrite>,
    pub borrowed: BorrowedGroups,
}

/// A rule with its description, or without one if it was revoked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RuleWrite(GroupId, Rule, Option<String>);

impl Recent<RuleWrite> {
    pub fn record_action(&mut self, now: Millis, action: &Action) {
        let Some((group, rules)) = action.rules() else {
            return;
        };
        let is_present = !matches!(action, Action::Revoke { .. });
        let write = |(rule, text): (&Rule, &String)| {
            let description = is_present.then(|| text.clone());
            RuleWrite(group.clone(), rule.clone(), description)
        };
        self.record(now, rules.iter().map(write));
    }

    pub fn lay_over(&self, groups: &mut Groups) {
        for RuleWrite(group, rule, description) in self.writes() {
            let Some(group) = groups.get_mut(group) else {
                continue;
            };
            match description {
                Some(description) => group.ingress.insert(rule.clone(), description.clone()),
                None => group.ingress.remove(rule),
            };
        }
    }
}

impl<W: World> Store<'_, W> {
    pub async fn lease_node_rules(&self) -> Result<Lease<NodeRulesState>, Error> {
        self.acquire(SHARED, KEY, 10 * SECOND, IfDamaged::Replace)
            .await
    }

    pub async fn borrowed_groups(&self) -> Result<BorrowedGroups, Error> {
        let slot: Option<Slot<NodeRulesState>> = self.load_cached(SHARED, KEY).await?;
        Ok(slot.unwrap_or_default().state.borrowed)
    }
}
