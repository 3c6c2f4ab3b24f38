//! What a load balancer opens up and makes use of, in the terms that guardrails limit.

use std::collections::BTreeSet;

use crate::base::Port;
use crate::base::settings::Settings;
use crate::cloud::ec2::Subnet;
use crate::cloud::elb::Scheme;
use crate::cloud::rules::{Peer, Traffic};
use crate::model::balancer::{Class, ClassicSpec, GroupUse, LoadBalancer, Reference, V2Spec};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exposure {
    pub is_public: bool,
    /// What clients connect to.
    pub listeners: BTreeSet<Traffic>,
    /// Ranges, prefix lists, and the security groups whose rules are someone else's.
    pub clients: BTreeSet<Peer>,
    /// The ids and names of other things in the account.
    pub resources: BTreeSet<String>,
    pub node_ports: BTreeSet<Port>,
    pub check_ports: BTreeSet<Port>,
    /// Those of these two that are not known yet, so that no guardrail can judge them.
    pub unassigned_ports: BTreeSet<Port>,
    /// A node rule admits it to every port.
    pub has_every_node_port: bool,
    /// The control plane's instances that are its targets, and its groups that admit it.
    pub control_plane: BTreeSet<String>,
    /// The group that an Ingress joins.
    pub group: Option<String>,
    /// The hosts that it serves. `*` is any.
    pub hosts: BTreeSet<String>,
}

impl Exposure {
    /// Of a load balancer that has these parts.
    pub fn new(
        settings: &Settings,
        scheme: Scheme,
        class: &Class,
        mut clients: BTreeSet<Peer>,
    ) -> Self {
        // The stack's own choice needs no leave.
        if let Some(group) = &settings.elb_security_group {
            clients.remove(&Peer::Group(group.clone()));
        }
        let named = clients.iter().filter(|peer| !matches!(peer, Peer::Cidr(_)));
        let mut exposure = Self {
            is_public: scheme == Scheme::InternetFacing,
            resources: named.map(Peer::to_string).collect(),
            clients,
            ..Self::default()
        };
        match class {
            Class::Classic(spec) => exposure.add_classic(spec),
            Class::Network(spec) => exposure.add_network(spec, settings),
        }
        exposure
    }

    /// Of a spec that is built as `class`. Subnets that it names by their tag are found in `subnets`.
    pub fn of_spec(
        settings: &Settings,
        spec: &LoadBalancer,
        class: &Class,
        subnets: &[Subnet],
    ) -> Self {
        let firewall = &spec.firewall;
        let has_groups = class.wants_groups();
        let groups_decide =
            has_groups && !firewall.given.is_empty() && !firewall.is_restricted(false);
        let ranges = firewall.clients.iter().filter(|_| !groups_decide).cloned();
        let groups = firewall.given.iter().chain(&firewall.extra);
        let groups = groups.filter(|_| has_groups).cloned().map(Peer::Group);
        let clients = ranges.chain(groups).collect();

        let mut exposure = Self::new(settings, spec.scheme, class, clients);
        let resources = &mut exposure.resources;
        for reference in &spec.placement.subnets {
            match reference {
                Reference::Id(id) => resources.extend([id.to_string()]),
                Reference::NameTag(name) => {
                    let is_named = |subnet: &&Subnet| subnet.tags.get("Name") == Some(name);
                    let named = subnets.iter().filter(is_named);
                    resources.extend(named.map(|subnet| subnet.id.to_string()));
                }
            }
        }
        let addresses = spec.placement.addresses.iter();
        resources.extend(addresses.filter_map(|address| address.allocation.clone()));
        exposure
    }

    fn add_classic(&mut self, spec: &ClassicSpec) {
        for listener in &spec.listeners {
            self.listeners.insert(Traffic::Tcp(listener.port));
            self.node_ports.insert(listener.instance_port);
            self.resources.extend(listener.certificate.clone());
        }
        let check = spec.health_check.protocol_and_port();
        self.check_ports.extend(check.map(|(_, port)| port));
        let log = spec.attributes.access_log.as_ref();
        self.resources.extend(log.map(|log| log.bucket.clone()));
    }

    fn add_network(&mut self, spec: &V2Spec, settings: &Settings) {
        for (listener, backend) in spec.paths() {
            self.listeners
                .extend(listener.front.protocol.traffic(listener.port));
            // A pod on a node's own address is held to the node ports when it is registered.
            if !backend.kind.is_ip {
                self.node_ports.insert(backend.port);
                self.check_ports.extend(backend.health_check.port);
            }
            self.resources.extend(listener.certificates().cloned());
        }
        let attributes = spec.attributes.iter().chain(&spec.extra_attributes);
        let buckets = attributes.filter(|(key, name)| key.ends_with(".bucket") && !name.is_empty());
        self.resources.extend(buckets.map(|(_, name)| name.clone()));
        // Without a group of its own, only the nodes can turn a client away.
        if spec.security_groups != GroupUse::Wanted {
            self.clients
                .extend((!spec.nodes_tell_clients_apart(settings)).then(Peer::anywhere_v4));
            self.clients.extend(spec.dual_stack.then(Peer::anywhere_v6));
        }
    }

    pub fn admits(&self, client: &Peer) -> bool {
        self.clients.iter().any(|admitted| admitted.covers(client))
    }
}
