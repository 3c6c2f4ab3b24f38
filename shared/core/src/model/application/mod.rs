//! An Application Load Balancer as it should be.
//!
//! Several objects can share one. Each gives a [`Member`], which knows nothing of the kind of object that it
//! comes from, and [`merge`] makes one [`Application`] of those that get on with each other.

mod conflicts;
mod limits;
mod listeners;
mod member;
mod merge;
mod names;
mod share;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use self::limits::{ClientLimit, ClientLimits};
pub use self::member::{
    Aspect, Backend, BackendKey, Destination, Member, Options, Route, Source, Subnets,
};
pub use self::merge::{Candidate, Merged, merge};
pub use self::names::StackId;
pub use self::share::{Rejection, Share};
use crate::base::Port;
pub use crate::base::settings::ApplicationQuotas as Quotas;
use crate::base::tags::Tags;
use crate::cloud::elb::Scheme;
pub use crate::cloud::http::Version;
use crate::cloud::http::{Conditions, Handling, Request};
use crate::cloud::network::{Attributes, MODERN_TLS};
use crate::cloud::rules::Peer;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Application {
    pub options: Options,
    pub attributes: Attributes,
    pub tags: Tags,
    pub listeners: BTreeMap<Port, Listener>,
    pub backends: Vec<Backend>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Listener {
    /// Absent for plain HTTP.
    pub tls: Option<Tls>,
    /// Absent if nobody has named any, which lets everyone in.
    pub clients: Option<BTreeSet<Peer>>,
    pub attributes: Attributes,
    /// In the order in which they are tried. Their priorities mean nothing more than that.
    pub rules: Vec<Rule>,
    /// With the member that it comes from, if any does.
    pub default: (Option<Source>, Handling<Destination>),
    pub members: BTreeSet<Source>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tls {
    /// The first is the default.
    pub certificates: Vec<String>,
    /// Those whose certificates are to be found in ACM.
    pub hosts: BTreeSet<String>,
    /// Absent if a live listener may keep its own.
    pub policy: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Rule {
    pub source: Source,
    pub conditions: Conditions,
    pub handling: Handling<Destination>,
}

impl Application {
    /// That of a new load balancer. A live one keeps its own unless a member names one.
    pub fn scheme(&self) -> Scheme {
        self.options.scheme.unwrap_or(Scheme::Internal)
    }

    /// Who may connect to a listener, if the load balancer has a security group of its own.
    pub fn clients_of(&self, listener: &Listener) -> BTreeSet<Peer> {
        let mut clients = listener
            .clients
            .clone()
            .unwrap_or([Peer::anywhere_v4(), Peer::anywhere_v6()].into());
        clients.retain(|client| self.options.is_dual_stack() || !client.is_v6());
        clients
    }
}

impl Listener {
    /// What becomes of a request, and which member says so.
    pub fn route(&self, request: &Request) -> (Option<&Source>, &Handling<Destination>) {
        let rule = self
            .rules
            .iter()
            .find(|rule| rule.conditions.are_met_by(request));
        rule.map_or((self.default.0.as_ref(), &self.default.1), |rule| {
            (Some(&rule.source), &rule.handling)
        })
    }
}

impl Tls {
    /// That of a new listener.
    pub fn policy(&self) -> &str {
        self.policy.as_deref().unwrap_or(MODERN_TLS)
    }
}
