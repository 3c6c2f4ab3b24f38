//! Describes a load balancer as it was found, with the likely cause of each target's ill health.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Context, restrictions, security_groups};
use super::{admitted, hazards};
use crate::base::message::listed;
use crate::base::{Millis, Port, SECOND};
use crate::cloud::classic::Policy;
use crate::cloud::ec2::{Instance, Subnet};
use crate::cloud::network::{PROXY_PROTOCOL, is_on};
use crate::cloud::observed::Found;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::cloud::target::BackendPool;
use crate::cloud::target::{PoolHealth, Target};
use crate::cloud::{classic, network};
use crate::model::backend_group;
use crate::model::balancer::{
    Backend, Class, ClassicSpec, GroupKey, GroupUse, LoadBalancer, V2Listener, V2Spec,
};
use crate::model::desired::DesiredState;
use crate::model::health::Layout;
use crate::plan::health::{Diagnosis, Inspection, PoolReading};

/// How one pool is checked, and what came of that.
struct Checked<'a> {
    pool: BackendPool,
    listener_ports: Vec<Port>,
    protocol: &'a str,
    port: Port,
    /// How long its check takes to call a sound target healthy.
    warm_up: Millis,
    health: &'a PoolHealth,
}

impl DesiredState {
    /// Nothing, if AWS has no such load balancer.
    pub fn inspect(&self, context: Context<'_>) -> Option<Inspection> {
        let found = context.found()?;
        let (class, pools) = read(context, found);
        let spec = self.specs().next();
        let doctor = Doctor {
            context,
            found,
            spec,
            class: &class,
        };
        let state = found.v2().map(|found| found.state.clone());
        let mut missing_ports = spec.map(|spec| spec.class.ports()).unwrap_or_default();
        missing_ports.retain(|port| !class.ports().contains(port));
        Some(Inspection {
            layout: Layout::of(&class, found.scheme(), &clients(context, found, spec)),
            missing_ports,
            provisioning: state.filter(|state| !state.is_empty()),
            admitted: admitted::by_listener(context, found),
            hazard: spec.and_then(|spec| hazards::find(context, spec, found)),
            pools: pools.map(|pools| pools.iter().map(|pool| doctor.examine(pool)).collect()),
        })
    }
}

/// Its listeners and settings, in the terms of a spec.
pub(super) fn class(context: Context<'_>, found: Found<'_>) -> Class {
    read(context, found).0
}

fn read<'a>(context: Context<'a>, found: Found<'a>) -> (Class, Option<Vec<Checked<'a>>>) {
    match found {
        Found::Classic(found) => as_classic(found),
        Found::V2(found) => as_network(context, found),
    }
}

pub(super) fn clients(
    context: Context<'_>,
    found: Found<'_>,
    spec: Option<&LoadBalancer>,
) -> BTreeSet<Peer> {
    let own = Vec::from_iter(security_groups::own_groups(context).map(|group| &group.id));
    let is_shared = |id| {
        let group = context.vpc.groups.get(id);
        group.is_some_and(|group| backend_group::is(group, context.settings))
    };
    let attached = found.groups().iter();
    let others = attached.filter(|&group| !own.contains(&group) && !is_shared(group));
    let mut clients = restrictions::live_clients(context, found);
    // Rules that are not the shared writer's have no description to know them by.
    if let Some(spec) =
        spec.filter(|_| !context.behaviour().declares_node_rules && found.groups().is_empty())
    {
        clients.clone_from(&spec.firewall.clients);
    }
    clients.extend(others.cloned().map(Peer::Group));
    clients
}

/// Its pools are absent if its health was not read.
fn as_classic(found: &classic::Observed) -> (Class, Option<Vec<Checked<'_>>>) {
    let has_proxy = |policies: &BTreeSet<String>| policies.contains(&Policy::ProxyProtocol.name());
    let backends = found.backend_policies.iter();
    let proxied = backends.filter(|(_, policies)| has_proxy(policies));
    let check = &found.health_check;
    let spec = ClassicSpec {
        listeners: found.listeners.values().cloned().collect(),
        proxy_ports: proxied.map(|(&port, _)| port).collect(),
        tls_policy: None,
        drains_by_default: false,
        health_check: check.clone(),
        attributes: found.attributes.clone(),
    };
    let checked = found.health.as_ref().zip(check.protocol_and_port());
    let pool = checked.map(|(health, (protocol, port))| Checked {
        pool: BackendPool::Classic(found.name.clone()),
        listener_ports: found.listeners.keys().copied().collect(),
        protocol,
        port,
        warm_up: Millis::from(check.interval.saturating_mul(check.healthy)) * SECOND,
        health,
    });
    (Class::Classic(spec), pool.map(|pool| vec![pool]))
}

fn as_network<'a>(
    context: Context<'a>,
    found: &'a network::Observed,
) -> (Class, Option<Vec<Checked<'a>>>) {
    let (mut listeners, mut groups, mut pools) = (Vec::new(), Vec::new(), Vec::new());
    let mut is_whole = true;
    let tests = &context.memory.test_listeners;
    for listener in found
        .listeners
        .iter()
        .filter(|listener| !tests.contains(&listener.port))
    {
        let is_its_group =
            |group: &&network::TargetGroup| listener.target_group.as_ref() == Some(&group.arn);
        let group = context.observed.target_groups.iter().find(is_its_group);
        let Some(group) = group.filter(|group| context.ownership.of_part(&group.tags)) else {
            is_whole = false;
            continue;
        };
        let check = &group.health_check;
        listeners.push(V2Listener {
            port: listener.port,
            front: listener.front.clone(),
            extra_certificates: listener.extra_certificates.clone(),
            default: GroupKey(listener.port),
            attributes: listener.attributes.clone(),
        });
        groups.push(Backend {
            key: GroupKey(listener.port),
            kind: group.kind,
            port_name: None,
            is_masqueraded: false,
            takes_either_family: false,
            protocol: group.protocol,
            port: group.port,
            health_check: check.clone(),
            proxy_protocol: is_on(&group.attributes, PROXY_PROTOCOL),
            attributes: group.attributes.clone(),
        });
        pools.push(Checked {
            pool: BackendPool::Group(group.arn.clone()),
            listener_ports: vec![listener.port],
            protocol: check.probe.protocol(),
            port: check.port.unwrap_or(group.port),
            warm_up: Millis::from(check.interval.unwrap_or(30).saturating_mul(check.healthy))
                * SECOND,
            health: &group.health,
        });
    }
    listeners.sort_by_key(|listener| listener.port);
    let spec = V2Spec {
        groups,
        listeners,
        dual_stack: found.addressing.dual_stack,
        security_groups: GroupUse::wanted_if(!found.groups.is_empty()),
        attributes: found.attributes.clone(),
        ..V2Spec::default()
    };
    (Class::Network(spec), is_whole.then_some(pools))
}

fn pod_cause(pool: &Checked<'_>, code: &str) -> String {
    let protocol = pool.protocol;
    match code {
        "Target.NotInUse" => {
            "the load balancer has no subnet in the pod's zone; name one in the subnets annotation"
                .into()
        }
        "Target.ResponseCodeMismatch" => {
            format!("the pods answer the {protocol} check with an error; check healthcheck-path")
        }
        _ => format!(
            "the pod does not answer the {protocol} check; check its port, its network policies, and that its security group admits the load balancer"
        ),
    }
}

struct Doctor<'a> {
    context: Context<'a>,
    found: Found<'a>,
    spec: Option<&'a LoadBalancer>,
    class: &'a Class,
}

impl Doctor<'_> {
    fn examine(&self, pool: &Checked<'_>) -> PoolReading {
        let obstacle = self
            .spec
            .and_then(|spec| spec.backends.obstacle_to_check(self.class, pool.port));
        let diagnose = |target: &Target, code: &str, reason, has_healthy| {
            let (likely_cause, expected) =
                self.cause(pool, target, code, obstacle.as_deref(), has_healthy);
            Diagnosis {
                expected,
                reason,
                likely_cause,
            }
        };

        PoolReading {
            pool: Some(pool.pool.clone()),
            listener_ports: pool.listener_ports.clone(),
            warm_up: pool.warm_up,
            ..PoolReading::of(pool.health, diagnose)
        }
    }

    /// The likeliest cause, and whether it is as it should be.
    fn cause(
        &self,
        pool: &Checked<'_>,
        target: &Target,
        code: &str,
        obstacle: Option<&str>,
        has_healthy: bool,
    ) -> (String, bool) {
        let instance = match target {
            Target::Instance(id) | Target::NodePort(id, _) => self.context.nodes.instances.get(id),
            Target::Ip { address, .. } => {
                return (
                    self.lack_of_routes(*address)
                        .unwrap_or_else(|| pod_cause(pool, code)),
                    false,
                );
            }
        };
        let (protocol, port) = (pool.protocol, pool.port);
        let asks_for_pods = self
            .spec
            .is_some_and(|spec| spec.backends.is_for_pods(self.class, port));
        let cause = match (instance, obstacle) {
            (None, _) => "it is not one of the cluster's instances; check its tags".into(),
            (Some(instance), _) if !instance.is_running() => "the instance is not running".into(),
            (Some(instance), _) if !self.subnets().any(|subnet| subnet.zone == instance.zone) => {
                format!(
                    "the load balancer has no subnet in {}; add or tag one",
                    instance.zone
                )
            }
            (Some(instance), _) if !self.is_admitted(instance, port) => {
                format!(
                    "no security group of the instance admits the check on port {port}; see \
                     whether `elbow plan` would add the rule"
                )
            }
            (_, Some(obstacle)) => obstacle.into(),
            _ if let Some(advice) = self.context.behaviour().advice.if_silent => {
                format!("nothing answers on port {port}; {advice}")
            }
            _ if asks_for_pods && has_healthy => {
                let cause = "it has no ready pod of the Service, as is normal under \
                             externalTrafficPolicy: Local";
                return (cause.into(), true);
            }
            _ if asks_for_pods => "no node has a ready pod of the Service; check its selector and \
                                   its pods, and that kube-proxy runs"
                .into(),
            _ if code == "Target.ResponseCodeMismatch" => pod_cause(pool, code),
            _ => format!(
                "nothing answers the {protocol} check on port {port} of the node; check that the \
                 Service has ready pods, that its targetPort is right, and that kube-proxy runs"
            ),
        };
        (cause, false)
    }

    fn lack_of_routes(&self, pod: IpAddr) -> Option<String> {
        let Context {
            settings, memory, ..
        } = self.context;
        let tables = &memory.pods.as_ref()?.unrouted_tables;
        (settings.is_routed(pod) && !tables.is_empty()).then(|| {
            let tables = listed(tables);
            format!(
                "the load balancer's traffic follows {tables}, where pods have no routes; see the \
                 Service's Events"
            )
        })
    }

    fn subnets(&self) -> impl Iterator<Item = &Subnet> {
        self.context.subnets_of(self.found)
    }

    /// A prefix list may hold anything, so it gets the benefit of the doubt.
    fn is_admitted(&self, instance: &Instance, port: Port) -> bool {
        let is_from_it = |rule: &Rule| match &rule.peer {
            Peer::Group(group) => self.found.groups().contains(group),
            Peer::Cidr(range) => self
                .subnets()
                .filter_map(|subnet| subnet.cidr)
                .any(|own| range.contains(&own)),
            Peer::PrefixList(_) => true,
        };
        let groups = instance.groups.iter();
        let mut rules = groups.flat_map(|id| self.context.ingress_of(id));
        rules.any(|rule| rule.admits(&Traffic::Tcp(port)) && is_from_it(rule))
    }
}
