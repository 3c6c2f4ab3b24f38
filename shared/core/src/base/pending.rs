//! Ids that AWS has yet to assign.
//!
//! A plan has to mention a security group or a target group before the call that creates it has
//! been made. It holds a [`PendingId`] there, which is filled in from [`CreatedIds`] just before
//! each call. A call that still holds one is never sent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// How one is shown, and stored: `(new NAME)`.
const LABEL_START: &str = "(new ";

/// Stands for the id of a resource that a plan creates.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, thiserror::Error)]
#[error("{label} has no id, because the call that creates it did not give one")]
pub struct PendingId {
    label: Arc<str>,
}

impl PendingId {
    pub(super) fn of(name: &str) -> Self {
        Self {
            label: format!("{LABEL_START}{name})").into(),
        }
    }
}

/// An id that AWS has assigned, or is going to. Text always becomes the former, whatever it says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Assignment {
    Pending(PendingId),
    Assigned(Arc<str>),
}

impl Assignment {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending(_))
    }
}

impl Default for Assignment {
    fn default() -> Self {
        "".into()
    }
}

impl From<&str> for Assignment {
    fn from(id: &str) -> Self {
        Self::Assigned(id.into())
    }
}

impl AsRef<str> for Assignment {
    fn as_ref(&self) -> &str {
        match self {
            Self::Pending(PendingId { label }) => label,
            Self::Assigned(id) => id,
        }
    }
}

impl Serialize for Assignment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_ref())
    }
}

/// A load balancer's state is stored before its first write, and so can hold pending ids.
impl<'de> Deserialize<'de> for Assignment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Arc::<str>::deserialize(deserializer)?;
        Ok(if text.starts_with(LABEL_START) {
            Self::Pending(PendingId { label: text })
        } else {
            Self::Assigned(text)
        })
    }
}

/// The ids that AWS gave to what a plan has created so far.
#[derive(Clone, Debug, Default)]
pub struct CreatedIds(BTreeMap<PendingId, Arc<str>>);

impl CreatedIds {
    pub fn record(&mut self, name: &str, id: String) {
        self.0.insert(PendingId::of(name), id.into());
    }

    /// Fills in every pending id in `value` that is known by now, and returns one that is not.
    pub(crate) fn fill(&self, value: &mut impl HasIds) -> Option<PendingId> {
        let mut unknown = None;
        value.visit_ids(&mut |id| {
            if let Assignment::Pending(pending) = id {
                match self.0.get(pending) {
                    Some(assigned) => *id = Assignment::Assigned(assigned.clone()),
                    None => unknown = Some(pending.clone()),
                }
            }
        });
        unknown
    }
}

/// Something that mentions ids which may be pending. An implementation names every variant and
/// every id, so that a new one cannot be forgotten.
pub(crate) trait HasIds {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment));
}

impl<T: HasIds> HasIds for Vec<T> {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        self.iter_mut().for_each(|item| item.visit_ids(visit));
    }
}

impl<T: HasIds + Ord> HasIds for BTreeSet<T> {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        for mut item in std::mem::take(self) {
            item.visit_ids(visit);
            self.insert(item);
        }
    }
}
