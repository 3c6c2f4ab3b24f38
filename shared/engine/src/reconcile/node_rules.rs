//! The one writer of the nodes' security groups.

use std::cell::Cell;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::BTreeSet;

use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::Groups;
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::model::node_ingress::{NodeIngress, User};
use elbow_core::plan::node_rules::{self, BorrowedGroups, Plan};
use futures::future::join_all;
use futures::lock::Mutex;
use futures::try_join;

use super::Context;
use crate::cloud::{Failures, Run};
use crate::error::Error;
use crate::runtime::Named;
use crate::store::node_rules::{KEY, NodeRulesState, RuleWrite};
use crate::store::{Lease, Recent};
use crate::world::World;

/// Those whose rules are not as they should be.
pub(crate) type Troubles = BTreeMap<User, Error>;

/// What each load balancer needs, and the security groups as they were read.
type Needs<'a> = (&'a [&'a NodeIngress], &'a Groups);

/// Brings the node rules in line with what each load balancer has saved that it needs.
///
/// `askers` are the needs of the leased load balancers for whose sake this is done. Where rules only
/// have to be added for those, the other load balancers are not read.
pub(crate) async fn sync(
    cx: &Context<'_, impl World>,
    cause: &'static str,
    askers: Option<&[NodeIngress]>,
) -> Result<Troubles, Error> {
    let mut lease = cx.store.lease_node_rules().await?;
    let troubles = sync_leased(cx, &mut lease, cause, askers).await;
    cx.store.release(lease).await.and(troubles)
}

/// The Services that this invocation works for, by the names of their load balancers.
#[derive(Default)]
pub(crate) struct Users(RefCell<BTreeMap<String, Named>>);

impl Users {
    pub fn add<'a>(&self, ingresses: impl IntoIterator<Item = &'a NodeIngress>, about: &[Named]) {
        let entry =
            |ingress: &NodeIngress| Some((ingress.balancer.clone(), about.first()?.clone()));
        self.0
            .borrow_mut()
            .extend(ingresses.into_iter().filter_map(entry));
    }

    fn served_by(&self, action: &Action, (ingresses, live): Needs<'_>) -> Vec<Named> {
        let (users, known) = (
            node_rules::let_down(action, false, ingresses, live),
            self.0.borrow(),
        );
        let named = users
            .iter()
            .filter_map(|ingress| known.get(&ingress.balancer));
        Vec::from_iter(BTreeSet::from_iter(named.cloned()))
    }
}

/// The turns that one invocation has taken in [`sync_together`].
#[derive(Default)]
pub(crate) struct Turns {
    begun: Cell<usize>,
    /// What came of the latest. It is locked while a turn is under way.
    outcome: Mutex<Option<Result<Troubles, Error>>>,
}

/// The same for work that runs side by side. A turn reads all that was saved before it began, so
/// those who have waited for one turn share the next.
pub(crate) async fn sync_together(
    cx: &Context<'_, impl World>,
    cause: &'static str,
) -> Result<Troubles, Error> {
    let Turns { begun, outcome } = &cx.node_rule_turns;
    let begun_before = begun.get();
    let mut outcome = outcome.lock().await;
    if let Some(outcome) = outcome.as_ref().filter(|_| begun.get() > begun_before) {
        return outcome.clone();
    }
    *outcome = None;
    begun.set(begun.get() + 1);
    outcome.insert(sync(cx, cause, None).await).clone()
}

async fn sync_leased(
    cx: &Context<'_, impl World>,
    lease: &mut Lease<NodeRulesState>,
    cause: &'static str,
    askers: Option<&[NodeIngress]>,
) -> Result<Troubles, Error> {
    lease.state.recent.catch_up(cx.runtime).await;
    let mut groups = cx.reader.groups().await?;
    lease.state.recent.lay_over(&mut groups);
    if let Some(askers) = askers {
        let ingresses: Vec<_> = askers.iter().collect();
        let NodeRulesState { recent, borrowed } = &mut lease.state;
        let spared = borrowed.spared(&ingresses, &[]);
        let plan = node_rules::plan(cx.settings, &groups, &ingresses, spared);
        let will_do = plan.only_adds();
        // What is known of users' own groups is learnt and forgotten only with everyone in view.
        if will_do && borrowed.is_unused(&groups, &ingresses) {
            return Ok(apply(cx, recent, plan, (&ingresses, &groups), cause).await);
        }
    }

    let states = cx.store.balancer_states().await?;
    let declared: Vec<_> = states
        .node_ingress()
        .map(NodeIngress::without_pending)
        .collect();
    let ingresses: Vec<_> = declared.iter().collect();
    if lease.state.borrowed.is_behind(&groups, &ingresses) {
        let (classic, instances) = try_join!(
            cx.reader.classic_balancers(|_| false),
            cx.reader.instances()
        )?;
        let borrowed = &mut lease.state.borrowed;
        borrowed.learn(&groups, &ingresses, &classic, &instances);
        cx.store.save(lease).await?;
    }
    let NodeRulesState { recent, borrowed } = &mut lease.state;
    if states.unreadable.is_empty() {
        borrowed.forget_unnamed(&ingresses);
    }
    let plan = plan(cx, &groups, &ingresses, borrowed).await?;
    Ok(apply(cx, recent, plan, (&ingresses, &groups), cause).await)
}

async fn apply(
    cx: &Context<'_, impl World>,
    recent: &mut Recent<RuleWrite>,
    plan: Plan,
    (ingresses, live): Needs<'_>,
    cause: &'static str,
) -> Troubles {
    let edit = |actions| edit_group(cx, cause, actions, (ingresses, live));
    let outcomes = join_all(plan.groups.into_iter().map(edit)).await;
    let mut troubles: Troubles = plan
        .blocked
        .into_iter()
        .map(|(user, message)| (user, Error::Blocked(message.text)))
        .collect();
    let (done, failures): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
    for action in done.iter().flatten() {
        recent.record_action(cx.now(), action);
    }
    for (action, error) in failures.iter().flatten() {
        if !error.is_rejection() {
            recent.lose_track(cx.now());
        }
        for ingress in node_rules::let_down(action, error.is_rejection(), ingresses, live) {
            troubles.insert(ingress.user(), error.clone());
        }
    }
    troubles
}

/// Load balancers that have not declared what they need are read only if they could lose by it.
async fn plan(
    cx: &Context<'_, impl World>,
    groups: &Groups,
    ingresses: &[&NodeIngress],
    borrowed: &BorrowedGroups,
) -> Result<Plan, Error> {
    let spared = borrowed.spared(ingresses, &[]);
    let plan = node_rules::plan(cx.settings, groups, ingresses, spared);
    let actions = || plan.groups.iter().flatten();
    let mut others = ObservedBalancers::default();
    if actions().any(|action| node_rules::closes_to_borrowed(action, groups)) {
        others.classic = cx.reader.classic_balancers(|_| false).await?;
    }
    if actions().any(|action| node_rules::may_close_to_undeclared(action, groups, ingresses)) {
        others.target_groups = cx.reader.target_groups().await?;
    }
    if actions().any(node_rules::may_narrow_for_undeclared) {
        others.network = cx.reader.network_balancers().await?;
        if cx.settings.ingresses {
            (others.application, others.target_groups) =
                try_join!(cx.reader.application_balancers(), cx.reader.target_groups())?;
        }
    }
    if others.classic.is_empty() && others.network.is_empty() && others.target_groups.is_empty() {
        return Ok(plan);
    }
    let plan =
        node_rules::plan_beside_undeclared(cx.settings, groups, ingresses, borrowed, &others);
    Ok(plan)
}

/// Returns the parts of the calls that went through, and those that failed.
async fn edit_group(
    cx: &Context<'_, impl World>,
    cause: &'static str,
    actions: Vec<Action>,
    (ingresses, live): Needs<'_>,
) -> (Vec<Action>, Failures) {
    let (mut made, mut failures) = (Vec::new(), Failures::new());
    for mut action in actions {
        if let Action::Revoke { rules, .. } = &mut action {
            let failed = Vec::from_iter(failures.iter().map(|(failed, _)| failed));
            *rules = node_rules::still_to_revoke(rules, &failed, ingresses, live);
            if rules.is_empty() {
                continue;
            }
        }
        let users = cx.node_rule_users.served_by(&action, (ingresses, live));
        let run = &Run::new(KEY, cause).on_behalf_of(users);
        for (failed, error) in write_rules(cx, run, action, &mut made).await {
            let shares = node_rules::one_call_each(&failed, ingresses, live);
            if shares.is_empty() || !error.is_rejection() {
                failures.push((failed, error));
                continue;
            }
            for share in shares {
                failures.extend(write_rules(cx, run, share, &mut made).await);
            }
            failures.extend(node_rules::left_unmade(failed, &made).map(|rest| (rest, error)));
        }
    }
    (made, failures)
}

/// Makes a call, adds the part that went through to `made`, and returns the rest.
async fn write_rules(
    cx: &Context<'_, impl World>,
    run: &Run,
    mut action: Action,
    made: &mut Vec<Action>,
) -> Failures {
    // A rule that two load balancers share is there after the first one's call.
    if let Action::Authorize { rules, .. } = &mut action {
        for (_, earlier) in made
            .iter()
            .filter(|made| matches!(made, Action::Authorize { .. }))
            .filter_map(Action::rules)
        {
            rules.retain(|rule, _| !earlier.contains_key(rule));
        }
        if rules.is_empty() {
            return Failures::new();
        }
    }
    let failures = cx.writer.write_each(run, &action).await;
    if let Action::Authorize { rules, .. }
    | Action::Revoke { rules, .. }
    | Action::Relabel { rules, .. } = &mut action
    {
        for (_, failed) in failures.iter().filter_map(|(failed, _)| failed.rules()) {
            rules.retain(|rule, _| !failed.contains_key(rule));
        }
    }
    made.push(action);
    failures
}
