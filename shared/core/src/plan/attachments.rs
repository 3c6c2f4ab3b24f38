//! Keeps the target groups that Auto Scaling groups hold.
//!
//! AWS lets such a group be deleted, and the Auto Scaling group can then launch no instance. kops
//! attaches the API server's target groups to those of the control plane.

use std::collections::BTreeMap;

use crate::base::ids::{Arn, short_arn};
use crate::base::message::Message;
use crate::cloud::action::Action;
use crate::cloud::network::Change;
use crate::plan::balancer::Plan;

/// What Auto Scaling said, if it had to be asked.
#[derive(Debug)]
pub enum Attachments {
    /// For each target group that is held, one Auto Scaling group that holds it.
    Known(BTreeMap<Arn, String>),
    /// It would not say, for this reason.
    Unknown(String),
}

/// The target group that a call deletes.
pub fn at_stake(action: &Action) -> Option<&Arn> {
    match action {
        Action::Network(Change::DeleteTargetGroup(arn)) => Some(arn),
        _ => None,
    }
}

impl Attachments {
    /// Why a call must not be made.
    pub fn objection(&self, action: &Action) -> Option<Message> {
        let arn = at_stake(action)?;
        let reason = match self {
            Self::Known(holders) => format!(
                "the Auto Scaling group {} holds it, and could launch no instance without it; \
                 detach it there, and then delete it",
                holders.get(arn)?,
            ),
            Self::Unknown(reason) => format!("an Auto Scaling group may hold it: {reason}"),
        };
        let text = format!("kept the target group {}, because {reason}", short_arn(arn));
        Some(Message::warning("", text))
    }

    /// Takes those calls out of a plan. The groups stay on record, so that a later plan finds them.
    pub fn spare(&self, plan: &mut Plan) {
        let mut objections = Vec::new();
        plan.writes.retain(|action| {
            let objection = self.objection(action);
            objections.extend(objection.clone());
            objection.is_none()
        });
        if !objections.is_empty() {
            let groups = plan.memory.closing.target_groups.clone();
            plan.memory.settled.target_groups.extend(groups);
            plan.status.messages.extend(objections);
        }
    }
}
