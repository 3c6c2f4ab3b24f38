//! The writes that carrying out plans would make, node rules included.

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
    declared: Vec<NodeIngress>,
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
        let declared = declared.collect();
        Self {
            declared,
            borrowed,
            ..self
        }
    }

    pub fn play(&mut self, plan: &Plan) -> Vec<Action> {
        self.play_with_pods(plan, &[])
    }

    /// `for_pods` are the node rules that the plan's pods need.
    pub fn play_with_pods(&mut self, plan: &Plan, for_pods: &[NodeIngress]) -> Vec<Action> {
        let mut actions: Vec<_> = plan.writes.during(Phase::Prepare).cloned().collect();
        actions.extend(self.declare(plan.memory.opening.ingresses(for_pods)));
        actions.extend(plan.writes.during(Phase::Switch).cloned());
        actions.extend(self.declare(plan.memory.closing.ingresses(for_pods)));
        actions.extend(plan.writes.during(Phase::Retire).cloned());
        actions
    }

    fn declare(&mut self, ingresses: Vec<NodeIngress>) -> Vec<Action> {
        if ingresses.is_empty() {
            return Vec::new();
        }
        self.declared
            .retain(|old| ingresses.iter().all(|new| !new.goes_by(&old.balancer)));
        self.declared.extend(ingresses);
        let declared: Vec<_> = self.declared.iter().collect();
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
