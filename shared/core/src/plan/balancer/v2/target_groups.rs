//! Target groups: each is edited in place where AWS allows, and otherwise replaced.

use std::collections::BTreeMap;

use super::attributes::Scope;
use super::standby::Standby;
use super::{attributes, standby};
use crate::base::ids::Arn;
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::network::{
    Attributes, Change, HealthCheck, PROXY_PROTOCOL, Probe, Protocol, TargetGroup, is_on,
};
use crate::cloud::target::{BackendPool, PoolState};
use crate::model::balancer::{Backend, GroupKey, SpecField};
use crate::model::names::Part;
use crate::plan::balancer::adoption::WHOLE;
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::balancer::stages::Stage;

const DEFAULT_SUCCESS_CODES: &str = "200-399";

/// A target group as it will be.
pub(super) struct Planned {
    pub spec: Backend,
    pub arn: Arn,
    pub name: String,
    pub attributes: Attributes,
    /// Set while its listener is on another group.
    pub standby: Option<Standby>,
    state: PoolState,
    /// When it may change: a group that has no traffic yet is filled before it gets any.
    stage: Stage,
}

impl Planned {
    fn new(spec: Backend, group: &TargetGroup) -> Self {
        Self {
            spec,
            arn: group.arn.clone(),
            name: group.name.clone(),
            attributes: group.attributes.clone(),
            standby: None,
            state: group.pool(),
            stage: if group.balancers.is_empty() {
                Stage::Fill
            } else {
                Stage::Backends
            },
        }
    }

    /// Whether a listener will lead to it, be that only a test listener.
    pub fn has_listener(&self) -> bool {
        matches!(self.standby, None | Some(Standby::Health))
    }

    pub fn pool(&self) -> (BackendPool, PoolState, Stage) {
        let pool = BackendPool::Group(self.arn.clone());
        (pool, self.state.clone(), self.stage)
    }
}

/// Each pod is registered with its own port, so then the group's is of no account.
fn fits(group: &TargetGroup, wanted: &Backend) -> bool {
    (group.protocol, group.kind) == (wanted.protocol, wanted.kind)
        && (group.kind.is_ip || group.port == wanted.port)
}

/// The observed groups that are this owner's, and that no other load balancer uses.
pub(super) fn owned<'a>(builder: &PlanBuilder<'a>, balancer: &Arn) -> Vec<&'a TargetGroup> {
    let context = builder.context;
    let groups = context.observed.target_groups.iter();
    groups
        .filter(|group| {
            context.ownership.of_part(&group.tags)
                && group.balancers.iter().all(|user| user == balancer)
        })
        .collect()
}

/// `serving` has the group that now gets each key's traffic. One that cannot be left yet, or has
/// only just been, is among those returned, before its successor.
pub(super) fn plan(
    builder: &mut PlanBuilder<'_>,
    wanted: &[Backend],
    serving: &BTreeMap<GroupKey, &TargetGroup>,
    owned: &[&TargetGroup],
    can_test: bool,
) -> Vec<Planned> {
    let mut all = Vec::new();
    for wanted in wanted {
        let live = serving.get(&wanted.key).copied();
        let mut next = plan_one(builder, wanted.clone(), live, owned);
        if let Some(old) = live.filter(|old| old.arn != next.arn) {
            let found = owned.iter().copied().find(|group| group.arn == next.arn);
            next.standby = standby::decide(builder, old, (&next.spec, &next.name, found), can_test);
            if next.standby.is_some() {
                builder.memory.target_groups.insert(old.name.clone());
                all.push(as_it_is(&next.spec, old));
            } else {
                builder.plan.waits.needs_pod_rules |= next.spec.kind.is_ip;
            }
        }
        all.push(next);
    }

    let mut left = Vec::new();
    for old in owned
        .iter()
        .filter(|old| all.iter().all(|kept| kept.arn != old.arn))
    {
        let is_serving = |key| serving.get(&key).is_some_and(|live| live.arn == old.arn);
        if let Some(next) = wanted
            .iter()
            .find(|next| standby::lingers(builder, old, next, is_serving(next.key)))
        {
            builder.memory.target_groups.insert(old.name.clone());
            left.push(Planned {
                standby: Some(Standby::Left),
                ..as_it_is(next, old)
            });
        }
    }
    left.extend(all);
    left
}

fn as_it_is(wanted: &Backend, group: &TargetGroup) -> Planned {
    let spec = Backend {
        kind: group.kind,
        protocol: group.protocol,
        port: group.port,
        health_check: group.health_check.clone(),
        ..wanted.clone()
    };
    Planned::new(spec, group)
}

/// Deletes the owner's other groups.
pub(super) fn retire(builder: &mut PlanBuilder<'_>, kept: &[Planned], owned: &[&TargetGroup]) {
    for group in owned {
        if kept.iter().all(|kept| kept.arn != group.arn) {
            builder.retired_groups.insert(group.name.clone());
            let deletion = Change::DeleteTargetGroup(group.arn.clone());
            builder.push(Stage::Last, Action::Network(deletion));
        }
    }
}

/// A live group keeps the check that the other controller chose for it, or that it was adopted with:
/// it may be passing. That ends when elbow changes what the check would meet.
fn keep_live_check(builder: &mut PlanBuilder<'_>, wanted: &mut Backend, live: &TargetGroup) {
    let (backends, found) = (&builder.desired.backends, &live.health_check);
    let port = wanted.key.to_string();
    let is_same = |check: &HealthCheck| (&check.probe, check.port) == (&found.probe, found.port);
    let gains_header = wanted.proxy_protocol
        && !is_on(&live.attributes, PROXY_PROTOCOL)
        && !builder.would_keep_difference(SpecField::ProxyProtocol, &port);
    // No check of a UDP port itself can pass, so a new group does not inherit one.
    let is_new_for_udp =
        wanted.protocol == Protocol::Udp && found.port.is_none() && !fits(live, wanted);
    let is_dead = |port| builder.checks_dead_port(port, port == live.port, Some(&live.health));
    let is_dead = !live.kind.is_ip && found.port.is_some_and(is_dead);
    let is_outdated = gains_header || is_new_for_udp || is_dead || wanted.kind != live.kind;
    if is_same(&wanted.health_check) || is_outdated {
        return;
    }
    let upstream = backends.as_upstream.as_deref();
    let upstream = upstream.and_then(|class| class.v2()?.group(wanted.key));
    if let Some(upstream) = upstream.filter(|upstream| is_same(&upstream.health_check)) {
        wanted.health_check = upstream.health_check.clone();
        return;
    }
    let (asked, actual) = (wanted.health_check.target(), found.target());
    let difference =
        format!("this asks for the health check {asked} on port {port}, but it is {actual}");
    if builder.keeps_check(&port, Some(&live.health), &difference) {
        let check = &mut wanted.health_check;
        (check.probe, check.port) = (found.probe.clone(), found.port);
        check.success_codes.take_if(|_| found.probe == Probe::Tcp);
    }
}

fn plan_one(
    builder: &mut PlanBuilder<'_>,
    mut wanted: Backend,
    live: Option<&TargetGroup>,
    owned: &[&TargetGroup],
) -> Planned {
    if let Some(live) = live {
        keep_live_check(builder, &mut wanted, live);
    }
    let names = builder.context.names().target_groups(&wanted);
    let named = owned
        .iter()
        .copied()
        .filter(|group| names.contains(&group.name));
    let found = live
        .into_iter()
        .chain(named)
        .find(|group| fits(group, &wanted));
    let check = health_check(builder, &wanted.health_check, live, found);
    let mut calls = Vec::new();
    let mut planned = if let Some(group) = found {
        let is_kept = builder.behaviour.keeps_check_of == Some(wanted.port) && builder.adopted();
        if differs(&check, &group.health_check) && !is_kept {
            calls.push(Change::SetHealthCheck(group.arn.clone(), check));
        }
        builder.retag(Resource::Network(group.arn.clone()), &group.tags);
        Planned::new(wanted, group)
    } else {
        let [usual, spare] = &names;
        let is_taken = owned.iter().any(|group| group.name == *usual);
        let name = if is_taken { spare } else { usual };
        let group = create(builder, name.clone(), &wanted, check);
        Planned::new(wanted, &group)
    };
    builder.memory.target_groups.insert(planned.name.clone());

    let proxy = sends_proxy_header(builder, &planned.spec, live);
    let standard = [(PROXY_PROTOCOL.into(), proxy.to_string())].into();
    let scope = Scope::TargetGroup(planned.spec.protocol, planned.spec.kind);
    let extra = &planned.spec.attributes;
    let live = live.map(|group| &group.attributes);
    let changes = attributes::changes(builder, scope, &standard, extra, &planned.attributes, live);
    if !changes.is_empty() {
        planned.attributes.extend(changes.clone());
        let arn = planned.arn.clone();
        calls.push(Change::SetTargetGroupAttributes(arn, changes));
    }
    planned.spec.proxy_protocol = is_on(&planned.attributes, PROXY_PROTOCOL);
    // kube-proxy cannot read the PROXY header. So the check leaves it before the header goes on, and
    // returns to it after the header has gone off.
    if !proxy {
        calls.reverse();
    }
    let calls = calls.into_iter().map(Action::Network).collect();
    builder.push(planned.stage, Step::Chain(calls));
    planned
}

/// Returns the group as AWS will make it.
fn create(
    builder: &mut PlanBuilder<'_>,
    name: String,
    wanted: &Backend,
    health_check: HealthCheck,
) -> TargetGroup {
    let all = &builder.context.observed.target_groups;
    if all.iter().any(|group| group.name == name) {
        let text = format!(
            "a target group named {name} exists, and is not this load balancer's; delete it"
        );
        builder.findings.error("", text);
    }
    let create = Change::CreateTargetGroup {
        name: name.clone(),
        kind: wanted.kind,
        protocol: wanted.protocol,
        port: wanted.port,
        health_check,
        tags: builder.tags(Part::TargetGroup(&name, wanted.key)),
    };
    builder.push(Stage::Parts, Action::Network(create));
    TargetGroup {
        arn: Arn::pending(&name),
        name,
        ..TargetGroup::default()
    }
}

fn sends_proxy_header(
    builder: &mut PlanBuilder<'_>,
    wanted: &Backend,
    live: Option<&TargetGroup>,
) -> bool {
    let (asked, port) = (wanted.proxy_protocol, wanted.key.to_string());
    let differs = live.is_some_and(|group| is_on(&group.attributes, PROXY_PROTOCOL) != asked);
    let [wish, actual] = if asked { ["on", "off"] } else { ["off", "on"] };
    let difference = format!(
        "the Service asks for the PROXY protocol to be {wish} for port {port}, but on the load \
         balancer it is {actual}"
    );
    let is_kept = differs && builder.keeps_difference(SpecField::ProxyProtocol, &port, &difference);
    asked != is_kept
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
    let current = found.map(|group| &group.health_check);
    check.timeout = wanted.timeout.or_else(|| timeout(wanted, current, was_set));
    let live = live.and_then(|group| group.health_check.success_codes.as_ref());
    if let (Some(wanted), Some(live)) = (&wanted.success_codes, live)
        && wanted != live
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
    let is_http = matches!(wanted.probe, Probe::Http(_));
    let default = if is_http { 6 } else { 10 };
    let (live_interval, live_timeout) =
        found.map_or((None, None), |found| (found.interval, found.timeout));
    let in_force = live_timeout.filter(|_| !was_set).unwrap_or(default);
    let interval = wanted.interval.or(live_interval).unwrap_or(30);
    // Only 10 and 10 is known to be allowed of equal values, besides any that AWS already has.
    let is_as_found = (live_interval, live_timeout) == (Some(interval), Some(in_force));
    if in_force < interval || (in_force, interval) == (10, 10) || is_as_found {
        return was_set.then_some(default);
    }
    Some(default.min(interval.saturating_sub(1)))
}

fn differs(wanted: &HealthCheck, found: &HealthCheck) -> bool {
    let filled = HealthCheck {
        interval: wanted.interval.or(found.interval),
        timeout: wanted.timeout.or(found.timeout),
        success_codes: wanted.success_codes.clone().or(found.success_codes.clone()),
        ..wanted.clone()
    };
    filled != *found
}
