//! The names and tags of one load balancer and its parts.
//!
//! They are those of the controller that its Service was written for, so that each can take over
//! from the other.

use serde::{Deserialize, Serialize};

use crate::base::digest::sha256_hex;
use crate::base::settings::Settings;
use crate::base::tags::{
    EXTERNAL_CLUSTER, EXTERNAL_PART, EXTERNAL_STACK, SECOND_NAMES, SERVICE_NAME, Tags,
};
use crate::base::{Port, is_default};
use crate::cloud::elb::Kind;
use crate::model::balancer::{Backend, GroupKey, LoadBalancer};
use crate::model::convention::Convention;
use crate::model::owner::{GroupName, NLB_GROUP_DESCRIPTION, Owner, hashed_name};

/// The value of [`EXTERNAL_PART`] on a load balancer's own security group.
pub(crate) const OWN_GROUP: &str = "ManagedLBSecurityGroup";

/// Whose names a load balancer has. The default is cloud-provider-aws's, or kops's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Naming {
    /// The AWS Load Balancer Controller's.
    #[serde(skip_serializing_if = "is_default")]
    is_external: bool,
    /// A variant of them, because the load balancer that it replaced had the real ones.
    #[serde(skip_serializing_if = "is_default")]
    pub is_second: bool,
}

impl Naming {
    pub fn first(convention: Convention) -> Self {
        Self {
            is_external: convention == Convention::Controller,
            is_second: false,
        }
    }

    pub fn both(convention: Convention) -> [Self; 2] {
        [false, true].map(|is_second| Self {
            is_second,
            ..Self::first(convention)
        })
    }

    pub fn convention(self, owner: &Owner) -> Convention {
        match owner {
            Owner::ApiServer => Convention::Kops,
            Owner::Service { .. } if self.is_external => Convention::Controller,
            Owner::Service { .. } => Convention::Provider,
        }
    }

    pub fn follows(self, convention: Convention) -> bool {
        self.is_external == Self::first(convention).is_external
    }

    /// Whether a load balancer's name follows from its owner alone, and so need not be remembered.
    pub fn is_fixed(self) -> bool {
        !self.is_external
    }

    /// Of a resource that has these tags.
    pub fn of(tags: &Tags) -> Self {
        Self {
            is_external: tags.contains_key(EXTERNAL_STACK),
            is_second: tags.contains_key(SECOND_NAMES),
        }
    }
}

/// What a set of ownership tags is for.
#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    Balancer,
    Listener(Port),
    /// With its name.
    TargetGroup(&'a str, GroupKey),
    /// With its name.
    SecurityGroup(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub struct Names<'a> {
    pub settings: &'a Settings,
    pub owner: &'a Owner,
    pub naming: Naming,
}

impl Names<'_> {
    /// The name that a new load balancer gets for this spec.
    pub fn balancer(self, spec: &LoadBalancer) -> String {
        if let Some(chosen) = &spec.name {
            return chosen.clone();
        }
        let external = self.external(|uid, _| format!("{uid}{}", spec.scheme));
        external.map_or_else(|| self.fixed_balancer(), |name| self.varied(name))
    }

    /// The name of a load balancer that is not external, which no spec can change.
    pub fn fixed_balancer(self) -> String {
        let first = self.owner.balancer_name(&self.settings.cluster);
        match self.owner {
            _ if !self.naming.is_second => first,
            Owner::Service { .. } => first.replacen('a', "b", 1),
            Owner::ApiServer => self.varied(first),
        }
    }

    /// The usual name, and a spare one. The usual one leaves out the address family, so the group that a
    /// listener is leaving may have it.
    pub fn target_groups(self, backend: &Backend) -> [String; 2] {
        let usual = self.target_group(backend);
        let spare = with_other_end(&usual, "spare");
        [usual, spare]
    }

    fn target_group(self, backend: &Backend) -> String {
        let check = &backend.health_check;
        let external = self.external(|uid, _| {
            format!(
                "{uid}{}{}{}{}{}{}",
                backend.port,
                backend.key,
                backend.kind.target_type(),
                backend.protocol,
                check.probe.protocol(),
                check.interval.unwrap_or_default(),
            )
        });
        let cluster = &self.settings.cluster;
        let first = external.unwrap_or_else(|| self.owner.target_group_name(cluster, backend));

        self.varied(first)
    }

    pub(crate) fn group(self, kind: Kind) -> GroupName {
        let network = kind == Kind::Network;
        let external = self.external(|uid, (namespace, name)| format!("{name}{namespace}{uid}"));
        let first = external.filter(|_| network).map_or_else(
            || self.owner.group_name(self.settings, network),
            |name| GroupName {
                name,
                description: NLB_GROUP_DESCRIPTION.into(),
            },
        );
        GroupName {
            name: self.varied(first.name),
            ..first
        }
    }

    /// The ownership tags of a new resource.
    pub fn tags(self, part: Part<'_>) -> Tags {
        let (owner, cluster) = (self.owner, &self.settings.cluster);
        let external = owner.service_name().filter(|_| self.naming.is_external);
        let mut tags = match (external, part) {
            (None, Part::Balancer | Part::Listener(_)) => owner.balancer_tags(cluster),
            (None, Part::TargetGroup(name, _)) => owner.part_tags(cluster, name),
            (None, Part::SecurityGroup(name)) => owner.group_tags(cluster, name),
            (Some(service), part) => {
                let part = match part {
                    Part::Balancer => "LoadBalancer".into(),
                    Part::Listener(port) => port.to_string(),
                    Part::TargetGroup(_, key) => format!("{service}:{key}"),
                    Part::SecurityGroup(_) => OWN_GROUP.into(),
                };
                let cluster = self.settings.external_cluster();
                Tags::from([
                    (EXTERNAL_CLUSTER.into(), cluster.into()),
                    (EXTERNAL_STACK.into(), service),
                    (EXTERNAL_PART.into(), part),
                ])
            }
        };
        if self.naming.is_second {
            tags.insert(SECOND_NAMES.into(), "second".into());
        }
        tags
    }

    /// An external name. `identity` gives what is hashed after the cluster's name, from the
    /// Service's UID, namespace and name.
    fn external(self, identity: impl Fn(&str, (&str, &str)) -> String) -> Option<String> {
        let Owner::Service {
            namespace,
            name,
            uid,
        } = self.owner
        else {
            return None;
        };
        let identity = identity(uid.as_str(), (namespace, name));
        let identity = format!("{}{identity}", self.settings.external_cluster());
        let is_external = self.naming.is_external;
        is_external.then(|| hashed_name(namespace, name, &identity))
    }

    fn varied(self, first: String) -> String {
        if self.naming.is_second {
            with_other_end(&first, "")
        } else {
            first
        }
    }
}

/// The result is as long as the `name`, so that it fits wherever that does.
pub(crate) fn with_other_end(name: &str, salt: &str) -> String {
    let kept = name.len().saturating_sub(6);
    format!("{name:.kept$}{}", sha256_hex(&format!("{name}{salt}"), 6))
}

/// Tells an owner's resources from all others, by their tags.
#[derive(Clone, Copy, Debug)]
pub struct Ownership<'a> {
    pub settings: &'a Settings,
    pub owner: &'a Owner,
    /// Whether what the AWS Load Balancer Controller made for the Service counts.
    pub with_external: bool,
}

impl<'a> Ownership<'a> {
    /// Whether a load balancer is the owner's.
    pub fn of_balancer(self, name: &str, vpc: &str, tags: &Tags) -> bool {
        let (cluster, owner) = (&self.settings.cluster, self.owner);
        let is_named = || owner.may_own(cluster, name) || self.fixed_names().contains(&name.into());
        vpc == self.settings.vpc
            && ((owner.owns(cluster, tags) && is_named()) || self.is_external(tags))
    }

    /// Whether a target group or a listener, found by its name or its load balancer, is.
    pub fn of_part(self, tags: &Tags) -> bool {
        self.owner.owns_part(&self.settings.cluster, tags) || self.is_external(tags)
    }

    pub fn is_external(self, tags: &Tags) -> bool {
        let (cluster, stack) = (tags.get(EXTERNAL_CLUSTER), tags.get(EXTERNAL_STACK));
        self.with_external
            && cluster.is_some_and(|name| name == self.settings.external_cluster())
            && stack.is_some_and(|stack| self.owner.service_name().as_ref() == Some(stack))
    }

    /// Whether these tags name a Service, and it is not the owner.
    pub fn is_for_another(self, tags: &Tags) -> bool {
        let named = tags.get(EXTERNAL_STACK).or(tags.get(SERVICE_NAME));
        named.is_some_and(|name| Some(name) != self.owner.service_name().as_ref())
    }

    /// The first and the second name of a load balancer that is not external.
    pub fn fixed_names(self) -> [String; 2] {
        Naming::both(Convention::Provider).map(|naming| self.names(naming).fixed_balancer())
    }

    /// Whether a name begins as those do that are made up for the owner's external load balancers.
    pub fn is_like_external(self, balancer: &str) -> bool {
        let stem = self.owner.stem();
        self.with_external && stem.is_some_and(|stem| balancer.starts_with(&stem))
    }

    pub fn names(self, naming: Naming) -> Names<'a> {
        Names {
            settings: self.settings,
            owner: self.owner,
            naming,
        }
    }
}
