//! Says what has to be read from AWS before one owner's load balancer can be planned.

use std::collections::BTreeSet;

use crate::base::settings::Settings;
use crate::model::balancer::V2Spec;
use crate::model::desired::DesiredState;
use crate::model::managed::{CAPACITY, LISTENER_ATTRIBUTE};
use crate::model::owner::Owner;
use crate::plan::balancer::Search;
use crate::plan::state::BalancerState;

#[derive(Debug)]
pub struct Interest {
    pub search: Search,
    /// Target groups that may be its own though no listener leads to them, by name.
    pub target_groups: BTreeSet<String>,
    /// Deleting needs no details.
    pub details: bool,
    /// Whether listeners' extra certificates matter.
    pub certificates: bool,
    /// The same for their attributes, and for reserved capacity. Each takes a call to read.
    pub listener_attributes: bool,
    pub capacity: bool,
    /// Whether to spend a call on a Classic load balancer's health.
    pub health: bool,
    /// Whether route tables matter, which tell public subnets from private ones.
    pub discovers_subnets: bool,
    /// The Classic load balancers that it is known to have.
    pub classic: BTreeSet<String>,
    /// Whether to ask for the other names that it could have, where each name costs a call.
    pub is_thorough: bool,
}

impl Interest {
    pub fn new(
        settings: &Settings,
        owner: Owner,
        desired: &DesiredState,
        state: &BalancerState,
    ) -> Self {
        let memory = &state.memory;
        let remembered = memory.each().flat_map(|one| one.target_groups.clone());
        let wanted = desired.target_group_names(&owner, settings);
        // A deletion that is held goes on following the nodes.
        let details =
            matches!(desired, DesiredState::Ensure { .. }) || owner.is_protected(settings);
        let manages = |start: &str| {
            memory
                .each()
                .flat_map(|one| &one.settings)
                .any(|name| name.starts_with(start))
        };
        Self {
            target_groups: remembered.chain(wanted).collect(),
            details,
            certificates: memory.each().any(|memory| !memory.certificates.is_empty())
                || desired.has_extra_certificates()
                || desired.may_replace(memory),
            listener_attributes: desired.asks_for(V2Spec::has_listener_attributes)
                || manages(LISTENER_ATTRIBUTE)
                || desired.may_replace(memory),
            capacity: desired.asks_for(|spec| spec.capacity.is_some())
                || manages(CAPACITY)
                || desired.may_replace(memory),
            // Adoption keeps a health check unless it is failing.
            health: desired.may_replace(memory)
                || memory.origin.is_none()
                || desired.may_hand_over(memory),
            // A kops manifest names its subnets.
            discovers_subnets: details && owner != Owner::ApiServer,
            classic: state.classic_names().cloned().collect(),
            is_thorough: true,
            search: Search::new(settings, owner, desired, memory),
        }
    }
}
