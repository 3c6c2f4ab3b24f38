//! Ties a message about an object's field to a file and a line.

use std::rc::Rc;

use elbow_core::base::message::Message;
use serde::Serialize;

use super::tree::Tree;
use super::yaml;
use crate::screen::{BOLD, PLAIN, finding, paint};

/// Where an object came from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub(super) file: String,
    pub(super) object: String,
    /// The object's path in its document, if it is in a List.
    pub(super) prefix: String,
    pub(super) document: Rc<yaml::Document>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    pub file: String,
    pub line: usize,
    pub object: String,
    #[serde(flatten)]
    pub message: Message,
}

impl Diagnostic {
    pub fn line(&self) -> String {
        let object = if self.object.is_empty() {
            String::new()
        } else {
            paint(PLAIN, format_args!("{}: ", self.object))
        };
        format!(
            "{}: {object}{}",
            paint(BOLD, format_args!("{}:{}", self.file, self.line)),
            finding(&self.message)
        )
    }
}

impl Origin {
    /// The object, as it was written.
    pub(super) fn tree(&self) -> &Tree {
        self.document.tree.nearest(&self.prefix)
    }

    /// Points at the message's field, or else at the nearest thing around it that is in the file.
    pub fn locate(&self, message: Message) -> Diagnostic {
        let line = (self.document.offset + self.tree().nearest(&message.field).line).max(1);
        Diagnostic {
            file: self.file.clone(),
            line,
            object: self.object.clone(),
            message,
        }
    }
}
