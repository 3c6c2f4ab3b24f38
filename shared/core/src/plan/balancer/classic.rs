//! Plans a Classic load balancer.

use std::collections::{BTreeMap, BTreeSet};

use super::builder::{ClassPlan, PlanBuilder};
use super::security_groups;
use super::stages::Stage;
use super::subnets::{self, Move};
use crate::base::Port;
use crate::base::ids::{GroupId, SubnetId};
use crate::base::settings::Settings;
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::classic::{Change, HealthCheck, Listener, Observed, Policy};
use crate::cloud::ec2::Subnet;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::cloud::target::BackendPool;
use crate::model::balancer::{Class, ClassicSpec, SpecField};
use crate::model::names::Part;
use crate::model::node_ingress::Purpose;
use crate::plan::node_rules::Needs;

/// How many instances one load balancer may have, in all and in one zone.
pub(super) fn capacity(settings: &Settings) -> (usize, usize) {
    (
        settings.quotas.classic_instances,
        settings.quotas.classic_instances,
    )
}

pub(super) fn plan<'a>(
    builder: &mut PlanBuilder<'a>,
    spec: &ClassicSpec,
    found: Option<&'a Observed>,
) -> ClassPlan {
    let settings = builder.context.settings;
    let attached: Vec<_> = found.iter().flat_map(|found| &found.subnets).collect();
    let subnets = subnets::choose(builder, &attached);
    let open: Vec<_> = spec
        .listeners
        .iter()
        .map(|listener| Traffic::Tcp(listener.port))
        .collect();
    let groups = security_groups::plan(builder, &open);
    security_groups::retire(builder, &groups);

    let created;
    let current = if let Some(found) = found {
        move_subnets(builder, &attached, &subnets);
        if found.groups.iter().collect::<BTreeSet<_>>() != groups.iter().collect() {
            push(builder, Stage::Attach, Change::SetGroups(groups.clone()));
        }
        builder.retag(Resource::Classic(builder.name.clone()), &found.tags);
        found
    } else {
        let create = Change::Create {
            scheme: builder.desired.scheme,
            subnets: subnets.iter().map(|subnet| subnet.id.clone()).collect(),
            groups: groups.clone(),
            listeners: spec.listeners.clone(),
            tags: builder.tags(Part::Balancer),
        };
        push(builder, Stage::Balancer, create);
        let listeners = spec
            .listeners
            .iter()
            .map(|listener| (listener.port, listener.clone()))
            .collect();
        created = Observed {
            listeners,
            ..Observed::default()
        };
        &created
    };

    let wanted: Vec<_> = spec
        .listeners
        .iter()
        .map(|listener| unless_held(builder, listener, current))
        .collect();
    let remade = listeners(builder, &wanted, current);
    // kops has no word for policies, so those on the API server's load balancer are someone else's.
    if builder.desired.firewall.control_plane.is_none() {
        proxy_protocol(builder, spec, current);
        negotiation(builder, spec, &wanted, &remade, current);
    }
    let health_check = health_check(builder, spec, current);
    if current.health_check != health_check {
        push(
            builder,
            Stage::Backends,
            Change::SetHealthCheck(health_check.clone()),
        );
    }
    if current.attributes != spec.attributes {
        push(
            builder,
            Stage::Last,
            Change::SetAttributes(spec.attributes.clone()),
        );
    }

    // A new load balancer must not reach its backends before they are sure to get the header.
    let stage = if found.is_none() && !spec.proxy_ports.is_empty() {
        Stage::Listeners
    } else {
        Stage::Backends
    };
    let (capacity, zone_capacity) = capacity(settings);
    let as_built = ClassicSpec {
        listeners: wanted,
        health_check,
        ..spec.clone()
    };
    ClassPlan {
        pools: vec![(
            BackendPool::Classic(builder.name.clone()),
            current.members.clone(),
            stage,
        )],
        zones: subnets.iter().map(|subnet| subnet.zone.clone()).collect(),
        capacity,
        zone_capacity,
        drain_seconds: spec.attributes.drain_seconds(),
        needs: needs(builder, &as_built, source_group(builder, &groups)),
        folds: false,
        pods: None,
        as_built: Class::Classic(as_built),
        groups,
    }
}

/// The nodes admit all traffic from the load balancer's group, as cloud-provider-aws has it. Under
/// `NodePortRange` they admit it port by port, and the old rule stays only if those do not fit.
fn needs(builder: &PlanBuilder<'_>, spec: &ClassicSpec, group: Option<&GroupId>) -> Vec<Needs> {
    let admitting = |wanted: Vec<(Traffic, Purpose)>| {
        let rule =
            |(traffic, purpose)| Some((Rule::new(traffic, &Peer::Group(group?.clone())), purpose));
        let rules: Vec<_> = wanted.into_iter().filter_map(rule).collect();
        Needs {
            moving: rules.clone(),
            settled: rules,
        }
    };
    let everything = admitting(vec![(Traffic::All, Purpose::Classic)]);
    if builder.context.settings.guardrails.node_ports.is_none() {
        return vec![everything];
    }
    let check = spec.health_check.protocol_and_port();
    let check = check.map(|(_, port)| (Traffic::Tcp(port), Purpose::Health));
    let traffic = spec
        .listeners
        .iter()
        .map(|listener| (Traffic::Tcp(listener.instance_port), Purpose::Client));
    let by_port: BTreeMap<_, _> = check.into_iter().chain(traffic).collect();
    let is_live = |needs: &Needs| match &builder.context.memory.access {
        Some(earlier) if !earlier.dormant => needs
            .settled
            .iter()
            .all(|need| earlier.needs.contains(need)),
        _ => {
            let mut groups = builder.context.vpc.groups.values();
            builder.adopted()
                && groups.any(|group| {
                    needs
                        .settled
                        .iter()
                        .any(|(rule, _)| group.ingress.contains_key(rule))
                })
        }
    };
    [admitting(by_port.into_iter().collect())]
        .into_iter()
        .chain(Some(everything).filter(is_live))
        .collect()
}

/// A live load balancer keeps the check that cloud-provider-aws chose for it: it may be passing.
/// One that was for another backend protocol is no such check.
fn health_check(builder: &PlanBuilder<'_>, spec: &ClassicSpec, found: &Observed) -> HealthCheck {
    let changes_protocol = |live: &Listener| {
        let mut wanted = spec.listeners.iter();
        wanted.any(|wanted| {
            wanted.instance_port == live.instance_port
                && wanted.instance_protocol != live.instance_protocol
        })
    };
    match builder.desired.backends.as_upstream.as_deref() {
        Some(Class::Classic(upstream))
            if upstream.health_check.target == found.health_check.target
                && !found.listeners.values().any(changes_protocol) =>
        {
            upstream.health_check.clone()
        }
        _ => spec.health_check.clone(),
    }
}

fn action(builder: &PlanBuilder<'_>, change: Change) -> Action {
    Action::Classic {
        name: builder.name.clone(),
        change,
    }
}

fn push(builder: &mut PlanBuilder<'_>, stage: Stage, change: Change) {
    builder.push(stage, action(builder, change));
}

/// The group that the nodes admit: the first. Since 1.32 cloud-provider-aws has favoured one with
/// the cluster's tag, and an adopted load balancer keeps that choice.
fn source_group<'g>(builder: &PlanBuilder<'_>, groups: &'g [GroupId]) -> Option<&'g GroupId> {
    let (cluster, all) = (
        &builder.context.settings.cluster,
        &builder.context.vpc.groups,
    );
    let admitted = |id: &&GroupId| {
        let rule = Rule::new(Traffic::All, &Peer::Group((*id).clone()));
        all.values()
            .any(|group| cluster.is_on(&group.tags) && group.ingress.contains_key(&rule))
    };
    let tagged = groups
        .iter()
        .find(|&id| all.get(id).is_some_and(|group| cluster.is_on(&group.tags)));
    let inherited = tagged.filter(|id| {
        builder.adopted() && !builder.desired.firewall.given.is_empty() && admitted(id)
    });
    groups
        .first()
        .filter(admitted)
        .or(inherited)
        .or(groups.first())
}

fn move_subnets<'a>(
    builder: &mut PlanBuilder<'a>,
    attached: &[&'a SubnetId],
    wanted: &[&'a Subnet],
) {
    let calls = subnets::moves(builder, attached, wanted, |_, _| false)
        .into_iter()
        .map(|step| match step {
            Move::Join(ids) => Change::AttachSubnets(ids.into_iter().cloned().collect()),
            Move::Leave(ids) => Change::DetachSubnets(ids.into_iter().cloned().collect()),
        });
    let calls = calls.map(|change| action(builder, change)).collect();
    builder.push(Stage::Tidy, Step::Chain(calls));
}

/// cloud-provider-aws misread `443, 8443` and `HTTP`, so a live port may speak another protocol
/// than its annotations say.
fn unless_held(builder: &mut PlanBuilder<'_>, wanted: &Listener, found: &Observed) -> Listener {
    let protocols = |listener: &Listener| (listener.protocol, listener.instance_protocol);
    let differing = found
        .listeners
        .get(&wanted.port)
        .filter(|&live| protocols(live) != protocols(wanted));
    match differing {
        Some(live)
            if builder.holds(
                SpecField::Protocols,
                &format!("this asks for {wanted}, but the listener is {live}"),
            ) =>
        {
            let certificate = live
                .certificate
                .as_ref()
                .and(wanted.certificate.clone())
                .or(live.certificate.clone());
            Listener {
                instance_port: wanted.instance_port,
                certificate,
                ..live.clone()
            }
        }
        _ => wanted.clone(),
    }
}

/// Returns the ports whose listener is made anew, and so has no policies.
fn listeners(
    builder: &mut PlanBuilder<'_>,
    wanted: &[Listener],
    found: &Observed,
) -> BTreeSet<Port> {
    let (mut added, mut swapped) = (Vec::new(), Vec::new());
    for listener in wanted {
        let Some(live) = found.listeners.get(&listener.port) else {
            added.push(listener.clone());
            continue;
        };
        let same_path = Listener {
            certificate: listener.certificate.clone(),
            ..live.clone()
        } == *listener;
        match (&listener.certificate, &live.certificate) {
            _ if !same_path => swapped.push((live.clone(), listener.clone())),
            (Some(new), old)
                if !old
                    .as_ref()
                    .is_some_and(|old| old.eq_ignore_ascii_case(new)) =>
            {
                push(
                    builder,
                    Stage::Listeners,
                    Change::SetCertificate {
                        port: listener.port,
                        certificate: new.clone(),
                    },
                );
            }
            _ => {}
        }
    }
    let remade = added
        .iter()
        .chain(swapped.iter().map(|(_, new)| new))
        .map(|listener| listener.port)
        .collect();

    let dropped: Vec<_> = found
        .listeners
        .values()
        .filter(|live| wanted.iter().all(|new| new.port != live.port))
        .collect();
    if !dropped.is_empty() {
        // Listeners that share an instance port must agree on its encryption.
        let clashes = |old: &Listener| {
            wanted.iter().any(|new| {
                new.instance_port == old.instance_port
                    && new.instance_protocol != old.instance_protocol
            })
        };
        let full =
            found.listeners.len() + added.len() > builder.context.settings.quotas.classic_listeners;
        let stage = if full || dropped.iter().any(|old| clashes(old)) {
            Stage::Attach
        } else {
            Stage::Tidy
        };
        push(
            builder,
            stage,
            Change::DeleteListeners(dropped.iter().map(|old| old.port).collect()),
        );
    }
    if !swapped.is_empty() {
        let (old, new): (Vec<_>, Vec<_>) = swapped.into_iter().unzip();
        let ports: Vec<_> = old.iter().map(|listener| listener.port).collect();
        let policies = found
            .listener_policies
            .iter()
            .filter(|(port, policies)| ports.contains(port) && !policies.is_empty());
        let policies = policies.map(|(&port, policies)| Change::SetListenerPolicies {
            port,
            policies: policies.clone(),
        });
        let step = Step::Swap {
            undo: [Change::CreateListeners(old)]
                .into_iter()
                .chain(policies)
                .map(|change| action(builder, change))
                .collect(),
            remove: action(builder, Change::DeleteListeners(ports.clone())).into(),
            // In the same call, because a new listener may take over a swapped one's instance port.
            make: action(builder, Change::CreateListeners([new, added].concat())).into(),
        };
        builder.push(Stage::Listeners, step);
    } else if !added.is_empty() {
        push(builder, Stage::Listeners, Change::CreateListeners(added));
    }
    remade
}

/// Makes a policy when it is first needed. One that is attached to nothing has no effect, and stays.
fn define(builder: &mut PlanBuilder<'_>, policy: Policy, found: &Observed) {
    if !found.policies.contains(&policy.name()) {
        push(builder, Stage::Attach, Change::CreatePolicy(policy));
    }
}

fn proxy_protocol(builder: &mut PlanBuilder<'_>, spec: &ClassicSpec, found: &Observed) {
    let name = Policy::ProxyProtocol.name();
    if !spec.proxy_ports.is_empty() {
        define(builder, Policy::ProxyProtocol, found);
    }
    for &port in found
        .backend_policies
        .keys()
        .chain(&spec.proxy_ports)
        .collect::<BTreeSet<_>>()
    {
        let mut policies = found
            .backend_policies
            .get(&port)
            .cloned()
            .unwrap_or_default();
        let changed = if spec.proxy_ports.contains(&port) {
            policies.insert(name.clone())
        } else {
            policies.remove(&name)
        };
        // A port that is going keeps the header for as long as its listener is there.
        let in_use = spec
            .listeners
            .iter()
            .any(|listener| listener.instance_port == port);
        if changed {
            push(
                builder,
                if in_use { Stage::Backends } else { Stage::Last },
                Change::SetBackendPolicies { port, policies },
            );
        }
    }
}

fn negotiation(
    builder: &mut PlanBuilder<'_>,
    spec: &ClassicSpec,
    wanted: &[Listener],
    remade: &BTreeSet<Port>,
    found: &Observed,
) {
    let managed = builder.manages("tls-policy", spec.tls_policy.is_some()) || !builder.adopted();
    let policy = spec.tls_policy.clone().map(Policy::Negotiation);
    if let Some(policy) = policy.clone().filter(|_| {
        wanted
            .iter()
            .any(|listener| listener.protocol.is_encrypted())
    }) {
        define(builder, policy, found);
    }
    for listener in wanted {
        let before = found
            .listener_policies
            .get(&listener.port)
            .cloned()
            .unwrap_or_default();
        let encrypted = listener.protocol.is_encrypted();
        // A listener has one negotiation policy. Any that is not about cookies is taken to be it.
        let stays = |name: &&String| match &policy {
            _ if found.stickiness_policies.contains(*name) => listener.protocol.is_http(),
            Some(_) => false,
            None => encrypted && !(managed && name.starts_with(Policy::NEGOTIATION_PREFIX)),
        };
        let own = policy.as_ref().filter(|_| encrypted).map(Policy::name);
        let policies: BTreeSet<_> = before.iter().filter(stays).cloned().chain(own).collect();
        if policies
            != if remade.contains(&listener.port) {
                BTreeSet::new()
            } else {
                before
            }
        {
            push(
                builder,
                Stage::Tidy,
                Change::SetListenerPolicies {
                    port: listener.port,
                    policies,
                },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{CERTIFICATE, Story, service};

    #[test]
    fn backends_get_the_proxy_policy_before_they_get_traffic() {
        assert_data_eq!(
            Story::with_nodes(&[1, 2]).apply(service(&[("proxy-protocol", "*")])),
            str![[r#"
create security group k8s-elb-a1
allow into (new k8s-elb-a1): tcp 80 0.0.0.0/0, icmp 3/4 0.0.0.0/0
allow into sg-nodes: all (new k8s-elb-a1)
create internet-facing Classic load balancer a1 in subnet-a: TCP:80 -> TCP:30080
create policy k8s-proxyprotocol-enabled on a1
set the policies of a1 for instance port 30080: k8s-proxyprotocol-enabled
set the health check of a1: TCP:30080 every 10 s, timeout 5 s, thresholds 2 and 6
register with a1: i-1, i-2

"#]]
        );
    }

    #[test]
    fn a_listener_whose_protocol_changes_is_swapped() {
        let mut story = Story::serving(service(&[]));
        assert_data_eq!(
            story.apply(service(&[("ssl-cert", CERTIFICATE)])),
            str![[r#"
delete listeners on a1: 80
create listeners on a1: SSL:80 -> TCP:30080

"#]]
        );
    }

    #[test]
    fn an_adopted_listener_keeps_its_protocol() {
        let mut story = Story::serving(service(&[]));
        assert_data_eq!(
            story
                .forget()
                .apply(service(&[("backend-protocol", "http")])),
            str![[r#"
Warning: this asks for HTTP:80 -> HTTP:30080, but the listener is TCP:80 -> TCP:30080. It was adopted like this and a change could break live traffic, so it stays until this setting is edited

"#]]
        );
    }
}
