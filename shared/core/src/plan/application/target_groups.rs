//! A member's target groups. Each is filled before a rule names it, and drained before it goes.

use std::collections::{BTreeMap, BTreeSet};

use super::applicant::Applicant;
use super::context::{Context, Pace};
use super::roll::Roll;
use crate::base::ids::{Arn, GroupId};
use crate::base::{MINUTE, Millis, SECOND};
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::application::Change;
use crate::cloud::network::{self, Attributes, DEREGISTRATION_DELAY, TargetGroup};
use crate::cloud::target::BackendPool;
use crate::model::application::{Backend, Destination, Member, Route};
use crate::plan::balancer::{Stage, Writes};
use crate::plan::record::LeftGroup;

/// A Deployment that is applied together with its Ingress has its first pod by then, or has a trouble of its own.
const FIRST_POD: Millis = 3 * MINUTE;

/// One that the member keeps for now.
pub(super) struct Kept<'a> {
    /// As AWS has it, or will make it.
    pub group: TargetGroup,
    /// Absent if no version wants it any more.
    pub backend: Option<&'a Backend>,
    /// A rule leads to it, or is about to.
    pub is_used: bool,
    /// A rule may lead to it.
    pub is_ready: bool,
}

#[derive(Default)]
pub(super) struct Groups<'a> {
    pub kept: Vec<Kept<'a>>,
    pub left: BTreeMap<String, LeftGroup>,
    pub deleted: BTreeSet<String>,
    pub writes: Writes,
}

fn changed_attributes(backend: &Backend, group: &TargetGroup) -> Attributes {
    let mut attributes = backend.attributes.clone();
    attributes.retain(|key, value| group.attributes.get(key) != Some(value));
    attributes
}

/// Whether a rule may name it. One that serves already may.
pub(super) fn is_ready(
    context: Context<'_>,
    applicant: &Applicant<'_>,
    (member, backend): (&Member, &Backend),
    way_in: Option<&GroupId>,
) -> bool {
    let Some(group) = context.group_of(backend) else {
        return false;
    };
    let (state, pods) = (applicant.entry.state, applicant.entry.pods);
    let is_let_in = state
        .memory
        .share
        .as_ref()
        .is_some_and(|share| share.way_in.as_ref() == way_in)
        && !state.rules_pending;
    let has_targets = if backend.kind.is_ip {
        pods.filter(|pods| !pods.rules_pending)
            .and_then(|pods| pods.memory.filled.get(&group.arn))
            .copied()
    } else {
        let is_followed = state
            .pools()
            .any(|pool| *pool == BackendPool::Group(group.arn.clone()));
        (is_followed
            && (!group.members.is_empty()
                || context.nodes.known.is_whole() && state.targets.members.is_some()))
        .then_some(!group.members.is_empty())
    };
    let has_waited = state
        .memory
        .share
        .as_ref()
        .and_then(|share| share.waiting_since)
        .is_some_and(|since| context.now >= since + FIRST_POD);
    let is_filled = has_targets.is_some_and(|has_targets| {
        has_targets || has_waited || !takes_over(applicant, member, backend)
    });
    context.is_in_use(group)
        || (is_let_in
            && is_filled
            && group.health_check == backend.health_check
            && changed_attributes(backend, group).is_empty())
}

/// Whether it would get requests that another of the member's groups serves now.
fn takes_over(applicant: &Applicant<'_>, member: &Member, backend: &Backend) -> bool {
    let own = Destination::Own(backend.key.clone());
    let forwards = |route: &&Route| route.handling.reply.groups().next().is_some();
    let mut routes = member
        .routes
        .iter()
        .filter(|route| route.handling.reply.groups().any(|group| *group == own));
    applicant.accepted.as_ref().is_some_and(|old| {
        let is_default = member
            .default
            .iter()
            .flat_map(|default| default.reply.groups())
            .any(|group| *group == own);
        (is_default && old.default.is_some())
            || routes.any(|route| {
                old.routes
                    .iter()
                    .filter(forwards)
                    .any(|earlier| earlier.conditions.overlap(&route.conditions))
            })
    })
}

/// `serving` is the version that the rules have, and `coming` one that waits for its target groups.
pub(super) fn plan<'a>(
    context: Context<'_>,
    roll: &Roll<'_>,
    applicant: &Applicant<'_>,
    serving: Option<&'a Member>,
    coming: Option<&'a Member>,
) -> Groups<'a> {
    let mut groups = Groups::default();
    let backends = |member: Option<&'a Member>, is_used| {
        member
            .into_iter()
            .flat_map(|member| &member.backends)
            .map(move |backend| (backend, is_used))
    };
    for (backend, is_used) in backends(serving, true).chain(backends(coming, false)) {
        let found = context.group_of(backend);
        let Some(name) = found
            .map(|group| group.name.clone())
            .or_else(|| context.name_for_new(backend))
        else {
            continue;
        };
        if groups.kept.iter().all(|kept| kept.group.name != name) {
            let group = groups.converge(context, applicant, backend, found.cloned().ok_or(name));
            let is_used = context.is_in_use(&group)
                || (is_used && (found.is_some() || context.pace == Pace::Rehearsal));
            let way_in = applicant
                .entry
                .state
                .memory
                .share
                .as_ref()
                .and_then(|share| share.way_in.as_ref());
            let is_ready = coming
                .is_some_and(|coming| is_ready(context, applicant, (coming, backend), way_in));
            groups.kept.push(Kept {
                group,
                backend: Some(backend),
                is_used,
                is_ready,
            });
        }
    }
    let is_its_own = |group: &&TargetGroup| {
        roll.owner_of(context, group)
            .is_some_and(|owner| owner.entry.uid() == applicant.entry.uid())
    };
    for group in context.own_target_groups().filter(is_its_own) {
        if groups.kept.iter().all(|kept| kept.group.arn != group.arn) {
            groups.retire(context, applicant, group);
        }
    }
    groups
}

impl Groups<'_> {
    /// Gives the group as it will be. If there is none yet, it is made under the name that is given in its place.
    fn converge(
        &mut self,
        context: Context<'_>,
        applicant: &Applicant<'_>,
        backend: &Backend,
        found: Result<TargetGroup, String>,
    ) -> TargetGroup {
        let mut group = found.unwrap_or_else(|name| {
            let (kind, protocol, version, port, health_check) = (
                backend.kind,
                backend.protocol,
                backend.version,
                backend.group_port(),
                backend.health_check.clone(),
            );
            let tags = context.tags(&backend.key, &backend.tags);
            let creation = Change::CreateTargetGroup {
                name: name.clone(),
                kind,
                protocol,
                version,
                port,
                health_check: health_check.clone(),
                tags: tags.clone(),
            };
            self.writes
                .push(Stage::Parts, Action::Application(creation));
            TargetGroup {
                arn: Arn::pending(&name),
                name,
                kind,
                protocol,
                version,
                port,
                health_check,
                tags,
                ..TargetGroup::default()
            }
        });
        let arn = || group.arn.clone();
        let check = (group.health_check != backend.health_check).then(|| {
            Action::Application(Change::SetHealthCheck(
                arn(),
                backend.version,
                backend.health_check.clone(),
            ))
        });
        let changed = changed_attributes(backend, &group);
        let attributes = (!changed.is_empty()).then(|| {
            Action::Network(network::Change::SetTargetGroupAttributes(
                arn(),
                changed.clone(),
            ))
        });
        // One that is in use is checked in another way only once the node rules allow that.
        self.writes
            .push(Stage::Backends, Step::Chain(check.into_iter().collect()));
        self.writes
            .push(Stage::Last, Step::Chain(attributes.into_iter().collect()));
        self.writes.push(
            Stage::Last,
            Step::retag(
                Resource::Network(arn()),
                &group.tags,
                &backend.tags,
                &applicant.entry.state.memory.tag_keys,
            ),
        );
        group.attributes.extend(changed);
        group.health_check = backend.health_check.clone();
        group
    }

    /// Its time begins with the first look that finds no rule for it. After a crash, nothing shows whether it ever had one.
    fn retire(&mut self, context: Context<'_>, applicant: &Applicant<'_>, group: &TargetGroup) {
        let memory = &applicant.entry.state.memory;
        let delay: Millis = group
            .attributes
            .get(DEREGISTRATION_DELAY)
            .and_then(|text| text.parse().ok())
            .unwrap_or(300);
        let is_used = !group.balancers.is_empty();
        // That is zero for as long as it is in use.
        let recorded = memory
            .left_groups
            .get(&group.name)
            .map(|left| left.until)
            .filter(|&until| until > 0);
        let until = recorded.unwrap_or(context.now + delay.min(3600) * SECOND);
        let is_draining =
            context.balancer().is_some() && !group.health.is_empty() && context.now < until;
        if context.pace == Pace::Stepwise && (is_used || is_draining) {
            let until = if is_used { 0 } else { until };
            self.left.insert(
                group.name.clone(),
                LeftGroup {
                    port: group.port,
                    until,
                },
            );
            self.kept.push(Kept {
                group: group.clone(),
                backend: None,
                is_used: false,
                is_ready: false,
            });
        } else {
            self.deleted.insert(group.name.clone());
            self.writes.push(
                Stage::Last,
                Action::Network(network::Change::DeleteTargetGroup(group.arn.clone())),
            );
        }
    }
}
