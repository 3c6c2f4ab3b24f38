//! Calls that belong together, and what to do when one of them fails.

use super::Action;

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
