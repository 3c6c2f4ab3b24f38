//! A load balancer as it should be, of either class, for a Service or for the API server.

mod classic;

mod obstacles;
mod placement;
mod v2;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::Port;
use crate::base::digest::Digest;
use crate::base::guardrails::Guardrails;
use crate::base::ids::GroupId;
use crate::base::is_default;
use crate::base::message::Message;
use crate::base::tags::Tags;
use crate::cloud::elb::{Kind, Scheme};
use crate::cloud::rules::{Peer, common_clients};
use crate::model::convention::Convention;
use crate::model::kops::ControlPlane;
use crate::model::replacement::Consent;
use crate::model::targets::Selector;

pub use self::classic::ClassicSpec;

pub use self::obstacles::{Backends, CheckOf};
pub use self::placement::{Placement, Reference};
pub use self::v2::{Backend, GroupKey, GroupUse, V2Listener, V2Spec};

/// A load balancer as it should be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LoadBalancer {
    pub convention: Convention,
    /// For a new load balancer. One that exists is never renamed.
    pub name: Option<String>,
    pub scheme: Scheme,
    /// The object asks for no scheme, so a live load balancer keeps its own.
    pub keeps_scheme: bool,
    pub class: Class,
    pub placement: Placement,
    pub firewall: Firewall,
    pub selector: Selector,
    /// The user's tags. Those that show ownership come from the [`Owner`].
    pub tags: Tags,
    pub sources: BTreeMap<SpecField, Source>,
    /// Errors that cloud-provider-aws lets pass. They refuse a new load balancer and a new edit, but
    /// not one that has been serving with them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerated_errors: Vec<Message>,
    #[serde(skip)]
    pub backends: Backends,

    #[serde(skip_serializing_if = "is_default")]
    pub consent: Consent,
    /// That consent has only just been given, which asks for today's way of admitting clients: a
    /// security group, and node rules for that group alone. The planner sets this.
    #[serde(skip)]
    pub renews: bool,
}

impl LoadBalancer {
    /// Shuts out every client that a refused edit no longer names. That is not done if one of the new
    /// clients may be the very thing that is refused: a prefix list, which could also hold any of the
    /// old clients, or a range that the guardrails forbid.
    pub fn narrow_for_refused_edit(&mut self, clients: &BTreeSet<Peer>, guardrails: &Guardrails) {
        let is_new = |client: &&Peer| !self.firewall.clients.iter().any(|old| old.covers(client));
        let is_sound = |client: &Peer| match client {
            Peer::Cidr(range) => self.scheme == Scheme::Internal || guardrails.allow_range(range),
            Peer::Group(_) | Peer::PrefixList(_) => false,
        };
        if clients.iter().filter(is_new).all(is_sound) {
            self.firewall.narrow(clients);
        }
    }

    /// Where in the user's object a part of the spec is set.
    pub fn field(&self, spec_field: SpecField) -> &str {
        let source = self.sources.get(&spec_field);
        source.map_or("", |source| &source.field)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Class {
    Classic(classic::ClassicSpec),
    Network(V2Spec),
}

impl Class {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Classic(_) => Kind::Classic,
            Self::Network(_) => Kind::Network,
        }
    }

    pub fn v2(&self) -> Option<&V2Spec> {
        let Self::Network(spec) = self else {
            return None;
        };
        Some(spec)
    }

    /// Whether a new load balancer gets security groups. A Classic one always does.
    pub fn wants_groups(&self) -> bool {
        self.v2()
            .is_none_or(|spec| spec.security_groups == GroupUse::Wanted)
    }

    /// Those of its listeners.
    pub fn ports(&self) -> BTreeSet<Port> {
        match self {
            Self::Classic(spec) => spec
                .listeners
                .iter()
                .map(|listener| listener.port)
                .collect(),
            Self::Network(spec) => spec
                .listeners
                .iter()
                .map(|listener| listener.port)
                .collect(),
        }
    }

    pub fn certificates(&self) -> BTreeSet<&String> {
        match self {
            Self::Classic(ClassicSpec { listeners, .. }) => {
                let certificates = listeners.iter().flat_map(|listener| &listener.certificate);
                certificates.collect()
            }
            Self::Network(V2Spec { listeners, .. }) => {
                let certificates = listeners.iter().flat_map(V2Listener::certificates);
                certificates.collect()
            }
        }
    }
}

/// When a network load balancer has the security group that they all can share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum SharedGroup {
    #[default]
    Never,
    /// A live one that has it keeps it.
    IfAttached,
    /// And a new one gets it.
    IfNew,
    Always,
}

/// Who may connect, and through which security groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Firewall {
    pub clients: BTreeSet<Peer>,
    /// Groups that replace the load balancer's own.
    pub given: Vec<GroupId>,
    /// Such groups by id or by `Name` tag. They become `given` once the VPC has been read.
    pub named: Vec<String>,
    pub extra: Vec<GroupId>,
    pub shared: SharedGroup,
    /// Its own group does not admit the ICMP that path MTU discovery needs.
    pub omits_path_mtu: bool,
    /// No client is named. If only the targets' rules can turn any away, an internal load balancer
    /// then admits the VPC, and not everyone.
    pub implies_vpc: bool,
    /// Someone else lets it through the targets' security groups.
    pub leaves_target_rules: bool,
    /// The API server's load balancer keeps its own rules, on these groups.
    pub control_plane: Option<ControlPlane>,
    /// Set if a Service names prefix lists, which are then among the `clients`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lists: Option<PrefixLists>,
}

/// cloud-provider-aws ignores prefix lists, so a live load balancer may be doing without them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PrefixLists {
    pub source: Source,
    /// The clients of such a one.
    pub clients_without: BTreeSet<Peer>,
}

impl Firewall {
    /// Shuts out every client that is not among these, and lets no new one in.
    pub fn narrow(&mut self, clients: &BTreeSet<Peer>) {
        self.clients = common_clients(&self.clients, clients);
        if let Some(lists) = &mut self.lists
            && !clients.iter().any(Peer::is_prefix_list)
        {
            lists.clients_without = common_clients(&lists.clients_without, clients);
        }
    }

    /// Whether some clients are meant to be kept out. `0.0.0.0/0` alone is taken to mean everyone.
    pub fn is_restricted(&self, dual_stack: bool) -> bool {
        let narrows_v6 =
            self.clients.iter().any(Peer::is_v6) && !self.clients.contains(&Peer::anywhere_v6());
        !self.clients.contains(&Peer::anywhere_v4()) || (dual_stack && narrows_v6)
    }
}

/// A part of a load balancer that users set as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SpecField {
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
    HealthCheck,
    Certificates,
    ListenerAttributes,
    /// Fixed IPv6 addresses, and source NAT.
    Ipv6,
    PrivateLink,
    Capacity,
    /// Whether elbow writes the targets' rules.
    TargetRules,
}

/// Where in the user's object a [`SpecField`] is set, and a digest of what it says there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Source {
    pub field: String,
    pub digest: Digest,
}
