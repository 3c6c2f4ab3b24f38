//! Which Nodes lack a route, so that the others can be answered without a look at AWS.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::digest::sha256_hex;
use crate::base::ids::Uid;

/// It holds a short hash of each UID. With 5,000 Nodes it stays under 100 KB.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Shortfall(BTreeSet<String>);

fn mark(node: &Uid) -> String {
    sha256_hex(node.as_str(), 16)
}

impl Shortfall {
    pub fn join(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn has(&self, node: &Uid) -> bool {
        !self.0.is_empty() && self.0.contains(&mark(node))
    }
}

impl<'a> FromIterator<&'a Uid> for Shortfall {
    fn from_iter<T: IntoIterator<Item = &'a Uid>>(nodes: T) -> Self {
        Self(nodes.into_iter().map(mark).collect())
    }
}
