//! The writes that carrying out plans would make, node rules included.

use std::collections::BTreeMap;

use crate::base::settings::Settings;
use crate::cloud::action::Action;
use crate::cloud::ec2::{Groups, Instances};
use crate::cloud::observed::ObservedBalancers;
use crate::model::node_ingress::NodeIngress;
use crate::plan::balancer::{Phase, Plan};
use crate::plan::node_rules::{self, BorrowedGroups};

/// Plays plans one after the other, with the turns of the node rules' writer between their phases.
pub struct DryRun<'a> {
    settings: &'a Settings,
    instances: &'a Instances,
    /// Every load balancer in the region.
    all: &'a ObservedBalancers,
    /// As the plans so far would leave them.
    groups: Groups,
    declared: BTreeMap<String, NodeIngress>,
    borrowed: BorrowedGroups,
}

impl<'a> DryRun<'a> {
    pub fn new(
        settings: &'a Settings,
        groups: &Groups,
        instances: &'a Instances,
        all: &'a ObservedBalancers,
    ) -> Self {
        let (declared, borrowed) = Default::default();
        Self {
            settings,
            instances,
            all,
            groups: groups.clone(),
            declared,
            borrowed,
        }
    }

    /// Starts from what the table says of every load balancer's node rules.
    pub fn beside(
        self,
        declared: impl Iterator<Item = NodeIngress>,
        borrowed: BorrowedGroups,
    ) -> Self {
        let declared = declared
            .map(|ingress| (ingress.balancer.clone(), ingress))
            .collect();
        Self {
            declared,
            borrowed,
            ..self
        }
    }

    pub fn play(&mut self, plan: &Plan) -> Vec<Action> {
        let mut actions: Vec<_> = plan.actions(Phase::Prepare).cloned().collect();
        actions.extend(self.declare(plan.opening.access.as_ref()));
        actions.extend(plan.actions(Phase::Switch).cloned());
        actions.extend(self.declare(plan.closing.access.as_ref()));
        actions.extend(plan.actions(Phase::Retire).cloned());
        actions
    }

    fn declare(&mut self, ingress: Option<&NodeIngress>) -> Vec<Action> {
        let Some(ingress) = ingress else {
            return Vec::new();
        };
        self.declared
            .insert(ingress.balancer.clone(), ingress.clone());
        let declared: Vec<_> = self.declared.values().collect();
        self.borrowed
            .learn(&self.groups, &declared, &self.all.classic, self.instances);
        let plan = node_rules::plan_beside_undeclared(
            self.settings,
            &self.groups,
            &declared,
            &self.borrowed,
            self.all,
        );
        let actions = plan.groups.concat();
        for action in &actions {
            node_rules::anticipate(&mut self.groups, action);
        }
        actions
    }
}
