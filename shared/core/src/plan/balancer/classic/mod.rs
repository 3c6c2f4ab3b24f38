//! Plans a Classic load balancer.

mod node_ingress;
mod policies;

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::adoption::WHOLE;
use super::builder::{ClassPlan, PlanBuilder};
use super::stages::Stage;
use super::subnets::Move;
use super::{security_groups, subnets};
use crate::base::Port;
use crate::base::ids::{GroupId, SubnetId};
use crate::base::settings::Settings;
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::classic::{Attributes, Change, HealthCheck, Listener, Observed};
use crate::cloud::ec2::Subnet;
use crate::cloud::rules::Traffic;
use crate::cloud::target::BackendPool;
use crate::model::balancer::{Class, ClassicSpec, SpecField};
use crate::model::names::Part;

/// How many instances one load balancer may have, in all and in one zone.
pub(super) fn capacity(settings: &Settings) -> (usize, usize) {
    let most = settings.quotas.classic_instances;
    (most, most)
}

pub(super) fn plan<'a>(
    builder: &mut PlanBuilder<'a>,
    spec: &ClassicSpec,
    found: Option<&'a Observed>,
) -> ClassPlan {
    let settings = builder.context.settings;
    let attached: Vec<_> = found.iter().flat_map(|found| &found.subnets).collect();
    let subnets = subnets::choose(builder, &attached);
    let ports = spec.listeners.iter().map(|listener| listener.port);
    let groups = security_groups::plan(builder, &Vec::from_iter(ports.map(Traffic::Tcp)));
    security_groups::retire(builder, &groups);

    let current = &match found {
        Some(found) => {
            move_subnets(builder, &attached, &subnets);
            if found.groups.iter().collect::<BTreeSet<_>>() != groups.iter().collect() {
                push(builder, Stage::Attach, Change::SetGroups(groups.clone()));
            }
            builder.retag(Resource::Classic(builder.name.clone()), &found.tags);
            Cow::Borrowed(found)
        }
        None => Cow::Owned(create(builder, spec, &subnets, &groups)),
    };

    let settle = |listener| unless_held(builder, listener, current);
    let wanted: Vec<_> = spec.listeners.iter().map(settle).collect();
    let remade = listeners(builder, &wanted, current);
    if builder.behaviour.sets_policies {
        policies::proxy_protocol(builder, spec, current);
        policies::negotiation(builder, spec, &wanted, &remade, current);
    }
    let as_built = configure(builder, spec, wanted, current);

    // A new load balancer must not reach its backends before they are sure to get the header.
    let stage = if found.is_none() && !spec.proxy_ports.is_empty() {
        Stage::Listeners
    } else {
        Stage::Backends
    };
    let (capacity, zone_capacity) = capacity(settings);

    let pool = BackendPool::Classic(builder.name.clone());
    ClassPlan {
        pools: vec![(pool, current.pool(), stage)],
        zones: subnets.iter().map(|subnet| subnet.zone.clone()).collect(),
        capacity,
        zone_capacity,
        drain_seconds: as_built.attributes.drain_seconds(),
        needs: node_ingress::needs(builder, &as_built, &groups),
        folds: false,
        pods: None,
        as_built: Class::Classic(as_built),
        groups,
    }
}

/// Returns the load balancer as AWS will make it.
fn create(
    builder: &mut PlanBuilder<'_>,
    spec: &ClassicSpec,
    subnets: &[&Subnet],
    groups: &[GroupId],
) -> Observed {
    let create = Change::Create {
        scheme: builder.desired.scheme,
        subnets: subnets.iter().map(|subnet| subnet.id.clone()).collect(),
        groups: groups.into(),
        listeners: spec.listeners.clone(),
        tags: builder.tags(Part::Balancer),
    };
    push(builder, Stage::Balancer, create);
    let listeners = spec
        .listeners
        .iter()
        .map(|listener| (listener.port, listener.clone()));
    Observed {
        listeners: listeners.collect(),
        ..Observed::default()
    }
}

/// Plans the health check and the attributes, and returns the spec as it will be built.
fn configure(
    builder: &mut PlanBuilder<'_>,
    spec: &ClassicSpec,
    listeners: Vec<Listener>,
    found: &Observed,
) -> ClassicSpec {
    let health_check = health_check(builder, spec, &listeners, found);
    if found.health_check != health_check {
        let change = Change::SetHealthCheck(health_check.clone());
        push(builder, Stage::Backends, change);
    }
    let attributes = attributes(builder, spec, found);
    if found.attributes != attributes {
        let change = Change::SetAttributes(attributes.clone());
        push(builder, Stage::Last, change);
    }
    ClassicSpec {
        listeners,
        health_check,
        attributes,
        ..spec.clone()
    }
}

fn attributes(builder: &mut PlanBuilder<'_>, spec: &ClassicSpec, found: &Observed) -> Attributes {
    let (wanted, live) = (&spec.attributes.draining, &found.attributes.draining);
    if builder.takes_default("draining", !spec.drains_by_default || wanted == live) {
        return spec.attributes.clone();
    }
    if live.is_none() {
        builder.keeps_old_default(
            "cuts open connections whenever a node leaves",
            "set the annotation connection-draining-enabled to true",
        );
    }
    Attributes {
        draining: live.clone(),
        ..spec.attributes.clone()
    }
}

/// A live load balancer keeps the check that cloud-provider-aws chose for it, or that it was adopted
/// with: it may be passing. One that was for another backend protocol or node port is no such check.
fn health_check(
    builder: &mut PlanBuilder<'_>,
    spec: &ClassicSpec,
    listeners: &[Listener],
    found: &Observed,
) -> HealthCheck {
    let (backends, live) = (&builder.desired.backends, &found.health_check.target);
    let changes_protocol = |live: &Listener| clashes(live, listeners);
    let checked = found.health_check.protocol_and_port();
    let is_dead = checked.is_none_or(|(_, port)| {
        let has_traffic = found
            .listeners
            .values()
            .any(|live| live.instance_port == port);
        builder.checks_dead_port(port, has_traffic, found.health.as_ref())
    });
    let mut wanted = spec.health_check.clone();
    // The check follows a listener that adoption keeps in plain text.
    let is_encrypted = |all: &[Listener], port| {
        all.iter()
            .any(|one| one.instance_port == port && one.instance_protocol.is_encrypted())
    };
    if let Some(("SSL", port)) = spec.health_check.protocol_and_port()
        && is_encrypted(&spec.listeners, port)
        && !is_encrypted(listeners, port)
    {
        wanted.target = format!("TCP:{port}");
    }
    if *live == wanted.target || is_dead || found.listeners.values().any(changes_protocol) {
        return wanted;
    }
    let is_upstreams = match backends.as_upstream.as_deref() {
        Some(Class::Classic(upstream)) => upstream.health_check.target == *live,
        _ => false,
    };
    let asked = &wanted.target;
    let difference = format!("this asks for the health check {asked}, but it is {live}");
    if is_upstreams || builder.keeps_check(WHOLE, found.health.as_ref(), &difference) {
        return HealthCheck {
            target: live.clone(),
            ..wanted
        };
    }
    wanted
}

/// Listeners that share an instance port must agree on its encryption.
fn clashes(old: &Listener, wanted: &[Listener]) -> bool {
    wanted.iter().any(|new| {
        new.instance_port == old.instance_port && new.instance_protocol != old.instance_protocol
    })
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
    let live = found.listeners.get(&wanted.port);
    let Some(live) = live.filter(|&live| protocols(live) != protocols(wanted)) else {
        return wanted.clone();
    };
    let difference = format!("this asks for {wanted}, but the listener is {live}");
    if !builder.keeps_difference(SpecField::Protocols, &wanted.port.to_string(), &difference) {
        return wanted.clone();
    }
    let renewed = live.certificate.as_ref().and(wanted.certificate.clone());
    Listener {
        instance_port: wanted.instance_port,
        certificate: renewed.or(live.certificate.clone()),
        ..live.clone()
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
        let old = live.certificate.as_ref();
        if !same_path {
            swapped.push((live.clone(), listener.clone()));
        } else if let Some(new) = &listener.certificate
            && !old.is_some_and(|old| old.eq_ignore_ascii_case(new))
        {
            let (port, certificate) = (listener.port, new.clone());
            let change = Change::SetCertificate { port, certificate };
            push(builder, Stage::Listeners, change);
        }
    }
    let made = added.iter().chain(swapped.iter().map(|(_, new)| new));
    let remade = made.map(|listener| listener.port).collect();

    let dropped: Vec<_> = found
        .listeners
        .values()
        .filter(|live| wanted.iter().all(|new| new.port != live.port))
        .collect();
    if !dropped.is_empty() {
        let full =
            found.listeners.len() + added.len() > builder.context.settings.quotas.classic_listeners;
        let stage = if full || dropped.iter().any(|old| clashes(old, wanted)) {
            Stage::Attach
        } else {
            Stage::Tidy
        };
        let ports = dropped.iter().map(|old| old.port).collect();
        push(builder, stage, Change::DeleteListeners(ports));
    }
    if !swapped.is_empty() {
        let step = swap(builder, swapped, added, found);
        builder.push(Stage::Listeners, step);
    } else if !added.is_empty() {
        push(builder, Stage::Listeners, Change::CreateListeners(added));
    }
    remade
}

/// Replaces each old listener of a pair with the new one.
fn swap(
    builder: &PlanBuilder<'_>,
    pairs: Vec<(Listener, Listener)>,
    added: Vec<Listener>,
    found: &Observed,
) -> Step {
    let (old, new): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let ports: Vec<_> = old.iter().map(|listener| listener.port).collect();
    let mut undo = vec![action(builder, Change::CreateListeners(old))];
    for (port, policies) in found.listener_policies.clone() {
        if ports.contains(&port) && !policies.is_empty() {
            let change = Change::SetListenerPolicies { port, policies };
            undo.push(action(builder, change));
        }
    }
    Step::Swap {
        undo,
        remove: action(builder, Change::DeleteListeners(ports)).into(),
        // In the same call, because a new listener may take over a swapped one's instance port.
        make: action(builder, Change::CreateListeners([new, added].concat())).into(),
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
set the attributes of a1: cross-zone off, idle timeout 60 s, draining 300 s, access log off

"#]]
        );
    }

    #[test]
    fn a_listener_whose_protocol_changes_is_swapped() {
        let mut story = Story::serving(service(&[]));
        assert_data_eq!(
            story.apply(service(&[("ssl-cert", CERTIFICATE)])),
            str![[r#"
create policy k8s-SSLNegotiationPolicy-ELBSecurityPolicy-TLS-1-2-2017-01 on a1
delete listeners on a1: 80
create listeners on a1: SSL:80 -> TCP:30080
set the policies of a1:80: k8s-SSLNegotiationPolicy-ELBSecurityPolicy-TLS-1-2-2017-01

"#]]
        );
    }

    #[test]
    fn an_adopted_listener_keeps_its_protocol() {
        let mut story = Story::serving(service(&[]));
        let http = service(&[("backend-protocol", "http")]);
        assert_data_eq!(
            story.forget().apply(http),
            str![[r#"
Warning: this asks for HTTP:80 -> HTTP:30080, but the listener is TCP:80 -> TCP:30080. It was adopted like this and a change could break live traffic, so it stays until this setting is edited

"#]]
        );
    }
}
