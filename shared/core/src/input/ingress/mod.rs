//! An Ingress, trimmed to the fields that elbow reads, and joined with what it refers to.

mod actions;
pub mod annotations;
mod backends;
mod class;
mod conditions;
mod json;
mod member;
mod reader;
mod routes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::class::{Catalog, Claim, Params};
use crate::base::ids::Uid;
use crate::base::{Port, is_default, nullable};
use crate::input::service::Service;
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
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    pub namespace: String,
    pub uid: Uid,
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

/// The AWS Load Balancer Controller's, so that either can take over from the other.
pub fn finalizer(stack: &StackId) -> String {
    match stack {
        StackId::Shared(name) => format!("group.ingress.k8s.aws/{name}"),
        StackId::Own(_) => "ingress.k8s.aws/resources".into(),
    }
}

impl Ingress {
    pub fn source(&self) -> Source {
        Source {
            namespace: self.metadata.namespace.clone(),
            name: self.metadata.name.clone(),
        }
    }

    /// Whether a load balancer may still have something of its, as its finalizers say.
    pub fn is_bound_to(&self, stack: &StackId) -> bool {
        let is_anothers = matches!(stack, StackId::Own(source) if *source != self.source());
        !is_anothers && self.metadata.finalizers.contains(&finalizer(stack))
    }
}
