//! What an invocation has done that belongs in the history.

use elbow_core::model::history::{Act, Entry};

use super::Runtime;
use crate::world::World;

/// What some work is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Named {
    pub key: String,
    /// As people know it, such as `shop/web`.
    pub name: String,
}

impl Named {
    pub fn new(key: impl ToString, name: impl Into<String>) -> Self {
        Self {
            key: key.to_string(),
            name: name.into(),
        }
    }

    /// For what has no other name than its key.
    pub fn key(key: impl ToString) -> Self {
        Self::new(key.to_string(), key.to_string())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Noted {
    pub keys: Vec<String>,
    pub entry: Entry,
}

impl Noted {
    pub fn is_about(&self, keys: &[String]) -> bool {
        self.keys.iter().any(|key| keys.contains(key))
    }
}

impl<W: World> Runtime<'_, W> {
    /// Without `who`, it is put down to the event that has this `cause`.
    pub fn chronicle(&self, act: Act, about: &[Named], cause: &str, who: Option<&str>, text: &str) {
        let (keys, names) = about.iter().cloned().map(|one| (one.key, one.name)).unzip();
        let entry = Entry {
            who: who.unwrap_or_default().into(),
            ..Entry::new(self.now(), act, names, cause, text)
        };
        self.journal.borrow_mut().push(Noted { keys, entry });
    }

    pub fn take_journal(&self) -> Vec<Noted> {
        self.journal.take()
    }
}
