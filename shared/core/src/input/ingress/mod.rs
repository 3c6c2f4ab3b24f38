//! An Ingress, trimmed to the fields that elbow reads, and joined with what it refers to.

mod actions;
pub mod annotations;
mod backends;
mod class;
mod conditions;
mod fallback;
mod joining;
mod json;
mod member;
mod reader;
mod routes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::class::{Catalog, Claim, ClassSpec, Named, Params};
pub use self::joining::as_backend;
use crate::base::digest::Digest;
use crate::base::ids::Uid;
use crate::base::message::Message;
use crate::base::{Port, is_default, nullable};
use crate::input::service::Service;
use crate::input::service::Status;
use crate::model::application::{Source, StackId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ingress {
    pub metadata: Metadata,
    #[serde(deserialize_with = "nullable")]
    pub spec: Spec,
    /// Those of its class.
    #[serde(skip_serializing_if = "is_default")]
    pub params: Params,
    /// The Services of its namespace that it names.
    #[serde(skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub status: Status,
    /// Its class is another controller's.
    #[serde(skip_serializing_if = "is_default")]
    pub is_elsewhere: bool,
    /// Why it cannot be served as it is. It can still be deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub defect: Option<Message>,
    /// In a version that a refused Ingress falls back on: the Services, with their ports, that it may forward to no more.
    #[serde(skip_serializing_if = "is_default")]
    pub dead_ends: BTreeSet<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    pub namespace: String,
    pub uid: Uid,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub creation_timestamp: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub finalizers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(skip_serializing_if = "is_default")]
    pub ingress_class_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub default_backend: Option<BackendRef>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub tls: Vec<TlsEntry>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub rules: Vec<HostEntry>,
}

/// Its Secret is never read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TlsEntry {
    #[serde(deserialize_with = "nullable")]
    pub hosts: Vec<String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub secret_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostEntry {
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub host: String,
    #[serde(deserialize_with = "nullable")]
    pub http: Paths,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Paths {
    #[serde(deserialize_with = "nullable")]
    pub paths: Vec<PathEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PathEntry {
    #[serde(deserialize_with = "nullable")]
    pub path: String,
    pub path_type: PathType,
    pub backend: BackendRef,
}

/// In the order in which they are tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PathType {
    Exact,
    Prefix,
    #[default]
    ImplementationSpecific,
}

/// It has no Service if it names a resource of another kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackendRef {
    pub service: Option<ServiceRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceRef {
    pub name: String,
    pub port: PortRef,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PortRef {
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub number: Port,
}

/// What sets an Ingress's name apart from a Service's, wherever people see it.
pub const NAME_PREFIX: &str = "ingress/";

// The AWS Load Balancer Controller's, so that either can take over from the other.
const GROUP_FINALIZER: &str = "group.ingress.k8s.aws/";
const OWN_FINALIZER: &str = "ingress.k8s.aws/resources";

pub fn finalizer(stack: &StackId) -> String {
    match stack {
        StackId::Shared(name) => format!("{GROUP_FINALIZER}{name}"),
        StackId::Own(_) => OWN_FINALIZER.into(),
    }
}

pub fn is_finalizer(text: &str) -> bool {
    text == OWN_FINALIZER || text.starts_with(GROUP_FINALIZER)
}

impl Ingress {
    pub fn source(&self) -> Source {
        Source {
            namespace: self.metadata.namespace.clone(),
            name: self.metadata.name.clone(),
        }
    }

    /// `ingress/namespace/name`.
    pub fn title(&self) -> String {
        format!("{NAME_PREFIX}{}", self.source())
    }

    pub fn hostname(&self) -> Option<&str> {
        self.status
            .load_balancer
            .ingress
            .iter()
            .find_map(|entry| entry.hostname.as_deref())
    }

    fn service(&self, name: &str) -> Option<&Service> {
        self.services
            .iter()
            .find(|service| service.metadata.name == name)
    }

    pub(crate) fn has_finalizer(&self) -> bool {
        self.metadata
            .finalizers
            .iter()
            .any(|text| is_finalizer(text))
    }

    /// Whether it is still there, but is to leave its load balancer.
    pub fn is_unwanted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.is_elsewhere
    }

    /// Whether it is another controller's, and has no finalizer to show that it was not always.
    pub fn is_never_served(&self) -> bool {
        self.is_elsewhere && self.metadata.finalizers.is_empty()
    }

    /// Changes with what it asks for, and not with what the relay writes to it.
    pub fn substance(&self) -> Digest {
        Digest::of(&(
            &self.metadata.annotations,
            &self.spec,
            &self.params,
            &self.services,
            &self.defect,
            &self.dead_ends,
            self.is_unwanted(),
        ))
    }

    /// The load balancer that its own fields tie it to. One that has served stays where its finalizer says,
    /// whatever it asks for by now.
    pub fn home(&self) -> StackId {
        let asked = self
            .stack()
            .ok()
            .filter(|_| self.defect.is_none() && !self.is_elsewhere);
        let mut bound = Vec::from_iter(self.metadata.finalizers.iter().filter_map(|text| {
            match text.strip_prefix(GROUP_FINALIZER) {
                Some(name) => Some(StackId::Shared(format!("{name:.63}"))),
                None => (text == OWN_FINALIZER).then(|| StackId::Own(self.source())),
            }
        }));
        match asked {
            Some(asked)
                if bound.is_empty() || bound.contains(&asked) || self.hostname().is_none() =>
            {
                asked
            }
            _ => bound
                .pop()
                .or(self.stack().ok())
                .unwrap_or(StackId::Own(self.source())),
        }
    }

    /// Whether a load balancer may still have something of its, as its finalizers say.
    pub fn is_bound_to(&self, stack: &StackId) -> bool {
        let is_anothers = matches!(stack, StackId::Own(source) if *source != self.source());
        !is_anothers && self.metadata.finalizers.contains(&finalizer(stack))
    }
}
