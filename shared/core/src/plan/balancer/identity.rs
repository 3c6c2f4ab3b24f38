//! Which names a load balancer goes by, and where in a listing to look for it.

use std::collections::BTreeSet;

use super::Context;
use crate::base::settings::Settings;
use crate::model::desired::DesiredState;
use crate::model::names::{Naming, Ownership};
use crate::model::owner::Owner;
use crate::plan::balancer::Plan;
use crate::plan::record::BalancerRecord;

/// Has `planner` work under the load balancer's names. Its record keeps those, and its accepted spec.
pub(super) fn with_names<T>(
    desired: &DesiredState,
    context: Context<'_>,
    planner: impl FnOnce(Context<'_>) -> (T, Plan),
) -> (T, Plan) {
    let memory = &identify(desired, context);
    let (verdict, mut plan) = planner(Context { memory, ..context });
    for next in plan.memory.each() {
        (next.naming, next.name) = (memory.naming, memory.name.clone());
        next.accepted.clone_from(&memory.accepted);
    }
    (verdict, plan)
}

/// The memory, with the names of the load balancer that is there, or else of the one to be made.
fn identify(desired: &DesiredState, context: Context<'_>) -> BalancerRecord {
    let (naming, name) = match (context.found(), desired.specs().next()) {
        (Some(found), _) => (Naming::of(found.tags()), found.name().to_owned()),
        (None, Some(spec)) if matches!(desired, DesiredState::Ensure { .. }) => {
            let mut naming = Naming::first(spec.convention);
            naming.is_second = context.memory.naming.is_second;
            (naming, context.ownership.names(naming).balancer(spec))
        }
        (None, _) => return context.memory.clone(),
    };
    BalancerRecord {
        naming,
        name: (!naming.is_fixed()).then_some(name),
        ..context.memory.clone()
    }
}

/// Picks out the load balancers whose tags have to be read for one owner. ELB cannot search by tag.
#[derive(Debug)]
pub struct Search {
    owner: Owner,
    with_external: bool,
    /// Every name that its load balancers have had or could get.
    names: BTreeSet<String>,
    /// It may have one by any name at all.
    is_blind: bool,
}

impl Search {
    pub fn new(
        settings: &Settings,
        owner: Owner,
        desired: &DesiredState,
        memory: &BalancerRecord,
    ) -> Self {
        let ownership = memory.ownership(settings, &owner);
        let mut names = BTreeSet::from(ownership.fixed_names());
        names.extend(memory.each().filter_map(|memory| memory.name.clone()));
        let mut may_be_named = desired.specs().next().is_none() && ownership.with_external;
        for spec in desired.specs() {
            let naming = Naming::first(spec.convention);
            may_be_named |= !naming.is_fixed();
            names.insert(ownership.names(naming).balancer(spec));
        }
        Self {
            with_external: ownership.with_external,
            is_blind: owner.is_known_by_tag() || (may_be_named && memory.name.is_none()),
            names,
            owner,
        }
    }

    /// Every name that a Classic load balancer of its own could have, if those can be told.
    pub fn classic_names(&self) -> Option<&BTreeSet<String>> {
        (!self.owner.is_known_by_tag()).then_some(&self.names)
    }

    pub fn ownership<'a>(&'a self, settings: &'a Settings) -> Ownership<'a> {
        Ownership {
            settings,
            owner: &self.owner,
            with_external: self.with_external,
        }
    }

    /// Names are unique in a region, so one in another VPC can be in the way.
    pub fn includes(&self, settings: &Settings, name: &str, vpc: &str) -> bool {
        self.names.contains(name)
            || (vpc == settings.vpc
                && (self.is_blind || self.ownership(settings).is_like_external(name)))
    }
}
