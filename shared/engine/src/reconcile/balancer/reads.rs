//! What goes into the planning of a batch, and what comes out.

use std::collections::BTreeSet;

use elbow_core::base::settings::Settings;
use elbow_core::cloud::ec2::{Instances, Vpc};
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::input::subject::Intent;
use elbow_core::input::subject::Subject;
use elbow_core::plan::application::{Asked, StackPlan};
use elbow_core::plan::balancer::{Plan, Verdict};
use elbow_core::plan::dry_run::DryRun;
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use elbow_core::plan::state::BalancerState;
use elbow_core::plan::triage::Occasion;

use crate::error::Error;

/// One load balancer to plan for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub subject: &'a Subject,
    pub desired: &'a Intent,
    pub state: &'a BalancerState,
    pub occasion: Occasion,
    /// Its health is worth a call.
    pub with_health: bool,
    pub asked: Asked,
}

/// Whose load balancers the [`Reads`] must list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Own,
    Region,
}

#[derive(Default)]
pub(crate) struct Plans {
    /// One for each that was wanted, in order.
    pub plans: Vec<Result<(Verdict, Plan), Error>>,
    pub reads: Reads,
    /// For what the Ingresses among them share.
    pub stacks: Vec<StackPlan>,
}

/// What was read for the whole batch.
#[derive(Default)]
pub(crate) struct Reads {
    pub(super) vpc: Vpc,
    pub(super) instances: Instances,
    pub(super) untagged: Instances,
    /// The load balancers in view, without details.
    pub(super) listing: ObservedBalancers,
}

impl Reads {
    pub(super) fn resolve<'a>(&'a self, known: &'a KnownNodes) -> ResolvedNodes<'a> {
        ResolvedNodes::new(known, &self.instances).with_untagged(&self.untagged)
    }

    pub fn balancer_names(&self) -> BTreeSet<String> {
        self.listing
            .all()
            .map(|found| found.name().into())
            .collect()
    }

    pub fn dry_run<'a>(&'a self, settings: &'a Settings) -> DryRun<'a> {
        DryRun::new(settings, &self.vpc.groups, &self.instances, &self.listing)
    }
}
