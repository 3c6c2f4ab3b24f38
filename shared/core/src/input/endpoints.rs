//! A Service's pods: which of them should take traffic, from what its EndpointSlices say.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::base::ids::{InstanceId, Uid};
use crate::base::{Port, is_default, limits};
use crate::input::subject::Key;
use crate::model::pods::{PodGroup, PodGroups};

/// The readiness gate that opens once a pod is healthy in every target group that has it.
pub const GATE: &str = "elbow/target-health";
/// The AWS Load Balancer Controller's gates are this, and the name of a target group.
pub const EXTERNAL_GATE: &str = "target-health.elbv2.k8s.aws/";

/// Each port on the pods, by the name of the Service's port. An unnamed one has the empty name.
pub type Ports = BTreeMap<String, Port>;

/// All the pods of one Service that should be targets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodSet {
    /// Absent if they are sent for an Ingress.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: ObjectRef,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingress: Option<ObjectRef>,
    /// That Ingress's Services, each with whether it has any slice. One that has none says nothing of its pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: BTreeMap<String, bool>,
    /// Set if they are sent for a TargetGroupBinding, and not for the Service's own load balancer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub binding: Option<ObjectRef>,
    pub subsets: Vec<Subset>,
    /// How many more there are than an event has room for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted: usize,
    /// How many entries of its slices name no Pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub without_pod: usize,
    /// Some of its pods list no readiness gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_gates: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectRef {
    /// A binding knows its Service by name alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Uid,
    pub namespace: String,
    pub name: String,
}

/// Pods that have the same ports. A named `targetPort` can differ from one pod to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subset {
    /// Which of an Ingress's Services.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: Option<String>,
    pub ports: Ports,
    pub pods: Vec<Pod>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pod {
    pub address: IpAddr,
    /// Its Node's, as the cluster says. EC2 has the last word.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<InstanceId>,
    /// Its UID, while it waits for a readiness gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gated: Option<Uid>,
    /// It still serves, but is shutting down, or is no longer selected by the Service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminating: bool,
}

/// One entry of an EndpointSlice, with what is known of its pod and its Node.
#[derive(Clone, Debug)]
pub struct Endpoint<'a> {
    pub address: IpAddr,
    pub ports: &'a Ports,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
    pub containers_ready: bool,
    /// Whether the pod lists a gate of elbow's. Between that gate's opening and the pod's readiness,
    /// it must stay a target.
    pub has_gate: bool,
    /// The pod's UID, while such a gate is shut.
    pub gated: Option<&'a Uid>,
    /// Absent if the control plane has lost touch with the Node.
    pub node_ready: Option<bool>,
    pub instance: Option<&'a InstanceId>,
}

impl Endpoint<'_> {
    fn is_fit(&self) -> bool {
        let waits_for_gate =
            self.has_gate && self.containers_ready && self.node_ready == Some(true);
        !self.terminating && (self.ready || waits_for_gate)
    }

    /// A pod whose gate is shut has never been ready, but may be a healthy target all the same.
    fn still_serves(&self) -> bool {
        self.serving || (self.has_gate && self.containers_ready)
    }

    /// Trouble in the control plane marks every pod unready at once, though they all go on serving.
    fn may_be_fit(&self) -> bool {
        self.containers_ready && self.node_ready.is_none()
    }
}

impl PodSet {
    /// The same without the pods that are terminating.
    pub fn running(&self) -> Self {
        let mut set = self.clone();
        set.subsets
            .iter_mut()
            .for_each(|subset| subset.pods.retain(|pod| !pod.terminating));
        set.subsets.retain(|subset| !subset.pods.is_empty());
        set
    }

    pub fn of(service: ObjectRef, endpoints: &[Endpoint<'_>]) -> Self {
        let has_ready = endpoints
            .iter()
            .any(|endpoint| endpoint.ready && !endpoint.terminating);
        let is_chosen = |endpoint: &&Endpoint<'_>| {
            endpoint.is_fit()
                || (endpoint.terminating && endpoint.still_serves())
                || (!has_ready && endpoint.may_be_fit())
        };
        let mut chosen: Vec<_> = endpoints.iter().filter(is_chosen).collect();
        // An address can be in two slices for a moment. If there is no room for all, those that
        // serve go first, and the same ones each time.
        chosen.sort_by_key(|endpoint| {
            (
                endpoint.address,
                endpoint.ports,
                endpoint.terminating,
                !endpoint.ready,
            )
        });
        chosen.dedup_by_key(|endpoint| (endpoint.address, endpoint.ports));
        chosen.sort_by_key(|endpoint| (endpoint.terminating, !endpoint.ready));

        let mut room = limits::PODS;
        loop {
            let set = Self::gather(service.clone(), &chosen, room);
            if room == 0 || limits::size(&set) <= limits::POD_SET_BYTES {
                return set;
            }
            room /= 2;
        }
    }

    /// Joins the sets of an Ingress's Services, as far as an event has room for them.
    pub fn of_ingress(ingress: ObjectRef, sets: BTreeMap<String, Option<Self>>) -> Self {
        let mut all = Self {
            ingress: Some(ingress),
            ..Self::default()
        };
        for (name, set) in sets {
            all.services.insert(name.clone(), set.is_some());
            let set = set.unwrap_or_default();
            all.subsets
                .extend(set.subsets.into_iter().map(|subset| Subset {
                    service: Some(name.clone()),
                    ..subset
                }));
            all.omitted += set.omitted;
            all.without_pod += set.without_pod;
            all.lacks_gates |= set.lacks_gates;
        }
        while (all.pods().count() > limits::PODS || limits::size(&all) > limits::POD_SET_BYTES)
            && let Some(largest) = all
                .subsets
                .iter_mut()
                .max_by_key(|subset| subset.pods.len())
        {
            all.omitted += largest.pods.split_off(largest.pods.len() * 9 / 10).len();
            all.subsets.retain(|subset| !subset.pods.is_empty());
        }
        all
    }

    /// Whether the pods of this group's Service are in it, if there are any.
    pub fn tells_of(&self, group: &PodGroup) -> bool {
        group
            .service
            .as_ref()
            .is_none_or(|service| self.services.get(service) == Some(&true))
    }

    fn gather(service: ObjectRef, chosen: &[&Endpoint<'_>], room: usize) -> Self {
        let mut by_ports = BTreeMap::<_, Vec<_>>::new();
        for endpoint in chosen.iter().take(room) {
            by_ports.entry(endpoint.ports).or_default().push(Pod {
                address: endpoint.address,
                instance: endpoint.instance.cloned(),
                gated: endpoint.gated.filter(|_| !endpoint.terminating).cloned(),
                terminating: endpoint.terminating,
            });
        }
        let subset = |(ports, mut pods): (&Ports, Vec<Pod>)| {
            pods.sort();
            Subset {
                service: None,
                ports: ports.clone(),
                pods,
            }
        };
        Self {
            service,
            binding: None,
            ingress: None,
            services: BTreeMap::new(),
            subsets: by_ports.into_iter().map(subset).collect(),
            omitted: chosen.len().saturating_sub(room),
            without_pod: 0,
            lacks_gates: chosen
                .iter()
                .any(|endpoint| !endpoint.has_gate && !endpoint.terminating),
        }
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.subsets.iter().flat_map(|subset| &subset.pods)
    }

    /// Its pods, each as the target that it would be in one group.
    pub fn targets_in<'a>(
        &'a self,
        group: &'a PodGroup,
    ) -> impl Iterator<Item = (SocketAddr, &'a Pod)> {
        let with_port = self
            .subsets
            .iter()
            .filter(|subset| subset.service == group.service)
            .filter_map(|subset| Some((group.port_among(&subset.ports)?, &subset.pods)));
        with_port
            .flat_map(|(port, pods)| {
                pods.iter()
                    .map(move |pod| (SocketAddr::new(pod.address, port), pod))
            })
            .filter(|(target, _)| target.is_ipv6() == group.is_v6)
    }

    /// The object that they are sent for.
    pub fn user(&self) -> &ObjectRef {
        self.binding
            .as_ref()
            .or(self.ingress.as_ref())
            .unwrap_or(&self.service)
    }

    pub fn key(&self) -> Key {
        let key = match (&self.binding, &self.ingress) {
            (Some(_), _) => Key::Binding,
            (None, Some(_)) => Key::Ingress,
            (None, None) => Key::Service,
        };
        key(self.user().uid.clone())
    }

    /// That object's, as [`Subject::name`](crate::input::subject::Subject::name) has it.
    pub fn name(&self) -> String {
        let (prefix, user) = (self.key().name_prefix(), self.user());
        format!("{prefix}{}/{}", user.namespace, user.name)
    }
}

impl PodGroups {
    /// Whether a set is of the right Service. For a moment after a binding has turned to another, it is not.
    pub fn is_fed_by(&self, set: &PodSet) -> bool {
        self.guest.as_ref().is_none_or(|guest| {
            (&guest.namespace, &guest.service) == (&set.service.namespace, &set.service.name)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static PORTS: Ports = Ports::new();

    fn unready(last: u16) -> Endpoint<'static> {
        let [high, low] = last.to_be_bytes();
        Endpoint {
            address: [10, 0, high, low].into(),
            ports: &PORTS,
            ready: false,
            serving: false,
            terminating: false,
            containers_ready: true,
            gated: None,
            has_gate: false,
            node_ready: Some(true),
            instance: None,
        }
    }

    fn ready(last: u16) -> Endpoint<'static> {
        Endpoint {
            ready: true,
            serving: true,
            ..unready(last)
        }
    }

    fn chosen(endpoints: &[Endpoint<'_>]) -> Vec<String> {
        let set = PodSet::of(ObjectRef::default(), endpoints);
        set.pods().map(|pod| pod.address.to_string()).collect()
    }

    #[test]
    fn an_unready_pod_is_a_target_only_if_it_waits_for_elbow() {
        let uid = Uid::from("pod");
        let gated = |last| Endpoint {
            gated: Some(&uid),
            has_gate: true,
            ..unready(last)
        };
        let starting = Endpoint {
            containers_ready: false,
            ..gated(3)
        };
        assert_eq!(chosen(&[unready(1), gated(2), starting]), ["10.0.0.2"]);
    }

    #[test]
    fn pods_on_silent_nodes_stay_while_no_other_is_ready() {
        let silent = || Endpoint {
            node_ready: None,
            ..unready(1)
        };
        assert_eq!(chosen(&[silent()]), ["10.0.0.1"]);
        assert_eq!(chosen(&[silent(), ready(2)]), ["10.0.0.2"]);
    }

    #[test]
    fn an_address_that_has_passed_to_a_new_pod_is_not_terminating() {
        let old = Endpoint {
            ready: false,
            terminating: true,
            ..ready(1)
        };
        let set = PodSet::of(ObjectRef::default(), &[old, ready(1)]);
        assert_eq!(
            Vec::from_iter(set.pods().map(|pod| pod.terminating)),
            [false]
        );
    }

    #[test]
    fn a_set_past_the_limit_says_how_many_it_lacks() {
        let set = PodSet::of(ObjectRef::default(), &Vec::from_iter((0..1250).map(ready)));
        assert_eq!((set.pods().count(), set.omitted), (limits::PODS, 50));
    }
}
