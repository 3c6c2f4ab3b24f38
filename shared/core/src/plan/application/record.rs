//! What is remembered of a load balancer that several members share.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::base::Millis;
use crate::base::Port;
use crate::base::digest::Digest;
use crate::base::ids::Arn;
use crate::cloud::elb::Scheme;
use crate::cloud::http::{Conditions, Handling};
use crate::model::application::{ClientLimits, Source};
use crate::model::managed::Origin;
use crate::plan::aftereffects::Aftereffects;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StackRecord {
    /// Absent until elbow has made or adopted the load balancer.
    pub origin: Option<Origin>,
    /// Its name, once AWS has been seen to have it.
    pub name: Option<String>,
    /// Each rule and default action that elbow has written or adopted, with the member that it is for.
    pub rules: BTreeMap<Digest, Option<Source>>,
    /// The others that were found, and since when. See `strays.rs`.
    pub doubted: BTreeSet<Digest>,
    pub doubted_since: Option<Millis>,
    pub limits: ClientLimits,
    /// These two outlast the members that asked for them, and a load balancer that is deleted by hand.
    pub scheme: Option<Scheme>,
    pub web_acl: Option<String>,
    /// The users' tags that elbow wrote, and so may remove.
    pub tag_keys: BTreeSet<String>,
    pub wrote_at: Millis,
    pub aftereffects: Aftereffects,
    pub has_failed: bool,
}

/// What it is counted under, towards `MaxLoadBalancers`.
pub fn slot_name(stack: &impl Display) -> String {
    format!("ingress:{stack}")
}

/// Rules and default actions by their [`digest`], each with the member that it is for.
pub(super) type Ledger = BTreeMap<Digest, Option<Source>>;
/// A default action has no conditions.
pub(super) fn digest(
    port: Port,
    conditions: Option<&Conditions>,
    handling: Option<&Handling<Arn>>,
) -> Digest {
    Digest::of(&(
        port,
        conditions.cloned().map(Conditions::canonical),
        handling.cloned().map(Handling::canonical),
    ))
}
