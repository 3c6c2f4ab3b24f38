//! What is stored for each load balancer.

use std::collections::BTreeMap;
use std::fmt;

use elbow_core::base::Millis;
use elbow_core::base::digest::Digest;
use elbow_core::base::ids::Uid;
use elbow_core::base::message::Message;
use elbow_core::base::settings::Settings;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::event::{Fact, Version};
use elbow_core::input::kops::Manifest;
use elbow_core::input::service::{Claim, Service};
use elbow_core::model::desired::DesiredState;
use elbow_core::model::managed::ManagedState;
use elbow_core::model::owner::Owner;
use serde::{Deserialize, Serialize};

use crate::store::{API, BALANCERS, Slot, Unreadable};
use crate::world::World;
use crate::{Engine, Error};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Api,
    Service(Uid),
}

impl Key {
    /// The reverse of `to_string`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("service/") {
            Some(uid) => Some(Self::Service(uid.into())),
            None => (text == API).then_some(Self::Api),
        }
    }

    /// A result for this key's object, with nothing in it yet but its outcome.
    pub(crate) fn report(&self, name: &str, version: Version, time: Millis, outcome: Outcome) -> Report {
        match self {
            Self::Api => Report::new(Kind::ApiLoadBalancer, &API.into(), name, version, time, outcome),
            Self::Service(uid) => Report::new(Kind::Service, uid, name, version, time, outcome),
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

/// Something that asks for a load balancer.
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
    pub(crate) fn fact<T: Into<Self>>(fact: Fact<T>) -> Fact<Self> {
        Fact { version: fact.version, deleted: fact.deleted, object: fact.object.into() }
    }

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

    /// Whether it is still there, but no longer asks for a load balancer.
    pub(crate) fn is_unwanted(&self) -> bool {
        matches!(self, Self::Service(service) if service.claim(None) == Claim::Unwanted)
    }

    /// The result for an object that elbow cannot work on at all.
    pub(crate) fn failure(&self, version: Version, message: Message, time: Millis) -> Report {
        self.key().report(&self.name(), version, time, Outcome::Failed).with_messages(vec![message])
    }

    pub(super) fn wish(&self, deleted: bool, accepted: Option<&Self>, settings: &Settings) -> DesiredState {
        match (self, accepted) {
            (Self::Service(service), Some(Self::Service(accepted))) => {
                service.wish(deleted, Some(accepted), settings)
            }
            (Self::Service(service), _) => service.wish(deleted, None, settings),
            (Self::Api(manifest), Some(Self::Api(accepted))) => {
                manifest.wish(deleted, Some(accepted), settings)
            }
            (Self::Api(manifest), _) => manifest.wish(deleted, None, settings),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Cleanup {
    Done,
    /// A later look found nothing that a lagging read had hidden.
    Verified,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct State {
    pub memory: ManagedState,
    /// The last spec that was not refused.
    pub accepted: Option<Subject>,
    /// A wish for which AWS would not make a Classic listener. Each try would drop that port for a
    /// moment, so it counts as refused.
    pub rejected: Option<(Digest, Message)>,

    /// Of the wish that AWS is known to match. Cleared before the first write, so that an edit that
    /// is undone half-way is still repaired.
    pub fingerprint: Option<Digest>,
    /// Of the roster that the targets are known to match.
    pub roster: Option<Digest>,
    /// Of the members of every pool. Absent while they are changing.
    pub members: Option<Digest>,
    /// The node rules may not match `memory.access`.
    pub rules_pending: bool,
    pub cleanup: Option<Cleanup>,

    pub wrote_at: Millis,
    /// When a change of nodes last caused a write.
    pub retargeted_at: Millis,
    /// When AWS was last read in full, with success.
    pub checked_at: Millis,
    pub failing_since: Option<Millis>,
    /// A mass removal of targets is waiting for approval.
    pub held: bool,
    /// It has no targets, and the Nodes are not all known. Until they are, it is not called ready.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_listing: bool,
    /// The last result, without its messages about targets.
    pub report: Option<Report>,
    pub target_messages: Vec<Message>,
}

impl State {
    /// Whether elbow may have made or adopted something for this key.
    pub fn is_engaged(&self) -> bool {
        self.memory.origin.is_some() || self.memory.targets.is_some() || self.memory.access.is_some()
    }

    pub fn last_report(&self) -> Option<Report> {
        let mut report = self.report.clone()?;
        if self.awaits_listing && report.outcome == Outcome::Ready {
            report.outcome = Outcome::Waiting;
        }
        let messages = [report.messages.clone(), self.target_messages.clone()].concat();
        Some(report.with_messages(messages))
    }
}

#[derive(Debug)]
pub(crate) struct States {
    pub slots: BTreeMap<Key, Slot<State>>,
    pub unreadable: Vec<Unreadable>,
}

impl States {
    pub fn get(&self, key: &Key) -> Option<&Slot<State>> {
        self.slots.get(key)
    }
}

impl<W: World> Engine<'_, W> {
    pub(crate) async fn balancer_states(&self) -> Result<States, Error> {
        let all = self.load_all(BALANCERS).await?;
        let slots = all.items.into_iter().filter_map(|stored| Some((Key::parse(&stored.key)?, stored.value)));
        Ok(States { slots: slots.collect(), unreadable: all.unreadable })
    }
}
