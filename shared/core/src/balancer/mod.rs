//! A load balancer of either class, for a Service or for the API server: what is wanted, what was
//! found, and the plan that leads from one to the other.

mod draft;
mod ensure;
mod follow;
mod memory;
mod owner;
mod plan;
mod remove;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use self::draft::{Draft, Needs, Shape};
pub use self::follow::retarget;
pub use self::memory::{Grant, Memory, Origin};
pub use self::owner::Owner;
pub(crate) use self::owner::{CLASSIC_GROUP_PREFIX, NLB_GROUP_DESCRIPTION};
pub use self::plan::{Blocker, Phase, Plan, Stage};
use crate::api_server::ControlPlane;
use crate::digest::Digest;
use crate::ids::GroupId;
use crate::message::{Checked, Message};
use crate::rules::Peer;
use crate::settings::Settings;
use crate::subnets::Placement;
use crate::tags::Tags;
use crate::targets::{Fleet, Selector};
use crate::vpc::Vpc;
use crate::{classic, network};

/// A load balancer as it should be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LoadBalancer {
    pub scheme: Scheme,
    pub class: Class,
    pub placement: Placement,
    pub firewall: Firewall,
    pub selector: Selector,
    /// The user's tags. Those that show ownership come from the [`Owner`].
    pub tags: Tags,
    pub sources: BTreeMap<Aspect, Source>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Scheme {
    Internal,
    #[default]
    InternetFacing,
}

impl Scheme {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Internal => "internal",
            Self::InternetFacing => "internet-facing",
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Class {
    Classic(classic::Spec),
    Network(network::Spec),
}

/// Who may connect, and through which security groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Firewall {
    pub clients: BTreeSet<Peer>,
    /// Groups that replace the load balancer's own.
    pub given: Vec<GroupId>,
    pub extra: Vec<GroupId>,
    /// The API server's load balancer keeps its own rules, on these groups.
    pub control_plane: Option<ControlPlane>,
}

impl Firewall {
    /// Whether some clients are meant to be kept out. `0.0.0.0/0` alone is taken to mean everyone.
    pub fn is_restricted(&self, dual_stack: bool) -> bool {
        let narrows_v6 = self.clients.iter().any(Peer::is_v6) && !self.clients.contains(&Peer::anywhere_v6());
        !self.clients.contains(&Peer::anywhere_v4()) || (dual_stack && narrows_v6)
    }
}

/// A part of a load balancer that users set as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Aspect {
    Class,
    Scheme,
    Subnets,
    Groups,
    Clients,
    Protocols,
    ProxyProtocol,
    AddressType,
    Alpn,
    Attributes,
    TargetGroupAttributes,
    SuccessCodes,
}

/// Where in the user's object an [`Aspect`] is set, and a digest of what it says there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Source {
    pub field: String,
    pub digest: Digest,
}

/// What AWS has that may belong to one owner. Tags are always filled in; the other details are
/// read only for what the tags show to be the owner's.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub classic: Vec<classic::Found>,
    pub network: Vec<network::Found>,
    pub target_groups: Vec<network::TargetGroup>,
}

/// Everything that a plan depends on, besides the wish itself.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub owner: &'a Owner,
    pub memory: &'a Memory,
    pub observed: &'a Observed,
    pub vpc: &'a Vpc,
    pub fleet: &'a Fleet<'a>,
}

/// What an object asks for.
#[derive(Clone, Debug, Serialize)]
#[expect(clippy::large_enum_variant, reason = "the large variant is the common one")]
pub enum Wish {
    Ensure {
        latest: Checked<LoadBalancer>,
        /// The last spec that was accepted, which stands in for a refused one.
        fallback: Option<Box<LoadBalancer>>,
        /// Whom a live load balancer follows when there is no usable spec at all.
        selector: Selector,
    },
    /// `last` helps to trace the rules of a load balancer that elbow never got to adopt.
    Remove { last: Option<Box<LoadBalancer>> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// The plan only keeps what is there in service.
    Refused,
    Removed,
}

impl Wish {
    /// Differs between two wishes that could lead to different plans or messages.
    pub fn digest(&self, settings: &Settings) -> Digest {
        match self {
            Self::Ensure { latest: Ok(latest), .. } => Digest::of(&(latest, settings)),
            Self::Ensure { .. } => Digest::of(&(self, settings)),
            Self::Remove { .. } => Digest::of(settings),
        }
    }

    /// The target groups that it could come to use, by name.
    pub fn target_group_names(&self, owner: &Owner, settings: &Settings) -> BTreeSet<String> {
        let specs = match self {
            Self::Ensure { latest, fallback, .. } => {
                [latest.as_ref().ok().map(|(spec, _)| spec), fallback.as_deref()]
            }
            Self::Remove { last } => [last.as_deref(), None],
        };
        let listeners = specs.into_iter().flatten().flat_map(|spec| match &spec.class {
            Class::Classic(_) => &[],
            Class::Network(spec) => spec.listeners.as_slice(),
        });
        listeners.map(|listener| owner.target_group_name(&settings.cluster, listener)).collect()
    }

    pub fn plan(&self, context: Context<'_>) -> (Verdict, Plan) {
        let (latest, fallback, selector) = match self {
            Self::Ensure { latest, fallback, selector } => (latest, fallback, selector),
            Self::Remove { last } => return (Verdict::Removed, remove::plan(context, last.as_deref())),
        };
        let refusal = match latest {
            Ok((desired, warnings)) => match ensure::plan(context, desired) {
                Ok(mut plan) => {
                    plan.messages.extend(warnings.iter().cloned());
                    return (Verdict::Accepted, plan);
                }
                Err(errors) => [errors, warnings.clone()].concat(),
            },
            Err(messages) => messages.clone(),
        };
        let selector = fallback.as_ref().map_or(selector, |fallback| &fallback.selector);
        let kept = fallback.as_ref().and_then(|fallback| ensure::plan(context, fallback).ok());
        let mut plan = kept.unwrap_or_else(|| follow::plan(context, selector));
        if plan.hostname.is_some() {
            plan.messages
                .push(Message::info("the load balancer stays as it was, and still follows the nodes"));
        }
        plan.messages.extend(refusal);
        (Verdict::Refused, plan)
    }
}
