//! The names that the AWS Load Balancer Controller gives, so that each can take over from the other.

use std::fmt;

use super::{Application, Backend, BackendKey, Source};
use crate::base::digest::sha256_hex;
use crate::model::owner::hashed_name;

/// Whose a load balancer is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
