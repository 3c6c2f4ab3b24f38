//! Calls that belong together, and what to do when one of them fails.

use std::collections::BTreeSet;

use super::Action;
use super::Resource;
use crate::base::tags::Tags;

/// Calls that belong together. The steps of one stage are independent of each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// One after the other, as far as they succeed.
    Chain(Vec<Action>),
    /// A Classic listener can only be deleted and created. If AWS will not `make` the new one,
    /// `undo` puts the old one back.
    Swap {
        remove: Box<Action>,
        make: Box<Action>,
        undo: Vec<Action>,
    },
    /// Additions go first, unless the pool is `full`. An instance that AWS rejects is skipped.
    Retarget {
        add: Vec<Action>,
        remove: Vec<Action>,
        full: bool,
    },
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self::Chain(vec![action])
    }
}

impl Step {
    /// Gives a resource the `wanted` tags. Of the others it loses only those that elbow has `written`.
    pub(crate) fn retag(
        resource: Resource,
        found: &Tags,
        wanted: &Tags,
        written: &BTreeSet<String>,
    ) -> Self {
        let is_dropped = |key: &&String| found.contains_key(*key) && !wanted.contains_key(*key);
        let keys: BTreeSet<_> = written.iter().filter(is_dropped).cloned().collect();
        let mut tags = wanted.clone();
        tags.retain(|key, value| found.get(key) != Some(value));
        let untag = (!keys.is_empty()).then(|| Action::Untag {
            resource: resource.clone(),
            keys,
        });
        let tag = (!tags.is_empty()).then_some(Action::Tag { resource, tags });
        Self::Chain(untag.into_iter().chain(tag).collect())
    }

    /// The calls that are made when all goes well, in order.
    pub fn actions(&self) -> Vec<&Action> {
        match self {
            Self::Chain(actions) => actions.iter().collect(),
            Self::Swap { remove, make, .. } => vec![remove, make],
            Self::Retarget { add, remove, full } if *full => remove.iter().chain(add).collect(),
            Self::Retarget { add, remove, .. } => add.iter().chain(remove).collect(),
        }
    }
}
