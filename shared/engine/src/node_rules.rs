//! The one writer of the nodes' security groups.

use std::collections::BTreeMap;

use elbow_core::base::ids::GroupId;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::Groups;
use elbow_core::cloud::rules::{Rule, Rules, Traffic};
use elbow_core::model::node_ingress::NodeIngress;
use elbow_core::plan::node_rules::{self, BorrowedGroups, is_borrowed};
use futures::future::join_all;
use futures::try_join;
use serde::{Deserialize, Serialize};

use crate::apply::{Failures, Run};
use crate::recent::Recent;
use crate::store::{IfDamaged, Lease, SHARED, Slot};
use crate::world::World;
use crate::{Engine, Error, SECOND};

const KEY: &str = "node-rules";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    recent: Recent<Write>,
    borrowed: BorrowedGroups,
}

/// A rule with its description, or without one if it was revoked.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Write(GroupId, Rule, Option<String>);

/// The load balancers whose rules are not as they should be, by name.
pub(crate) type Troubles = BTreeMap<String, Error>;

fn rules_of(action: &Action) -> Option<(&GroupId, &Rules)> {
    match action {
        Action::Authorize { group, rules, .. }
        | Action::Revoke { group, rules, .. }
        | Action::Relabel { group, rules } => Some((group, rules)),
        _ => None,
    }
}

impl<W: World> Engine<'_, W> {
    /// Brings the node rules in line with the access that each load balancer has saved.
    pub(crate) async fn sync_node_rules(&self, cause: &'static str) -> Result<Troubles, Error> {
        let mut lease: Lease<State> = self.acquire(SHARED, KEY, 10 * SECOND, IfDamaged::Replace).await?;
        let troubles = self.write_node_rules(&mut lease, cause).await;
        self.release(lease).await.and(troubles)
    }

    pub(crate) async fn borrowed_groups(&self) -> Result<BorrowedGroups, Error> {
        let stored = self.load_cached::<Slot<State>>(SHARED, KEY).await?;
        Ok(stored.map(|stored| stored.value.state.borrowed).unwrap_or_default())
    }

    async fn write_node_rules(
        &self,
        lease: &mut Lease<State>,
        cause: &'static str,
    ) -> Result<Troubles, Error> {
        self.catch_up(&mut lease.state.recent).await;
        let (states, mut groups) = try_join!(self.balancer_states(), self.groups())?;
        for Write(group, rule, description) in lease.state.recent.writes() {
            let Some(group) = groups.get_mut(group) else { continue };
            match description {
                Some(description) => group.ingress.insert(rule.clone(), description.clone()),
                None => group.ingress.remove(rule),
            };
        }
        let owned: Vec<_> = states
            .slots
            .into_values()
            .filter_map(|slot| slot.state.memory.access)
            .map(NodeIngress::born)
            .collect();
        let accesses: Vec<_> = owned.iter().collect();
        if lease.state.borrowed.is_behind(&groups, &accesses) {
            let (classic, instances) = try_join!(self.classic_balancers(), self.instances())?;
            lease.state.borrowed.learn(&groups, &accesses, &classic, &instances);
            self.save(lease).await?;
        }
        let State { recent, borrowed } = &mut lease.state;
        if states.unreadable.is_empty() {
            borrowed.forget_unnamed(&accesses);
        }
        // Load balancers that have not declared what they need are read only if they could lose by it.
        let mut plan = node_rules::plan(self.settings, &groups, &accesses, borrowed.spared(&accesses, &[]));
        let planned = |test: &dyn Fn(&Action) -> bool| plan.groups.iter().flatten().any(test);
        let (mut classic, mut stand_ins) = (Vec::new(), Vec::new());
        if planned(&|action| closes_to_shared_group(action, &groups)) {
            classic = self.classic_balancers().await?;
        }
        if planned(&|action| node_rules::may_close_to_undeclared(action, &groups, &accesses)) {
            stand_ins = node_rules::undeclared(&groups, &accesses, &self.target_groups().await?);
        }
        if !classic.is_empty() || !stand_ins.is_empty() {
            let everyone: Vec<_> = accesses.iter().copied().chain(&stand_ins).collect();
            plan = node_rules::plan(self.settings, &groups, &everyone, borrowed.spared(&accesses, &classic));
        }

        let run = Run::new(KEY, cause);
        let outcomes =
            join_all(plan.groups.into_iter().map(|actions| self.edit_group(&run, actions, &accesses))).await;
        let mut troubles: Troubles =
            plan.blocked.into_iter().map(|(name, message)| (name, Error::Blocked(message.text))).collect();
        let (done, failures): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
        for action in done.iter().flatten() {
            let Some((group, rules)) = rules_of(action) else { continue };
            let present = !matches!(action, Action::Revoke { .. });
            recent.record(
                self.now(),
                rules
                    .iter()
                    .map(|(rule, text)| Write(group.clone(), rule.clone(), present.then(|| text.clone()))),
            );
        }
        for (action, error) in failures.iter().flatten() {
            if !error.is_rejection() {
                recent.lose_track(self.now());
            }
            let let_down = node_rules::let_down(action, error.is_rejection(), &accesses);
            troubles.extend(let_down.iter().map(|access| (access.balancer.clone(), error.clone())));
        }
        Ok(troubles)
    }

    /// Returns the parts of the calls that went through, and those that failed.
    async fn edit_group(
        &self,
        run: &Run,
        actions: Vec<Action>,
        accesses: &[&NodeIngress],
    ) -> (Vec<Action>, Failures) {
        let (mut made, mut failures) = (Vec::new(), Failures::new());
        for mut action in actions {
            if let Action::Revoke { rules, .. } = &mut action {
                let stuck: Vec<_> = failures
                    .iter()
                    .flat_map(|(failed, _)| node_rules::let_down(failed, true, accesses))
                    .collect();
                *rules = node_rules::without_paths_of(&stuck, rules);
                if rules.is_empty() {
                    continue;
                }
            }
            for (failed, error) in self.write_rules(run, action, &mut made).await {
                let shares = node_rules::one_call_each(&failed, accesses);
                if shares.is_empty() || !error.is_rejection() {
                    failures.push((failed, error));
                    continue;
                }
                for share in shares {
                    failures.extend(self.write_rules(run, share, &mut made).await);
                }
            }
        }
        (made, failures)
    }

    /// Makes a call, adds the part that went through to `made`, and returns the rest.
    async fn write_rules(&self, run: &Run, mut action: Action, made: &mut Vec<Action>) -> Failures {
        // A rule that two load balancers share is there after the first one's call.
        if let Action::Authorize { rules, .. } = &mut action {
            for (_, earlier) in
                made.iter().filter(|made| matches!(made, Action::Authorize { .. })).filter_map(rules_of)
            {
                rules.retain(|rule, _| !earlier.contains_key(rule));
            }
            if rules.is_empty() {
                return Failures::new();
            }
        }
        let failures = self.write_each(run, &action).await;
        if let Action::Authorize { rules, .. }
        | Action::Revoke { rules, .. }
        | Action::Relabel { rules, .. } = &mut action
        {
            for (_, failed) in failures.iter().filter_map(|(failed, _)| rules_of(failed)) {
                rules.retain(|rule, _| !failed.contains_key(rule));
            }
        }
        made.push(action);
        failures
    }
}

/// Whether an action shuts out a group that users named. A load balancer that elbow does not know
/// of may have that group too.
fn closes_to_shared_group(action: &Action, groups: &Groups) -> bool {
    let Action::Revoke { rules, .. } = action else { return false };
    let mut sources = rules.keys().filter(|rule| rule.traffic == Traffic::All).filter_map(Rule::source_group);
    sources.any(|source| is_borrowed(source, groups))
}
