//! Identifiers that cannot be mistaken for one another.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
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
                f.pad(&self.0)
            }
        }
    )*};
}

id! {
    /// The UID of a Kubernetes object.
    Uid;
    /// An EC2 instance.
    InstanceId;
    /// A network interface.
    InterfaceId;
    /// A subnet.
    SubnetId;
    /// A route table.
    TableId;
    /// A security group.
    GroupId;
    /// A network load balancer, a target group or a listener.
    Arn;
}

/// An id that AWS assigns, which a plan may have to mention before the resource exists.
pub trait Assigned: Sized + fmt::Display + for<'a> From<&'a str> {
    /// Stands for the resource that an earlier action of the same plan creates under `name`.
    fn unborn(name: &str) -> Self {
        Self::from(&format!("(new {name})"))
    }

    fn is_unborn(&self) -> bool {
        self.to_string().starts_with("(new ")
    }
}

impl Assigned for GroupId {}
impl Assigned for Arn {}

/// The ids that AWS gave to what a plan has created so far.
#[derive(Clone, Debug, Default)]
pub struct CreatedIds(BTreeMap<String, String>);

impl CreatedIds {
    pub fn record(&mut self, name: &str, id: String) {
        self.0.insert(Arn::unborn(name).to_string(), id);
    }

    /// Swaps an unborn id for the real one, if that is known by now.
    pub fn resolve<T: Assigned>(&self, id: &mut T) {
        if let Some(real) = self.0.get(&id.to_string()) {
            *id = T::from(real);
        }
    }
}

/// Whether `text` is `prefix` followed by characters that AWS uses in ids.
pub(crate) fn looks_like(prefix: &str, text: &str) -> bool {
    text.strip_prefix(prefix).is_some_and(|rest| is_plain(rest, 64))
}

/// Whether `text` is one to `longest` ASCII letters, digits and hyphens.
pub(crate) fn is_plain(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

/// The part of an ARN that people recognise, such as `targetgroup/NAME`.
pub(crate) fn short_arn(arn: &Arn) -> String {
    let resource =
        arn.as_str().split_once(":elasticloadbalancing:").and_then(|(_, rest)| rest.rsplit(':').next());
    let mut parts = resource.unwrap_or_default().split('/').filter(|part| !["net", "app"].contains(part));
    match (parts.next(), parts.next()) {
        (Some("listener"), Some(name)) => format!("a listener of {name}"),
        (Some(_), Some(name)) => name.into(),
        _ => arn.to_string(),
    }
}
