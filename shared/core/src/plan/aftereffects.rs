//! Tells AWS's "no" from its "not yet", where the error's code alone cannot.
//!
//! IAM lets elbow change only what has the cluster's tag. So a resource whose tags IAM cannot see,
//! because it is new or because it is gone, gets the same answer as a missing permission.

use serde::{Deserialize, Serialize};

use crate::base::{MINUTE, Millis};
use crate::cloud::action::Action;
use crate::cloud::application;
use crate::cloud::{classic, network};

/// IAM has been seen to take five minutes.
const TAGS_UNSEEN: Millis = 10 * MINUTE;
/// AWS allows itself three minutes.
const LEAVING_SUBNET: Millis = 5 * MINUTE;

/// When a load balancer last had the writes after which AWS refuses others for a while.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Aftereffects {
    created_at: Option<Millis>,
    subnets_set_at: Option<Millis>,
}

/// Whether a call brings its own tags, so that IAM needs to see none.
fn is_creation(action: &Action) -> bool {
    matches!(
        action,
        Action::CreateGroup { .. }
            | Action::Classic {
                change: classic::Change::Create { .. },
                ..
            }
            | Action::Network(
                network::Change::Create { .. } | network::Change::CreateTargetGroup { .. }
            )
            | Action::Application(
                application::Change::Create { .. } | application::Change::CreateTargetGroup { .. }
            )
    )
}

fn sets_subnets(action: &Action) -> bool {
    matches!(action, Action::Network(network::Change::SetSubnets(..)))
}

impl Aftereffects {
    /// With one more write that went through.
    pub fn after(mut self, action: &Action, now: Millis) -> Self {
        if is_creation(action) || action.creates().is_some() {
            self.created_at = Some(now);
        }
        if sets_subnets(action) {
            self.subnets_set_at = Some(now);
        }
        self
    }

    /// Why a write that AWS has refused with this `code` may yet go through, if it may.
    pub fn excuse(
        &self,
        action: &Action,
        code: &str,
        has_failed_before: bool,
        now: Millis,
    ) -> Option<&'static str> {
        let within = |span, time: Option<Millis>| time.is_some_and(|time| now < time + span);
        match code {
            "AccessDenied" | "UnauthorizedOperation" if !is_creation(action) => {
                if within(TAGS_UNSEEN, self.created_at) {
                    Some("IAM can take minutes to see a new resource's tags, so elbow tries again")
                } else {
                    (!has_failed_before).then_some(
                        "AWS also says this of a resource that has just gone, so elbow looks again",
                    )
                }
            }
            "InvalidConfigurationRequest" | "ResourceInUse" | "ValidationError"
                if sets_subnets(action) && within(LEAVING_SUBNET, self.subnets_set_at) =>
            {
                Some(
                    "AWS takes up to 3 minutes to free a zone for another subnet, so elbow tries \
                     again",
                )
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create() -> Action {
        Action::CreateGroup {
            name: "web".into(),
            description: String::new(),
            tags: Default::default(),
        }
    }

    fn is_excused(recent: Aftereffects, action: &Action, is_retry: bool, now: Millis) -> bool {
        let excuse = recent.excuse(action, "UnauthorizedOperation", is_retry, now);
        excuse.is_some()
    }

    #[test]
    fn a_denial_is_believed_at_the_second_try_or_ten_minutes_after_a_creation() {
        let (mut recent, delete) = (Aftereffects::default(), Action::DeleteGroup("sg-1".into()));
        assert!(is_excused(recent, &delete, false, 0));
        assert!(!is_excused(recent, &delete, true, 0));
        recent = recent.after(&create(), 0);
        assert!(is_excused(recent, &delete, true, 9 * MINUTE));
        assert!(!is_excused(recent, &delete, true, 10 * MINUTE));
    }

    #[test]
    fn a_denied_creation_is_believed_at_once() {
        let recent = Aftereffects::default().after(&create(), 0);
        assert!(!is_excused(recent, &create(), false, 0));
    }
}
