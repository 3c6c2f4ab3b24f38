//! Application Load Balancers. Their target groups, attributes and certificates are as for network ones.

mod change;

use std::collections::BTreeSet;

pub use self::change::Change;
pub(crate) use self::change::rule_name;
use crate::base::Port;
use crate::base::ids::{Arn, GroupId, SubnetId};
use crate::base::tags::Tags;
use crate::cloud::elb::Scheme;
use crate::cloud::http::{Conditions, Handling};
use crate::cloud::network::{Attributes, Front};

pub const DELETION_PROTECTION: &str = "deletion_protection.enabled";
/// The address type of a load balancer that has no IPv6.
pub const IPV4: &str = "ipv4";

/// A listener tries its rules from the lowest.
pub type Priority = u16;
pub const LAST_PRIORITY: Priority = 50_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub arn: Arn,
    pub name: String,
    pub hostname: String,
    pub vpc: String,
    pub scheme: Scheme,
    /// Such as `provisioning` or `active`.
    pub state: String,
    pub subnets: BTreeSet<SubnetId>,
    /// In AWS's words.
    pub address_type: String,
    pub groups: Vec<GroupId>,
    pub tags: Tags,
    pub attributes: Attributes,
    /// Read only if a member asks for one, or for none.
    pub web_acl: Option<String>,
    pub listeners: Vec<Listener>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listener {
    pub arn: Arn,
    pub port: Port,
    pub front: Front,
    pub extra_certificates: BTreeSet<String>,
    /// Absent if it does something that elbow never asks for.
    pub default: Option<Handling<Arn>>,
    /// By their priorities.
    pub rules: Vec<Rule>,
    /// Empty unless they have been read.
    pub attributes: Attributes,
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub arn: Arn,
    pub priority: Priority,
    /// Without any regular expression.
    pub conditions: Conditions,
    /// Absent if the rule has something that elbow never asks for.
    pub handling: Option<Handling<Arn>>,
}

impl Observed {
    pub fn is_provisioning(&self) -> bool {
        self.state == "provisioning"
    }

    pub fn listener(&self, port: Port) -> Option<&Listener> {
        self.listeners.iter().find(|listener| listener.port == port)
    }
}

impl Listener {
    pub fn certificates(&self) -> impl Iterator<Item = &String> {
        self.front
            .certificate
            .iter()
            .chain(&self.extra_certificates)
    }
}
