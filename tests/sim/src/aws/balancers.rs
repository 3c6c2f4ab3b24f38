//! A load balancer of either class, with whose it is and what it leads to.

use std::collections::BTreeSet;

use elbow_core::base::Port;
use elbow_core::base::tags::Tags;
use elbow_core::cloud::elb::Scheme;
use elbow_core::cloud::network::PRESERVE_CLIENT_IP;
use elbow_core::cloud::observed::Found;
use elbow_core::cloud::rules::Traffic;
use elbow_core::cloud::target::{BackendPool, InstanceIds, Target};

use super::Account;

/// What cannot be edited of a load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub is_classic: bool,
    pub is_external: bool,
    /// A spec may leave it open.
    pub is_internal: Option<bool>,
}

/// A listener of either class.
pub(crate) struct Leg {
    pub front: Traffic,
    pub pool: BackendPool,
    pub has_pods: bool,
    /// That of instances. Each pod has its own.
    pub port: Port,
    /// Absent if it is each target's own.
    pub check: Option<Port>,
    pub keeps_client_address: bool,
    pub targets: BTreeSet<Target>,
}

#[derive(Clone, Copy)]
pub(crate) struct Balancer<'a> {
    pub aws: &'a Account,
    pub found: Found<'a>,
}

impl Account {
    pub(crate) fn balancers(&self) -> impl Iterator<Item = Balancer<'_>> {
        let classic = self.classic.values().map(|found| Found::Classic(found));
        let network = self.network.values().map(|found| Found::V2(found));
        classic
            .chain(network)
            .map(|found| Balancer { aws: self, found })
    }

    pub(crate) fn balancer_at(&self, hostname: &str) -> Option<Balancer<'_>> {
        self.balancers()
            .find(|balancer| balancer.found.hostname() == hostname)
    }
}

fn service_in<'a>(tags: &'a Tags, key: &str) -> Option<&'a str> {
    tags.get(key)?.strip_prefix("default/")
}

impl<'a> Balancer<'a> {
    /// The name of its Service, or `api`.
    pub fn owner(self) -> Option<&'a str> {
        let tags = self.found.tags();
        let api = self.found.name().starts_with("api-").then_some("api");
        let external = service_in(tags, "service.k8s.aws/stack");
        external
            .or(service_in(tags, "kubernetes.io/service-name"))
            .or(api)
    }

    /// Whether it is for the object with this UID, or else for a namesake of that.
    pub fn is_for(self, uid: &str) -> bool {
        let naming_uid = self.aws.heirs.get(uid).map_or(uid, String::as_str);
        self.identity().is_external || uid == "api" || self.is_named_after(naming_uid)
    }

    fn is_named_after(self, uid: &str) -> bool {
        self.found
            .name()
            .get(1..)
            .is_some_and(|digits| uid.starts_with(digits))
    }

    pub fn identity(self) -> Identity {
        Identity {
            is_classic: self.found.classic().is_some(),
            is_external: self.found.tags().contains_key("service.k8s.aws/stack"),
            is_internal: Some(self.found.scheme() == Scheme::Internal),
        }
    }

    pub fn legs(self) -> Vec<Leg> {
        let instances = |members: &InstanceIds| {
            BTreeSet::from_iter(members.iter().cloned().map(Target::Instance))
        };
        let mut legs = Vec::new();
        match self.found {
            Found::Classic(found) => legs.extend(found.listeners.values().map(|listener| {
                Leg {
                    front: Traffic::Tcp(listener.port),
                    pool: BackendPool::Classic(found.name.clone()),
                    has_pods: false,
                    port: listener.instance_port,
                    check: found
                        .health_check
                        .target
                        .split([':', '/'])
                        .nth(1)
                        .map(|port| port.parse().unwrap()),
                    keeps_client_address: false,
                    targets: instances(&found.members),
                }
            })),
            Found::V2(found) => {
                for listener in &found.listeners {
                    let Some(arn) = &listener.target_group else {
                        continue;
                    };
                    let group = &self.aws.target_groups[arn];
                    let pods = self.aws.pod_targets(arn).into_iter();
                    let mut targets = instances(&group.members);
                    targets.extend(pods.map(|pod| Target::Ip {
                        address: pod.ip(),
                        port: pod.port(),
                        zone: None,
                    }));
                    legs.extend(group.protocol.traffic(listener.port).map(|front| Leg {
                        front,
                        pool: BackendPool::Group(arn.clone()),
                        has_pods: group.kind.is_ip,
                        port: group.port,
                        check: group.health_check.port,
                        keeps_client_address: group.attributes[PRESERVE_CLIENT_IP] == "true",
                        targets: targets.clone(),
                    }));
                }
            }
        }
        legs
    }
}
