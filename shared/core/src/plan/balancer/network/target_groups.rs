//! A listener's target group: edited in place where AWS allows, and otherwise replaced.

use super::attributes::{self, Scope};
use crate::base::ids::Arn;
use crate::cloud::action::Step;
use crate::cloud::action::{Action, Resource};
use crate::cloud::network::Protocol;
use crate::cloud::network::{
    Attributes, Change, HealthCheck, PROXY_PROTOCOL, Probe, TargetGroup, is_on,
};
use crate::cloud::target::{BackendPool, Health, InstanceIds};
use crate::model::balancer::{Class, NetworkListener, SpecField};
use crate::model::kops::KOPS_CONTROLLER_PORT;
use crate::model::names::Part;
use crate::model::owner::Owner;
use crate::plan::balancer::adoption::WHOLE;
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::balancer::stages::Stage;

const DEFAULT_SUCCESS_CODES: &str = "200-399";

/// The target group that a listener will forward to.
#[derive(Clone)]
pub(super) struct Chosen {
    pub arn: Arn,
    pub name: String,
    /// Whether any target is registered with it.
    pub is_filled: bool,
    pub members: InstanceIds,
    /// When its targets may change: a group that has no traffic yet is filled before it gets any.
    pub stage: Stage,
    pub attributes: Attributes,
}

/// Whether a group can serve this listener. Each pod has its own port, so the group's is of no account.
pub(super) fn fits(group: &TargetGroup, listener: &NetworkListener) -> bool {
    let backend = &listener.backend;
    (group.protocol, group.kind) == (backend.protocol, backend.kind)
        && (group.kind.is_ip || group.port == backend.port)
}

impl Chosen {
    pub fn as_found(group: &TargetGroup) -> Self {
        Self {
            arn: group.arn.clone(),
            name: group.name.clone(),
            is_filled: group
                .health
                .values()
                .any(|health| *health != Health::Draining),
            members: group.members.clone(),
            stage: if group.balancers.is_empty() {
                Stage::Fill
            } else {
                Stage::Backends
            },
            attributes: group.attributes.clone(),
        }
    }

    pub fn pool(&self) -> (BackendPool, InstanceIds, Stage) {
        (
            BackendPool::Group(self.arn.clone()),
            self.members.clone(),
            self.stage,
        )
    }
}

/// The observed groups that are this owner's, and that no other load balancer uses.
pub(super) fn owned<'a>(builder: &PlanBuilder<'a>, balancer: &Arn) -> Vec<&'a TargetGroup> {
    let context = builder.context;
    let groups = context.observed.target_groups.iter();
    groups
        .filter(|group| {
            context.ownership().of_part(&group.tags)
                && group.balancers.iter().all(|user| user == balancer)
        })
        .collect()
}

/// A live group keeps the check that the other controller chose for it, or that it was adopted with:
/// it may be passing. That ends when elbow changes what the check would meet.
pub(super) fn keep_live_check(
    builder: &mut PlanBuilder<'_>,
    wanted: &mut NetworkListener,
    live: &TargetGroup,
) {
    let (backends, port) = (&builder.desired.backends, wanted.port.to_string());
    let (backend, found) = (&wanted.backend, &live.health_check);
    let is_same = |check: &HealthCheck| (&check.probe, check.port) == (&found.probe, found.port);
    let gains_header = backend.proxy_protocol
        && !is_on(&live.attributes, PROXY_PROTOCOL)
        && !builder.would_keep_difference(SpecField::ProxyProtocol, &port);
    // No check of a UDP port itself can pass, so a new group does not inherit one.
    let is_new_for_udp =
        backend.protocol == Protocol::Udp && found.port.is_none() && !fits(live, wanted);
    let is_outdated = gains_header
        || is_new_for_udp
        || backend.kind != live.kind
        || found
            .port
            .is_some_and(|port| !live.kind.is_ip && backends.is_given_up(port));
    if is_same(&backend.health_check) || is_outdated {
        return;
    }
    let upstream = match backends.as_upstream.as_deref() {
        Some(Class::Network(upstream)) => upstream.listeners.as_slice(),
        _ => &[],
    };
    let upstream = upstream
        .iter()
        .find(|listener| listener.port == wanted.port);
    if let Some(check) = upstream
        .map(|listener| &listener.backend.health_check)
        .filter(|check| is_same(check))
    {
        wanted.backend.health_check = check.clone();
        return;
    }
    let difference = format!(
        "this asks for the health check {} on port {port}, but it is {}",
        backend.health_check.target(),
        found.target()
    );
    if builder.keeps_check(&port, Some(&live.health), &difference) {
        let check = &mut wanted.backend.health_check;
        (check.probe, check.port) = (found.probe.clone(), found.port);
        check.success_codes.take_if(|_| found.probe == Probe::Tcp);
    }
}

/// `live` is the group that the listener on this port forwards to now.
pub(super) fn plan(
    builder: &mut PlanBuilder<'_>,
    listener: &NetworkListener,
    live: Option<&TargetGroup>,
    owned: &[&TargetGroup],
) -> Chosen {
    let (owner, backend) = (builder.context.owner, &listener.backend);
    let name = builder.context.names().target_group(listener);
    let fits = |group: &&TargetGroup| fits(group, listener);
    let found = live.filter(fits).or_else(|| {
        owned
            .iter()
            .copied()
            .filter(fits)
            .find(|group| group.name == name)
    });
    let stage = if found.is_some_and(|group| !group.balancers.is_empty()) {
        Stage::Backends
    } else {
        Stage::Fill
    };
    let health_check = health_check(builder, &backend.health_check, live, found);
    let mut calls = Vec::new();
    let arn = if let Some(group) = found {
        // kops has checked this port in several ways, each to suit its own version of the controller.
        let as_kops_left_it =
            *owner == Owner::ApiServer && backend.port == KOPS_CONTROLLER_PORT && builder.adopted();
        if differs(&health_check, &group.health_check) && !as_kops_left_it {
            calls.push(Change::SetHealthCheck(group.arn.clone(), health_check));
        }
        builder.retag(Resource::Network(group.arn.clone()), &group.tags);
        builder.memory.target_groups.insert(group.name.clone());
        group.arn.clone()
    } else {
        if builder
            .context
            .observed
            .target_groups
            .iter()
            .any(|group| group.name == name)
        {
            builder.findings.error(
                "",
                format!(
                    "a target group named {name} exists, and is not this load balancer's; delete \
                     it"
                ),
            );
        }
        let (arn, tags) = (
            Arn::pending(&name),
            builder.tags(Part::TargetGroup(&name, listener.port)),
        );
        builder.memory.target_groups.insert(name.clone());
        let create = Change::CreateTargetGroup {
            name: name.clone(),
            kind: backend.kind,
            protocol: backend.protocol,
            port: backend.port,
            health_check,
            tags,
        };
        builder.push(Stage::Parts, Action::Network(create));
        arn
    };

    let proxy = match live
        .map(|group| is_on(&group.attributes, PROXY_PROTOCOL))
        .filter(|&on| on != backend.proxy_protocol)
    {
        Some(on)
            if builder.keeps_difference(
                SpecField::ProxyProtocol,
                &listener.port.to_string(),
                &proxy_difference(listener, on),
            ) =>
        {
            on
        }
        _ => backend.proxy_protocol,
    };
    let standard = [(PROXY_PROTOCOL.into(), proxy.to_string())].into();
    let mut all = found
        .map(|group| group.attributes.clone())
        .unwrap_or_default();
    let live = live.map(|group| &group.attributes);
    let changes = attributes::changes(
        builder,
        Scope::TargetGroup(backend.protocol, backend.kind),
        &standard,
        &backend.attributes,
        &all,
        live,
    );
    if !changes.is_empty() {
        all.extend(changes.clone());
        calls.push(Change::SetTargetGroupAttributes(arn.clone(), changes));
    }
    // kube-proxy cannot read the PROXY header. So the check leaves it before the header goes on, and
    // returns to it after the header has gone off.
    if !proxy {
        calls.reverse();
    }
    builder.push(
        stage,
        Step::Chain(calls.into_iter().map(Action::Network).collect()),
    );
    match found {
        Some(group) => Chosen {
            attributes: all,
            ..Chosen::as_found(group)
        },
        None => Chosen {
            arn,
            name,
            is_filled: false,
            members: InstanceIds::new(),
            stage,
            attributes: all,
        },
    }
}

fn proxy_difference(listener: &NetworkListener, live: bool) -> String {
    let (wanted, live) = if live { ("off", "on") } else { ("on", "off") };
    format!(
        "the Service asks for the PROXY protocol to be {wanted} for port {}, but on the load \
         balancer it is {live}",
        listener.port
    )
}

/// Adds to the wanted check the defaults of optional settings that are no longer asked for.
fn health_check(
    builder: &mut PlanBuilder<'_>,
    wanted: &HealthCheck,
    live: Option<&TargetGroup>,
    found: Option<&TargetGroup>,
) -> HealthCheck {
    let (mut check, exists) = (wanted.clone(), found.is_some());
    let was_set = builder.manages("health-check-timeout", wanted.timeout.is_some()) && exists;
    check.timeout = wanted
        .timeout
        .or_else(|| timeout(wanted, found.map(|group| &group.health_check), was_set));
    let live = live.and_then(|group| group.health_check.success_codes.as_ref());
    if let Some((wanted, live)) = wanted
        .success_codes
        .as_ref()
        .zip(live)
        .filter(|(wanted, live)| wanted != live)
        && builder.keeps_difference(
            SpecField::SuccessCodes,
            WHOLE,
            &format!("this asks for {wanted}, but the health check accepts {live}"),
        )
    {
        check.success_codes = Some(live.clone());
    } else if builder.manages("success-codes", wanted.success_codes.is_some())
        && exists
        && wanted.probe != Probe::Tcp
    {
        check
            .success_codes
            .get_or_insert_with(|| DEFAULT_SUCCESS_CODES.into());
    }
    check
}

/// The timeout to send though none is asked for. AWS refuses an interval that is shorter than the
/// timeout in force, even if that is its own default.
fn timeout(wanted: &HealthCheck, found: Option<&HealthCheck>, was_set: bool) -> Option<u32> {
    let default = if matches!(wanted.probe, Probe::Http(_)) {
        6
    } else {
        10
    };
    let in_force = found
        .and_then(|found| found.timeout)
        .filter(|_| !was_set)
        .unwrap_or(default);
    let interval = wanted
        .interval
        .or(found.and_then(|found| found.interval))
        .unwrap_or(30);
    // Only 10 and 10 is known to be allowed of equal values, besides any that AWS already has.
    let is_as_found = found
        .is_some_and(|found| (found.interval, found.timeout) == (Some(interval), Some(in_force)));
    if in_force < interval || (in_force, interval) == (10, 10) || is_as_found {
        return was_set.then_some(default);
    }
    Some(default.min(interval.saturating_sub(1)))
}

fn differs(wanted: &HealthCheck, found: &HealthCheck) -> bool {
    let filled = HealthCheck {
        interval: wanted.interval.or(found.interval),
        timeout: wanted.timeout.or(found.timeout),
        success_codes: wanted
            .success_codes
            .clone()
            .or_else(|| found.success_codes.clone()),
        ..wanted.clone()
    };
    filled != *found
}
