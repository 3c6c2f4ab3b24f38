//! A plan in the making, and the choices that both classes make in the same way.

use std::collections::BTreeSet;

use super::Context;
use super::stages::Stage;
use crate::base::ids::GroupId;
use crate::base::message::Findings;
use crate::base::tags::Tags;
use crate::cloud::action::{Resource, Step};
use crate::cloud::target::{BackendPool, PoolState};
use crate::model::balancer::{Class, LoadBalancer, SpecField};
use crate::model::convention::Behaviour;
use crate::model::managed::Origin;
use crate::model::names::Part;
use crate::model::pods::PodGroups;
use crate::plan::balancer::Plan;
use crate::plan::node_rules::Needs;
use crate::plan::record::BalancerRecord;

pub(super) struct PlanBuilder<'a> {
    pub context: Context<'a>,
    pub desired: &'a LoadBalancer,
    pub behaviour: &'static Behaviour,
    /// The spec that was in force before this one, which is the same unless there has been an edit.
    pub accepted: Option<&'a LoadBalancer>,
    /// AWS does not have the load balancer yet.
    pub is_new: bool,
    /// The load balancer's name in AWS.
    pub name: String,
    /// What will be remembered once the plan has run.
    pub memory: BalancerRecord,
    /// Target groups to remember only until they are deleted. No listener will lead to them.
    pub retired_groups: BTreeSet<String>,
    pub findings: Findings,
    pub plan: Plan,
}

/// What the planner of one class leaves to the common one: targets and node rules.
pub(super) struct ClassPlan {
    /// Each pool, its members now, and the stage in which they may change.
    pub pools: Vec<(BackendPool, PoolState, Stage)>,
    pub zones: BTreeSet<String>,
    pub capacity: usize,
    pub zone_capacity: usize,
    pub drain_seconds: u64,
    /// The groups on the load balancer. A network load balancer may have none.
    pub groups: Vec<GroupId>,
    /// Sets of node rules, each of which would do. The first that fits the quota is used.
    pub needs: Vec<Needs>,
    /// The spec as it will really be, with what adoption holds back.
    pub as_built: Class,
    /// Whether those rules are shared with the other load balancers in the same security group.
    pub folds: bool,
    /// The target groups that hold pods.
    pub pods: Option<PodGroups>,
}

impl<'a> PlanBuilder<'a> {
    pub(super) fn new(
        context: Context<'a>,
        desired: &'a LoadBalancer,
        accepted: Option<&'a LoadBalancer>,
        existing: Option<&str>,
    ) -> Self {
        let origin = match existing {
            Some(_) => context.memory.origin.unwrap_or(Origin::Adopted),
            None => Origin::Created,
        };
        Self {
            context,
            desired,
            behaviour: desired.convention.behaviour(),
            accepted,
            is_new: existing.is_none(),
            name: existing.map_or_else(|| context.balancer_name(), Into::into),
            memory: BalancerRecord {
                origin: Some(origin),
                protected: context.owner.is_protected(context.settings),
                tag_keys: desired.tags.keys().cloned().collect(),

                ..BalancerRecord::default()
            },
            retired_groups: BTreeSet::new(),
            findings: Findings::default(),
            plan: Plan::default(),
        }
    }

    pub fn push(&mut self, stage: Stage, step: impl Into<Step>) {
        self.plan.writes.push(stage, step);
    }

    pub fn adopted(&self) -> bool {
        self.memory.origin == Some(Origin::Adopted)
    }

    pub fn refuse(&mut self, spec_field: SpecField, text: impl Into<String>) {
        self.findings.error(self.desired.field(spec_field), text);
    }

    pub fn warn(&mut self, spec_field: SpecField, text: impl Into<String>) {
        self.findings.warn(self.desired.field(spec_field), text);
    }

    /// Whether an optional setting is elbow's to write: it is asked for now, or was.
    pub fn manages(&mut self, setting: &str, asked_for: bool) -> bool {
        if asked_for {
            self.memory.settings.insert(setting.into());
        }
        asked_for || self.context.memory.settings.contains(setting)
    }

    /// The tags of a new resource.
    pub fn tags(&self, part: Part<'_>) -> Tags {
        let ownership = self.context.names().tags(part);
        let mut tags = self.desired.tags.clone();
        tags.extend(ownership);
        self.with_kops_tag(tags)
    }

    /// Adds kops' cluster tag to those of a new resource, if this cluster uses it and there is room.
    pub fn with_kops_tag(&self, tags: Tags) -> Tags {
        let instances = self
            .context
            .nodes
            .instances
            .values()
            .map(|instance| &instance.tags);
        self.context.settings.cluster.with_kops_tag(tags, instances)
    }

    /// Converges the user's tags on an owned resource. Tags that elbow did not write stay.
    pub fn retag(&mut self, resource: Resource, found: &Tags) {
        let step = Step::retag(
            resource,
            found,
            &self.desired.tags,
            &self.context.memory.tag_keys,
        );
        self.push(Stage::Last, step);
    }
}
