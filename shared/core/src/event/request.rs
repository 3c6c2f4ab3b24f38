//! The `Reconcile Requested` event: one function, or a person, asks another function to look at AWS.

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::function::Function;
use crate::base::ids::Uid;
use crate::base::{Millis, is_default};
use crate::input::subject::{Key, Subject};

/// The key of the pod routes, and of a snapshot that is held. Load balancers have a [`Key`].
pub const ROUTES: &str = "routes";
pub const SNAPSHOT: &str = "snapshot";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReconcileRequest {
    pub function: Function,
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Vec<Uid>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub bindings: Vec<Uid>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingresses: Vec<Uid>,
    /// Read AWS even if nothing changed, unless that has been done since this time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<Millis>,
    /// With one, AWS is read in any case.
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Option<Purpose>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    Repair(Repair),
    /// `elbow sync` waits for receipts under this id.
    Sync(String),
}

/// The call that is to be undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repair {
    pub time: Millis,
    pub call: String,
    pub caller: String,
    /// Tells whether a later call does the same again.
    pub deed: Digest,
    pub affected: Vec<Affected>,
}

/// An object whose part of AWS someone else has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Affected {
    /// That of its load balancer, or [`ROUTES`] for a Node.
    pub key: String,
    pub uid: Uid,
    pub name: String,
}

impl Affected {
    pub fn of(subject: &Subject) -> Self {
        Self {
            key: subject.key().to_string(),
            uid: subject.key().uid(),
            name: subject.name(),
        }
    }
}

impl ReconcileRequest {
    /// The load balancers and bindings that it asks about.
    pub fn subjects(&self) -> Vec<Key> {
        if self.function == Function::ApiLoadBalancer {
            return vec![Key::Api];
        }
        if self.function == Function::IngressChanged {
            return self.ingresses.iter().cloned().map(Key::Ingress).collect();
        }
        let services = self.services.iter().cloned().map(Key::Service);
        services
            .chain(self.bindings.iter().cloned().map(Key::Binding))
            .collect()
    }

    /// What it asks about, as `elbow status` and the log of writes name that.
    pub fn keys(&self) -> Vec<String> {
        match self.function {
            Function::ServiceChanged | Function::IngressChanged | Function::ApiLoadBalancer => {
                self.subjects().iter().map(Key::to_string).collect()
            }
            Function::RouteNeeded => vec![ROUTES.into()],
            Function::InstanceLaunched | Function::Sweep => vec!["targets".into()],
        }
    }

    pub fn repair(&self) -> Option<&Repair> {
        match self.purpose.as_ref()? {
            Purpose::Repair(repair) => Some(repair),
            Purpose::Sync(_) => None,
        }
    }
}
