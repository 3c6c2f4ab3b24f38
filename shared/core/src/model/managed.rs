//! What elbow remembers about a load balancer, because AWS cannot tell it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::ids::GroupId;
use crate::base::message::Message;
use crate::base::pending::{Assignment, CreatedIds, HasIds};
use crate::base::settings::Settings;
use crate::base::{Millis, is_default};
use crate::cloud::elb::Kind;
use crate::cloud::rules::{Direction, Peer, Rule};
use crate::model::balancer::SpecField;
use crate::model::convention::Convention;
use crate::model::names::{Naming, Ownership};
use crate::model::node_ingress::NodeIngress;
use crate::model::owner::Owner;
use crate::model::pods::Bindings;
use crate::model::replacement::Progress;
use crate::model::targets::Targets;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Created,
    Adopted,
}

/// A rule that the API server's load balancer needs, on a group that others write to as well.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub group: GroupId,
    pub direction: Direction,
    pub rule: Rule,
}

impl HasIds for Grant {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        self.group.visit_ids(visit);
        self.rule.visit_ids(visit);
    }
}

/// What a protected load balancer does not suffer without an approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    Balancer,
    Listeners,
    Targets,
}

impl Loss {
    pub(crate) fn warning(self) -> Message {
        let reason = "the Service is in the stack's ProtectedServices";
        let text = format!("{self} waits for `elbow approve`, because {reason}");
        Message::warning("", text)
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Balancer => "deleting the load balancer",
            Self::Listeners => "removing the last listener",
            Self::Targets => "removing the last running target",
        })
    }
}

/// With a port, this is in [`ManagedState::settings`] while that port sends plain text to pods that
/// are said to speak `https`.
pub(crate) const PLAIN_HTTPS: &str = "plain-https";

/// It is stored before the writes that it describes, so a crash cannot lose track of anything.
/// Adoption leaves no mark in AWS, which is why none of this is kept in tags.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedState {
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Option<Origin>,
    /// What differed at adoption and is left alone for as long as its source has this digest.
    #[serde(rename = "held", skip_serializing_if = "is_default")]
    pub adopted_differences: BTreeMap<SpecField, Digest>,
    /// The ports or keys of each such field that are left alone. Without an entry, all are.
    #[serde(rename = "heldParts", skip_serializing_if = "is_default")]
    pub adopted_parts: BTreeMap<SpecField, BTreeSet<String>>,
    /// The user's tags that elbow wrote, and so may remove.
    #[serde(skip_serializing_if = "is_default")]
    pub tag_keys: BTreeSet<String>,
    /// Optional settings that were asked for, and so go back to their defaults when no longer. Also
    /// the safe defaults that the load balancer has taken on.
    #[serde(skip_serializing_if = "is_default")]
    pub settings: BTreeSet<String>,
    /// The certificates that elbow added to listeners, besides the default one.
    #[serde(skip_serializing_if = "is_default")]
    pub certificates: BTreeSet<String>,
    /// By name. Once the load balancer is gone, nothing else leads to them.
    #[serde(skip_serializing_if = "is_default")]
    pub target_groups: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub security_groups: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub grants: BTreeSet<Grant>,
    #[serde(rename = "access", skip_serializing_if = "is_default")]
    pub node_ingress: Option<NodeIngress>,
    #[serde(skip_serializing_if = "is_default")]
    pub targets: Option<Targets>,
    /// A mass removal of its targets is waiting for approval.
    #[serde(rename = "removalHeld", skip_serializing_if = "is_default")]
    pub brake_on: bool,
    /// While edits are refused, the clients that they have left. No later refused edit adds any.
    #[serde(skip_serializing_if = "is_default")]
    pub narrowed_to: Option<BTreeSet<Peer>>,
    /// Its Service is one of the stack's `ProtectedServices`.
    #[serde(skip_serializing_if = "is_default")]
    pub protected: bool,
    /// What waits for an approval, and since when. The time is set as the first look ends.
    #[serde(rename = "holds", skip_serializing_if = "is_default")]
    pub awaiting_approval: BTreeMap<Loss, Option<Millis>>,
    #[serde(skip_serializing_if = "is_default")]
    pub naming: Naming,
    /// Its name in AWS, unless that follows from its owner alone.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub pods: Option<Bindings>,
    /// During a replacement, all the above is of the load balancer whose hostname is published.
    #[serde(skip_serializing_if = "is_default")]
    pub other: Option<Box<Other>>,
}

/// The second load balancer of an owner that is replacing one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Other {
    /// It was there before the replacement began. That changes each time that the hostname moves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_original: bool,
    pub is_classic: bool,
    pub progress: Progress,
    pub memory: ManagedState,
}

impl Other {
    pub fn kind(&self) -> Kind {
        if self.is_classic {
            Kind::Classic
        } else {
            Kind::Network
        }
    }
}

impl ManagedState {
    /// What it made stays its own, even if the stack no longer serves external Services.
    pub fn ownership<'a>(&self, settings: &'a Settings, owner: &'a Owner) -> Ownership<'a> {
        Ownership {
            settings,
            owner,
            with_external: settings.external.enabled || self.follows(Convention::Controller),
        }
    }

    /// Whether either of its load balancers has this convention's names.
    pub fn follows(&self, convention: Convention) -> bool {
        self.each().any(|memory| memory.naming.follows(convention))
    }

    /// Whether the load balancer serves otherwise than its spec says.
    pub fn differs_from_spec(&self) -> bool {
        let is_plain_https = |name: &String| name.starts_with(PLAIN_HTTPS);
        !self.adopted_differences.is_empty() || self.settings.iter().any(is_plain_https)
    }

    /// Its own, and during a replacement the other load balancer's.
    pub fn each(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.other.as_ref().map(|other| &other.memory))
    }

    /// Applies `change` to each of those.
    pub(crate) fn change_each(&mut self, change: &mut impl FnMut(&mut Self)) {
        change(self);
        if let Some(other) = &mut self.other {
            change(&mut other.memory);
        }
    }

    /// What the load balancers themselves need from the nodes' security groups.
    pub fn node_ingresses(&self) -> Vec<&NodeIngress> {
        self.each()
            .filter_map(|memory| memory.node_ingress.as_ref())
            .collect()
    }

    pub fn follows_nodes(&self) -> bool {
        self.each().any(|memory| memory.targets.is_some())
    }

    /// What its pods' writer is to keep filled. No gate waits for a load balancer that is not published.
    pub fn bindings(&self) -> Vec<Bindings> {
        let other = self.other.as_ref();
        let mut other = other.and_then(|other| other.memory.pods.clone());
        for binding in other.iter_mut().flat_map(|pods| &mut pods.groups) {
            binding.is_idle = true;
        }
        self.pods.iter().cloned().chain(other).collect()
    }

    /// Without the target groups that are still to be created.
    pub fn without_pending_bindings(mut self) -> Self {
        self.change_each(&mut |memory| {
            if let Some(pods) = &mut memory.pods {
                pods.groups.retain(|binding| !binding.group.is_pending());
            }
        });
        self
    }

    /// How long a deregistered target goes on serving its connections.
    pub fn drain_seconds(&self) -> u64 {
        let targets = self.each().filter_map(|memory| memory.targets.as_ref());
        let nodes = targets.map(|targets| targets.drain_seconds);
        let pods = self.bindings().into_iter().map(|pods| pods.drain_seconds);
        nodes.chain(pods).max().unwrap_or(0)
    }

    pub fn follows_targets(&self) -> bool {
        self.targets.is_some() || self.pods.is_some()
    }

    /// While a change is under way, AWS can hold things from before it and from after it.
    pub(crate) fn including(mut self, earlier: &Self) -> Self {
        self.tag_keys.extend(earlier.tag_keys.clone());
        self.settings.extend(earlier.settings.clone());
        self.certificates.extend(earlier.certificates.clone());
        self.target_groups.extend(earlier.target_groups.clone());
        self.security_groups.extend(earlier.security_groups.clone());
        self.grants.extend(earlier.grants.clone());
        self
    }

    /// For a load balancer that elbow does not keep at present. See [`NodeIngress::dormant`].
    pub fn dormant(mut self) -> Self {
        self.change_each(&mut |memory| {
            if let Some(ingress) = &mut memory.node_ingress {
                ingress.dormant = true;
            }
        });
        self
    }

    /// All that it needs from the nodes' security groups. What its pods need is stored apart, and is
    /// among `for_pods` once it is known. Until then, nothing is taken to be unneeded.
    pub fn ingresses(&self, for_pods: &[NodeIngress]) -> Vec<NodeIngress> {
        self.each()
            .flat_map(|memory| memory.own_ingresses(for_pods))
            .collect()
    }

    fn own_ingresses(&self, for_pods: &[NodeIngress]) -> Vec<NodeIngress> {
        let Some(mut own) = self.node_ingress.clone() else {
            return Vec::new();
        };
        if self.pods.is_none() {
            return vec![own];
        }
        let Some(pods) = for_pods.iter().find(|pods| pods.balancer == own.balancer) else {
            own.dormant = true;
            return vec![own];
        };
        let mut pods = pods.clone();
        pods.dormant = own.dormant;
        vec![pods, own]
    }

    /// Fills in the ids of what has been created so far.
    pub fn resolved(&self, created: &CreatedIds) -> Self {
        let mut memory = self.clone();
        created.fill(&mut memory.grants);
        if let Some(ingress) = &mut memory.node_ingress {
            ingress.resolve(created);
        }
        if let Some(other) = &mut memory.other {
            other.memory = other.memory.resolved(created);
        }
        if let Some(pods) = &mut memory.pods {
            pods.resolve(created);
        }
        if let Some(targets) = &mut memory.targets {
            created.fill(&mut targets.pools);
        }
        memory
    }
}
