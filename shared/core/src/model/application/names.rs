//! The names that the AWS Load Balancer Controller gives, so that each can take over from the other.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Application, Backend, BackendKey, Source};
use crate::base::digest::sha256_hex;
use crate::base::tags::{EXTERNAL_CLUSTER, INGRESS_PART, INGRESS_STACK, Tags};
use crate::model::owner::hashed_name;

/// Whose a load balancer is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StackId {
    /// Any member that gives this name.
    Shared(String),
    Own(Source),
}

impl fmt::Display for StackId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared(name) => name.fmt(f),
            Self::Own(source) => source.fmt(f),
        }
    }
}

impl StackId {
    /// The tags that show whose a new resource is, and which `part`.
    pub fn tags(&self, cluster: &str, part: impl ToString) -> Tags {
        Tags::from([
            (EXTERNAL_CLUSTER.into(), cluster.into()),
            (INGRESS_STACK.into(), self.to_string()),
            (INGRESS_PART.into(), part.to_string()),
        ])
    }

    pub fn is_on(&self, cluster: &str, tags: &Tags) -> bool {
        Self::named_in(cluster, tags) == Some(&self.to_string())
    }

    /// The stack of this cluster's that a resource is tagged for.
    pub fn named_in<'a>(cluster: &str, tags: &'a Tags) -> Option<&'a String> {
        tags.get(INGRESS_STACK).filter(|_| {
            tags.get(EXTERNAL_CLUSTER)
                .is_some_and(|name| name == cluster)
        })
    }

    pub fn balancer_name(&self, cluster: &str, spec: &Application) -> String {
        let made_up = || self.name(&format!("{cluster}{self}{}", spec.scheme()));
        spec.options.name.clone().unwrap_or_else(made_up)
    }

    pub fn security_group_name(&self, cluster: &str) -> String {
        self.name(&format!("{cluster}{self}"))
    }

    pub fn target_group_name(&self, cluster: &str, backend: &Backend) -> String {
        let BackendKey {
            source: Source { namespace, name },
            service,
            port,
        } = &backend.key;
        let shape = format!(
            "{}{}{}{}",
            backend.group_port(),
            backend.kind.target_type(),
            backend.protocol,
            backend.version.as_str()
        );
        hashed_name(
            namespace,
            service,
            &format!(
                "{cluster}{self}{namespace}{name}{}{port}{shape}",
                backend.service_uid
            ),
        )
    }

    fn name(&self, identity: &str) -> String {
        match self {
            Self::Shared(name) => {
                let letters = name.replace(|c: char| !c.is_ascii_alphanumeric(), "");
                format!("k8s-{letters:.17}-{}", sha256_hex(identity, 10))
            }
            Self::Own(source) => hashed_name(&source.namespace, &source.name, identity),
        }
    }
}

/// As a target group's tags have it.
impl fmt::Display for BackendKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}:{}", self.source, self.service, self.port)
    }
}
