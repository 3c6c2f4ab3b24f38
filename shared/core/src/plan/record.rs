//! What elbow remembers about a load balancer, because AWS cannot tell it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::ids::GroupId;
use crate::base::pending::CreatedIds;
use crate::base::settings::Settings;
use crate::base::{Millis, Port, is_default};
use crate::cloud::elb::Kind;
use crate::cloud::rules::Peer;
use crate::cloud::target::BackendPool;
use crate::input::subject::Subject;
use crate::model::application::Share;
use crate::model::balancer::SpecField;
use crate::model::convention::Convention;
use crate::model::managed::{Grant, LISTS_APPLIED, Loss, Origin, PLAIN_HTTPS};
use crate::model::names::{Naming, Ownership};
use crate::model::node_ingress::NodeIngress;
use crate::model::owner::Owner;
use crate::model::pods::{Family, PodGroup, PodGroups};
use crate::model::replacement::Progress;
use crate::model::targets::Targets;

/// It is stored before the writes that it describes, so a crash cannot lose track of anything.
/// Adoption leaves no mark in AWS, which is why none of this is kept in tags.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BalancerRecord {
    /// The last version of the object that this load balancer was built from. It serves by that while
    /// later versions are refused, or are meant for the load balancer that replaces it.
    #[serde(skip_serializing_if = "is_default")]
    pub accepted: Option<Arc<Subject>>,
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
    /// The ports of the listeners that are there only to have a new target group checked.
    #[serde(skip_serializing_if = "is_default")]
    pub test_listeners: BTreeSet<Port>,
    /// The target groups that listeners have only just left, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub left_groups: BTreeMap<String, LeftGroup>,
    /// By name. Once the load balancer is gone, nothing else leads to them.
    #[serde(skip_serializing_if = "is_default")]
    pub target_groups: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub security_groups: BTreeSet<String>,
    /// The one of those that is attached. Other people's calls name it by this id.
    #[serde(skip_serializing_if = "is_default")]
    pub own_group: Option<GroupId>,
    #[serde(skip_serializing_if = "is_default")]
    pub grants: BTreeSet<Grant>,
    #[serde(rename = "access", skip_serializing_if = "is_default")]
    pub node_ingress: Option<NodeIngress>,
    #[serde(skip_serializing_if = "is_default")]
    pub targets: Option<Targets>,
    /// A mass removal of its targets is waiting for approval.
    #[serde(rename = "removalHeld", skip_serializing_if = "is_default")]
    pub brake_on: bool,
    /// Since when instances have stayed only because no other target is healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub handover_since: Option<Millis>,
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
    pub pods: Option<PodGroups>,
    /// The name of the target group that a binding fills, or waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub bound_group: Option<String>,
    /// That group did not let the binding's namespace in, when it was last read.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_consent: bool,
    /// Since when a binding that is deleted has waited for its neighbours, or an Ingress for its drain.
    #[serde(skip_serializing_if = "is_default")]
    pub leaving_since: Option<Millis>,
    /// The name by which `ProtectedServices` has covered a binding. An edit must not be a way out of that.
    #[serde(skip_serializing_if = "is_default")]
    pub protected_as: Option<String>,
    /// What ties an Ingress to the load balancer that it shares.
    #[serde(skip_serializing_if = "is_default")]
    pub share: Option<Share>,
    /// During a replacement, all the above is of the load balancer whose hostname is published.
    #[serde(skip_serializing_if = "is_default")]
    pub other: Option<Box<Other>>,
}

/// A target group that may still be getting connections, though its listener has moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftGroup {
    /// That of the listener.
    pub port: Port,
    pub until: Millis,
}

/// The second load balancer of an owner that is replacing one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Other {
    /// Read from older items, and never written. See `migration.rs`.
    #[serde(default, skip_serializing)]
    pub(super) is_original: bool,
    is_classic: bool,
    pub progress: Progress,
    pub memory: BalancerRecord,
}

impl Other {
    pub fn new(kind: Kind, progress: Progress, memory: BalancerRecord) -> Self {
        Self {
            is_original: false,
            is_classic: kind == Kind::Classic,
            progress,
            memory,
        }
    }

    pub fn kind(&self) -> Kind {
        if self.is_classic {
            Kind::Classic
        } else {
            Kind::Network
        }
    }
}

impl BalancerRecord {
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

    /// Whether the rules of either load balancer name a prefix list, whose size then has to be read.
    pub fn has_prefix_lists(&self) -> bool {
        self.each().any(|memory| {
            memory.settings.contains(LISTS_APPLIED)
                || memory
                    .narrowed_to
                    .iter()
                    .flatten()
                    .any(Peer::is_prefix_list)
        })
    }

    pub fn follows_nodes(&self) -> bool {
        self.each().any(|memory| memory.targets.is_some())
    }

    /// What its pods' writer is to keep filled. No gate waits for a load balancer that has no clients.
    pub fn pod_groups(&self) -> Vec<PodGroups> {
        let mut all = Vec::from_iter(self.pods.clone());
        if let Some(other) = &self.other
            && let Some(mut pods) = other.memory.pods.clone()
        {
            for pod_group in &mut pods.groups {
                pod_group.is_idle |= !other.progress.has_clients();
            }
            all.push(pods);
        }
        all
    }

    /// The address families in which its target groups hold pods.
    pub fn pod_families(&self) -> BTreeSet<Family> {
        let pod_groups = self
            .each()
            .flat_map(|memory| &memory.pods)
            .flat_map(|pods| &pods.groups);
        pod_groups.map(PodGroup::family).collect()
    }

    /// How many load balancers AWS has for it, or may have since a creation was begun.
    pub fn count(&self) -> usize {
        usize::from(self.origin.is_some() || self.follows_targets())
            + usize::from(self.other.is_some())
    }

    /// Whether elbow may have made or adopted something.
    pub fn is_engaged(&self) -> bool {
        self.count() > 0 || self.node_ingress.is_some()
    }

    /// Without the target groups that are still to be created.
    pub fn without_pending_groups(mut self) -> Self {
        self.change_each(&mut |memory| {
            if let Some(pods) = &mut memory.pods {
                pods.groups
                    .retain(|pod_group| !pod_group.group.is_pending());
            }
        });
        self
    }

    /// How long a deregistered target goes on serving its connections.
    pub fn drain_seconds(&self) -> u64 {
        let targets = self.each().filter_map(|memory| memory.targets.as_ref());
        let nodes = targets.map(|targets| targets.drain_seconds);
        let pods = self.pod_groups().into_iter().map(|pods| pods.drain_seconds);
        nodes.chain(pods).max().unwrap_or(0)
    }

    /// What a binding fills, each with whether a load balancer uses it.
    pub fn bound_pools(&self) -> Vec<(BackendPool, bool)> {
        let of_nodes = self
            .targets
            .iter()
            .flat_map(|targets| &targets.pools)
            .map(|pool| (pool.clone(), true));
        let of_pods = self
            .pods
            .iter()
            .flat_map(|pods| &pods.groups)
            .map(|pods| (BackendPool::Group(pods.group.clone()), !pods.is_idle));
        of_nodes
            .chain(of_pods)
            .filter(|_| self.bound_group.is_some())
            .collect()
    }

    pub fn follows_targets(&self) -> bool {
        self.targets.is_some() || self.pods.is_some()
    }

    /// Keeps the waits of an `earlier` record that end only once its targets are out. If the call that
    /// takes them out fails, the next attempt must not wait, or ask for an approval, all over again.
    pub(crate) fn still_waiting(mut self, earlier: &Self) -> Self {
        self.handover_since = self.handover_since.or(earlier.handover_since);
        if let Some(&since) = earlier.awaiting_approval.get(&Loss::Targets) {
            self.awaiting_approval.entry(Loss::Targets).or_insert(since);
        }
        self
    }

    /// New node rules have not all been written, so none that the `earlier` record needs may go.
    pub fn keep_ingresses_of(&mut self, earlier: &Self) {
        let mut earlier = earlier.each();
        self.change_each(&mut |record| {
            if let Some(earlier) = earlier.next() {
                record.node_ingress.clone_from(&earlier.node_ingress);
            }
        });
    }

    /// While a change is under way, AWS can hold things from before it and from after it.
    pub(crate) fn including(mut self, earlier: &Self) -> Self {
        self.tag_keys.extend(earlier.tag_keys.clone());
        self.settings.extend(earlier.settings.clone());
        self.certificates.extend(earlier.certificates.clone());
        self.target_groups.extend(earlier.target_groups.clone());
        self.security_groups.extend(earlier.security_groups.clone());
        self.grants.extend(earlier.grants.clone());
        self.test_listeners.extend(&earlier.test_listeners);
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
        let Some(own) = self.node_ingress.clone() else {
            return Vec::new();
        };
        let Some(pod_groups) = &self.pods else {
            return vec![own];
        };
        let known = for_pods
            .iter()
            .find(|pods| pods.balancer == pod_groups.balancer);
        let mut pods = known.cloned().unwrap_or_else(|| pod_groups.stand_in());
        pods.dormant |= own.dormant;
        pods.is_for_pods = true;
        vec![pods, own]
    }

    /// Fills in the ids of what has been created so far.
    pub fn resolved(&self, created: &CreatedIds) -> Self {
        let mut memory = self.clone();
        created.fill(&mut memory.grants);
        if let Some(group) = &mut memory.own_group {
            created.fill(group);
        }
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
