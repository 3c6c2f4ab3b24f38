//! A Service or a kops manifest: either thing that asks for a load balancer.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::ids::Uid;
use crate::base::settings::Settings;
use crate::input::kops::Manifest;
use crate::input::service::Service;
use crate::model::desired::DesiredState;
use crate::model::owner::Owner;

/// The key, the name and the UID of the API server's load balancer.
pub const API: &str = "api";

/// Names one load balancer's lease and state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Api,
    Service(Uid),
}

impl Key {
    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("service/") {
            Some(uid) => Some(Self::Service(uid.into())),
            None => (text == API).then_some(Self::Api),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api => f.write_str(API),
            Self::Service(uid) => write!(f, "service/{uid}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Service(Box<Service>),
    Api(Box<Manifest>),
}

impl From<Service> for Subject {
    fn from(service: Service) -> Self {
        Self::Service(service.into())
    }
}

impl From<Manifest> for Subject {
    fn from(manifest: Manifest) -> Self {
        Self::Api(manifest.into())
    }
}

impl Subject {
    pub fn key(&self) -> Key {
        match self {
            Self::Service(service) => Key::Service(service.metadata.uid.clone()),
            Self::Api(_) => Key::Api,
        }
    }

    /// `namespace/name`, or `api`.
    pub fn name(&self) -> String {
        match self {
            Self::Service(service) => service.qualified_name(),
            Self::Api(_) => API.into(),
        }
    }

    pub fn owner(&self) -> Owner {
        match self {
            Self::Service(service) => service.owner(),
            Self::Api(_) => Owner::ApiServer,
        }
    }

    pub fn service(&self) -> Option<&Service> {
        match self {
            Self::Service(service) => Some(service),
            Self::Api(_) => None,
        }
    }

    /// Whether it allows a replacement, even if it is refused for something else.
    pub fn allows_replacement(&self) -> bool {
        match self {
            Self::Service(service) => service.allows_replacement(),
            Self::Api(manifest) => manifest.consent != Default::default(),
        }
    }

    /// Whether its status shows this hostname, as the relay last sent it.
    pub fn shows(&self, hostname: &str) -> bool {
        let shown = self.service().and_then(Service::hostname);
        shown.is_some_and(|shown| shown.eq_ignore_ascii_case(hostname))
    }

    /// Whether it is still there, but no longer asks for a load balancer.
    pub fn is_unwanted(&self) -> bool {
        matches!(self, Self::Service(service) if service.is_unwanted())
    }

    /// What it asks for, given the last version of it that was `accepted`.
    pub fn desired_state(
        &self,
        deleted: bool,
        accepted: Option<&Self>,
        settings: &Settings,
    ) -> DesiredState {
        match (self, accepted) {
            (Self::Service(service), Some(Self::Service(accepted))) => {
                service.desired_state(deleted, Some(accepted), settings)
            }
            (Self::Service(service), _) => service.desired_state(deleted, None, settings),
            (Self::Api(manifest), Some(Self::Api(accepted))) => {
                manifest.desired_state(deleted, Some(accepted), settings)
            }
            (Self::Api(manifest), _) => manifest.desired_state(deleted, None, settings),
        }
    }
}
