//! The small parts of what elbow remembers about a load balancer.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::ids::GroupId;
use crate::base::message::Message;
use crate::base::pending::{Assignment, HasIds};
use crate::cloud::rules::{Direction, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Created,
    Adopted,
}

/// A rule that the API server's load balancer needs, on a group that others write to as well.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub group: GroupId,
    pub direction: Direction,
    pub rule: Rule,
}

impl HasIds for Grant {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        self.group.visit_ids(visit);
        self.rule.visit_ids(visit);
    }
}

/// What a protected load balancer does not suffer without an approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    Balancer,
    Listeners,
    Targets,
    /// All that a TargetGroupBinding has in its target group.
    Binding,
    /// All that an Ingress has on its load balancer.
    Rules,
}

impl Loss {
    pub(crate) fn warning(self) -> Message {
        let reason = match self {
            Self::Binding => "the binding or its Service is in the stack's ProtectedServices",
            Self::Rules => "the Ingress is in the stack's ProtectedServices",
            Self::Balancer | Self::Listeners | Self::Targets => {
                "the Service is in the stack's ProtectedServices"
            }
        };
        let text = format!("{self} waits for `elbow approve`, because {reason}");
        Message::warning("", text)
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Balancer => "deleting the load balancer",
            Self::Listeners => "removing the last listener",
            Self::Targets => "removing the last running target",
            Self::Binding => "taking every target out",
            Self::Rules => "removing every rule",
        })
    }
}

/// With a port, this is in a record's `settings` while that port sends plain text to pods that
/// are said to speak `https`.
pub(crate) const PLAIN_HTTPS: &str = "plain-https";

/// This is there while a load balancer's rules come from prefix lists.
pub(crate) const LISTS_APPLIED: &str = "prefix-lists";

/// With a port and a key, this is there while elbow writes that attribute of that listener.
pub(crate) const LISTENER_ATTRIBUTE: &str = "listener-attribute:";

/// And this while it keeps a reservation of capacity.
pub(crate) const CAPACITY: &str = "capacity";
