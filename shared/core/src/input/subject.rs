//! Whatever asks for a load balancer or for its targets: a Service, a kops manifest, a TargetGroupBinding or an Ingress.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::ids::Uid;
use crate::base::settings::Settings;
use crate::input::binding;
use crate::input::binding::Binding;
use crate::input::ingress::{self, Ingress};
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
    Binding(Uid),
    Ingress(Uid),
}

impl Key {
    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once('/') {
            Some(("service", uid)) => Some(Self::Service(uid.into())),
            Some(("binding", uid)) => Some(Self::Binding(uid.into())),
            Some(("ingress", uid)) => Some(Self::Ingress(uid.into())),
            _ => (text == API).then_some(Self::Api),
        }
    }

    /// That of its object.
    pub fn uid(&self) -> Uid {
        match self {
            Self::Api => API.into(),
            Self::Service(uid) | Self::Binding(uid) | Self::Ingress(uid) => uid.clone(),
        }
    }

    /// What goes before `namespace/name`, wherever people see its object.
    pub fn name_prefix(&self) -> &'static str {
        match self {
            Self::Api | Self::Service(_) => "",
            Self::Binding(_) => binding::NAME_PREFIX,
            Self::Ingress(_) => ingress::NAME_PREFIX,
        }
    }

    /// Whether this stack keeps the targets of its kind.
    pub fn is_served(&self, settings: &Settings) -> bool {
        match self {
            Self::Api | Self::Service(_) => true,
            Self::Binding(_) => settings.bindings,
            Self::Ingress(_) => settings.ingresses,
        }
    }

    /// What its pods are stored under. A Service's go by its UID alone.
    pub fn of_pods(&self) -> String {
        match self {
            Self::Service(uid) => uid.into(),
            other => other.to_string(),
        }
    }

    /// The reverse of that.
    pub fn with_pods_at(text: &str) -> Self {
        Self::parse(text)
            .filter(|key| *key != Self::Api)
            .unwrap_or_else(|| Self::Service(text.into()))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api => f.write_str(API),
            Self::Service(uid) => write!(f, "service/{uid}"),
            Self::Binding(uid) => write!(f, "binding/{uid}"),
            Self::Ingress(uid) => write!(f, "ingress/{uid}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Service(Box<Service>),
    Api(Box<Manifest>),
    Binding(Box<Binding>),
    Ingress(Box<Ingress>),
}

impl From<Ingress> for Subject {
    fn from(ingress: Ingress) -> Self {
        Self::Ingress(ingress.into())
    }
}

impl From<Binding> for Subject {
    fn from(binding: Binding) -> Self {
        Self::Binding(binding.into())
    }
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
            Self::Binding(binding) => Key::Binding(binding.metadata.uid.clone()),
            Self::Ingress(ingress) => Key::Ingress(ingress.metadata.uid.clone()),
        }
    }

    /// `namespace/name`, after its [`Key::name_prefix`]; or else `api`.
    pub fn name(&self) -> String {
        match self {
            Self::Service(service) => service.qualified_name(),
            Self::Api(_) => API.into(),
            Self::Binding(binding) => binding.title(),
            Self::Ingress(ingress) => ingress.title(),
        }
    }

    /// A binding has no load balancer, and an Ingress only a share of one.
    pub fn owner(&self) -> Option<Owner> {
        match self {
            Self::Service(service) => Some(service.owner()),
            Self::Api(_) => Some(Owner::ApiServer),
            Self::Binding(_) | Self::Ingress(_) => None,
        }
    }

    pub fn binding(&self) -> Option<&Binding> {
        let Self::Binding(binding) = self else {
            return None;
        };
        Some(binding)
    }

    pub fn ingress(&self) -> Option<&Ingress> {
        let Self::Ingress(ingress) = self else {
            return None;
        };
        Some(ingress)
    }

    pub fn service(&self) -> Option<&Service> {
        match self {
            Self::Service(service) => Some(service),
            Self::Api(_) | Self::Binding(_) | Self::Ingress(_) => None,
        }
    }

    /// Whether it allows a replacement, even if it is refused for something else.
    pub fn allows_replacement(&self) -> bool {
        match self {
            Self::Service(service) => service.allows_replacement(),
            Self::Api(manifest) => manifest.consent != Default::default(),
            Self::Binding(_) | Self::Ingress(_) => false,
        }
    }

    /// Whether its status shows this hostname, as the relay last sent it.
    pub fn shows(&self, hostname: &str) -> bool {
        let shown = self.service().and_then(Service::hostname);
        shown.is_some_and(|shown| shown.eq_ignore_ascii_case(hostname))
    }

    /// Whether it is still there, but no longer asks for a load balancer.
    pub fn is_unwanted(&self) -> bool {
        self.service().is_some_and(Service::is_unwanted)
            || self.binding().is_some_and(Binding::is_unwanted)
            || self.ingress().is_some_and(Ingress::is_unwanted)
    }

    /// What it asks for, given the last version of it that was `accepted`.
    pub fn intent(&self, deleted: bool, accepted: Option<&Self>, settings: &Settings) -> Intent {
        let of_balancer = |owner, desired: DesiredState| Intent::Balancer(owner, desired.into());
        match (self, accepted) {
            (Self::Service(service), _) => of_balancer(
                service.owner(),
                service.desired_state(deleted, accepted.and_then(Self::service), settings),
            ),
            (Self::Api(manifest), Some(Self::Api(accepted))) => of_balancer(
                Owner::ApiServer,
                manifest.desired_state(deleted, Some(accepted), settings),
            ),
            (Self::Api(manifest), _) => of_balancer(
                Owner::ApiServer,
                manifest.desired_state(deleted, None, settings),
            ),
            (Self::Ingress(ingress), _) => Intent::Ingress {
                ingress: ingress.clone(),
                is_removal: deleted || ingress.is_unwanted(),
            },
            (Self::Binding(binding), _) => Intent::Binding {
                binding: binding.clone(),
                is_removal: deleted || binding.is_unwanted(),
            },
        }
    }
}

/// What an object asks for. Each kind has a planner of its own.
#[derive(Clone, Debug)]
pub enum Intent {
    Balancer(Owner, Box<DesiredState>),
    Binding {
        binding: Box<Binding>,
        is_removal: bool,
    },
    Ingress {
        ingress: Box<Ingress>,
        is_removal: bool,
    },
}

impl Intent {
    pub fn into_balancer(self) -> Option<DesiredState> {
        let Self::Balancer(_, desired) = self else {
            return None;
        };
        Some(*desired)
    }

    pub fn of_balancer(&self) -> Option<&DesiredState> {
        let Self::Balancer(_, desired) = self else {
            return None;
        };
        Some(desired)
    }
}
