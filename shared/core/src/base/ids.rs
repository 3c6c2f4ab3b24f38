//! Identifiers that cannot be mistaken for one another.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pending::{Assignment, HasIds, PendingId};

macro_rules! id {
    ($($(#[$doc:meta])* $name:ident($text:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name($text);

        impl $name {
            pub fn as_str(&self) -> &str {
                self.0.as_ref()
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<&$name> for String {
            fn from(id: &$name) -> Self {
                id.as_str().into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    )*};
}

id! {
    /// The UID of a Kubernetes object.
    Uid(Arc<str>);
    /// An EC2 instance.
    InstanceId(Arc<str>);
    /// A network interface.
    InterfaceId(Arc<str>);
    /// A subnet.
    SubnetId(Arc<str>);
    /// A route table.
    TableId(Arc<str>);
    /// A security group.
    GroupId(Assignment);
    /// A network load balancer, a target group or a listener.
    Arn(Assignment);
}

impl GroupId {
    /// Stands for the group that an earlier action of the same plan creates under `name`.
    pub fn pending(name: &str) -> Self {
        Self(Assignment::Pending(PendingId::of(name)))
    }

    pub fn is_pending(&self) -> bool {
        self.0.is_pending()
    }
}

impl Arn {
    /// Stands for what an earlier action of the same plan creates under `name`.
    pub fn pending(name: &str) -> Self {
        Self(Assignment::Pending(PendingId::of(name)))
    }

    pub fn is_pending(&self) -> bool {
        self.0.is_pending()
    }
}

impl HasIds for GroupId {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        visit(&mut self.0);
    }
}

impl HasIds for Arn {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        visit(&mut self.0);
    }
}

/// Whether `text` is `prefix` followed by characters that AWS uses in ids.
pub(crate) fn looks_like(prefix: &str, text: &str) -> bool {
    text.strip_prefix(prefix)
        .is_some_and(|rest| is_plain(rest, 64))
}

/// Whether `text` is one to `longest` ASCII letters, digits and hyphens.
pub(crate) fn is_plain(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

/// The part of an ARN that people recognise, such as a target group's name.
pub(crate) fn short_arn(arn: &Arn) -> String {
    let after_service = arn.as_str().split_once(":elasticloadbalancing:");
    let resource = after_service.and_then(|(_, rest)| rest.rsplit(':').next());
    let parts = resource.unwrap_or_default().split('/');
    let mut parts = parts.filter(|part| !["net", "app"].contains(part));
    match (parts.next(), parts.next()) {
        (Some("listener-rule"), Some(name)) => format!("a rule of {name}"),
        (Some("listener"), Some(name)) => format!("a listener of {name}"),
        (Some(_), Some(name)) => name.into(),
        _ => arn.to_string(),
    }
}
