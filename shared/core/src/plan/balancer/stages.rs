//! The order in which a load balancer changes: open the new path, move traffic, close the old one.

use std::collections::BTreeMap;

use crate::cloud::action::{Action, Step};

/// The node rules are brought up to date between one phase and the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Builds what traffic does not use yet.
    Prepare,
    /// Moves traffic.
    Switch,
    /// Deletes what traffic has left, and sets what it does not depend on.
    Retire,
}

/// A stage starts once every step of the one before has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Security groups and target groups are created.
    Parts,
    /// They get their rules, attributes and targets.
    Fill,
    /// The load balancer is created or deleted.
    Balancer,
    /// It gains groups, subnets and policies, and loses listeners that are in the way.
    Attach,
    /// Its backends get health checks, policies and targets.
    Backends,
    Listeners,
    /// Listeners get their policies and certificates, and old ones go.
    Tidy,
    /// What traffic does not depend on comes last, so that its failure holds nothing up: tags,
    /// attributes, and deleting leftovers.
    Last,
}

impl Stage {
    pub fn phase(self) -> Phase {
        match self {
            Self::Parts | Self::Fill => Phase::Prepare,
            Self::Balancer | Self::Attach | Self::Backends | Self::Listeners | Self::Tidy => {
                Phase::Switch
            }
            Self::Last => Phase::Retire,
        }
    }
}

/// The calls of one plan, by stage.
#[derive(Clone, Debug, Default)]
pub struct Writes(BTreeMap<Stage, Vec<Step>>);

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn push(&mut self, stage: Stage, step: impl Into<Step>) {
        let step = step.into();
        if !step.actions().is_empty() {
            self.0.entry(stage).or_default().push(step);
        }
    }

    pub(crate) fn append(&mut self, other: Self) {
        for (stage, steps) in other.0 {
            self.0.entry(stage).or_default().extend(steps);
        }
    }

    /// Drops the calls that `keep` says no to. It sees only those that stand in a chain.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&mut Action) -> bool) {
        for (stage, steps) in std::mem::take(&mut self.0) {
            for mut step in steps {
                if let Step::Chain(actions) = &mut step {
                    actions.retain_mut(&mut keep);
                }
                self.push(stage, step);
            }
        }
    }

    /// The steps of each stage of a phase.
    pub fn stages(&self, phase: Phase) -> impl Iterator<Item = &[Step]> {
        let own = self
            .0
            .iter()
            .filter(move |(stage, _)| stage.phase() == phase);
        own.map(|(_, steps)| steps.as_slice())
    }

    pub fn during(&self, phase: Phase) -> impl Iterator<Item = &Action> {
        self.stages(phase).flatten().flat_map(Step::actions)
    }

    pub fn all(&self) -> impl Iterator<Item = &Action> {
        self.0.values().flatten().flat_map(Step::actions)
    }
}
