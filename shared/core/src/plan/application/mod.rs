//! Plans an Application Load Balancer, and the Ingresses that share it.
//!
//! There is one plan for what they share, and one for each member's target groups. None refers to what another
//! creates, so one that fails holds up no other. A change therefore takes several looks: a member's target
//! groups are made and filled, then its rules are written, and last the groups that those have left are drained.

mod applicant;
mod asked;
mod balancer;
mod blame;
mod certificates;
mod context;
mod exposure;
mod firewall;
mod holdings;
mod inspection;
mod listeners;
mod member;
mod offline;
mod overview;
mod readiness;
mod record;
mod retries;
mod roll;
mod rules;
mod strays;
mod subnets;
mod target_groups;
#[cfg(test)]
mod tests;
mod vetting;

use std::collections::BTreeMap;

pub use self::asked::Asked;
pub use self::blame::Setback;
pub use self::context::{Context, Entry, Interest, Look, Pace, Surroundings};
pub use self::member::followed;
pub use self::offline::{check_offline, check_together};
pub use self::overview::{Line, Overview};
pub use self::record::{StackRecord, slot_name};
use self::roll::Roll;
pub use self::roll::home;
use self::strays::Strays;
use crate::base::SECOND;
use crate::base::ids::Uid;
use crate::base::message::Message;
use crate::cloud::action::Action;
use crate::model::application::StackId;
use crate::plan::balancer::{Plan, Verdict, Writes};
use crate::plan::blocker::Blocker;
use crate::plan::record::BalancerRecord;

/// A plan for each member that is being looked at.
pub type MemberPlans = BTreeMap<Uid, (Verdict, Plan)>;

#[derive(Debug)]
pub struct StackPlan {
    pub stack: StackId,
    /// The calls on what the members share.
    pub writes: Writes,
    /// To be stored before the first of them.
    pub record: StackRecord,
    /// Whether AWS has the load balancer already.
    pub exists: bool,
    /// Whether this plan makes it.
    pub creates: bool,
    /// These hold once traffic has moved.
    pub members: MemberPlans,
    /// And this if it has not.
    pub setback: Setback,
    /// The other members to which this plan is news.
    pub concerned: Vec<Uid>,
    /// Only a full listing of the cluster can end its wait.
    pub wants_listing: bool,
}

impl StackPlan {
    /// Moves the shared calls into one member's plan, for a person to read.
    pub fn show_in(&mut self, plan: &mut Plan) {
        plan.writes.append(std::mem::take(&mut self.writes));
    }

    /// One that changes nothing, and gives each member what `plan` makes of its record.
    fn idle(context: Context<'_>, plan: impl Fn(&BalancerRecord) -> (Verdict, Plan)) -> Self {
        let members = context.entries.iter().filter(|entry| entry.look.is_some());
        Self {
            stack: context.stack.clone(),
            writes: Writes::default(),
            record: context.record.clone(),
            exists: context.balancer().is_some(),
            creates: false,
            members: members
                .map(|entry| (entry.uid().clone(), plan(&entry.state.memory)))
                .collect(),
            setback: Setback::default(),
            concerned: Vec::new(),
            wants_listing: false,
        }
    }

    /// Until it is known whose the rules are, any write could take another member's traffic away.
    fn awaiting_listing(context: Context<'_>, record: StackRecord) -> Self {
        let since = record.doubted_since.unwrap_or(context.now);
        let waiting = |memory: &BalancerRecord| {
            let mut plan = Plan::idle(memory).saying([Message::info("it waits for the relay to list the cluster, because its load balancer has rules that no known Ingress accounts for")]);
            plan.waits.blockers.push(Blocker::Members);
            plan.look_again(Some(context.next_look(since).max(context.now + 2 * SECOND)));
            (Verdict::Accepted, plan)
        };
        Self {
            record,
            wants_listing: true,
            ..Self::idle(context, waiting)
        }
    }
}

/// The plan for an Ingress that the stack does not serve. It needs no call to AWS.
pub fn unserved(memory: &BalancerRecord) -> Plan {
    let mut memory = memory.clone().dormant();
    (memory.targets, memory.pods) = (None, None);
    let text = "elbow does not serve this Ingress, because the stack's Ingresses is false; set that, or turn the relay's ingresses off";
    Plan::idle(&memory).saying([Message::error("", text)])
}

pub fn plan(context: Context<'_>) -> StackPlan {
    if let Some(plan) = balancer::hands_off(context) {
        return StackPlan::idle(context, plan);
    }
    let mut roll = Roll::call(context, |members| firewall::limits(context, members));
    let admitted = vetting::admit(context, &mut roll);
    let (shared, strays) = loop {
        let in_force = readiness::in_force(context, &roll, &admitted);
        match balancer::plan(context, &roll, &admitted, in_force) {
            Ok(planned) => break planned,
            Err((source, refusal)) => roll.refuse(&source, refusal),
        }
    };
    match strays.doubt(context) {
        Some(record) => StackPlan::awaiting_listing(context, record),
        None => conclude(context, &roll, shared, &strays),
    }
}

fn conclude(
    context: Context<'_>,
    roll: &Roll<'_>,
    shared: balancer::Shared,
    strays: &Strays,
) -> StackPlan {
    let (due, others): (Vec<_>, Vec<_>) = roll
        .applicants
        .iter()
        .partition(|one| one.entry.look.is_some());
    let plans = |has_moved: bool| {
        let plan = |one| member::plan(context, roll, &shared, one, has_moved);
        MemberPlans::from_iter(due.iter().map(|&one| (one.entry.uid().clone(), plan(one))))
    };
    let (members, setback) = (
        plans(true),
        Setback::new(context, plans(false), &due, &shared, roll.limits.clone()),
    );
    let concerned = others.iter().filter(|one| {
        let share = one
            .entry
            .state
            .memory
            .share
            .as_ref()
            .filter(|_| one.accepted.is_some());
        share.is_some_and(|share| share.told != Some(shared.told(context, &one.source)))
    });
    let concerned = concerned.map(|one| one.entry.uid().clone()).collect();
    let record = shared.record(context, strays);
    let creates = shared.writes.all().any(Action::creates_balancer);
    let writes = shared.writes;
    StackPlan {
        stack: context.stack.clone(),
        writes,
        record,
        exists: context.balancer().is_some(),
        creates,
        members,
        setback,
        concerned,
        wants_listing: false,
    }
}
