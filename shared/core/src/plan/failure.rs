//! A call that did not succeed, as far as a decision needs to know.

use crate::base::message::Message;
use crate::event::report::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// Another try may well succeed.
    Passing,
    /// Something else still uses a security group.
    InUse,
    /// Someone has to change something first.
    Rejected,
    /// AWS rejected a new Classic listener, and the old one was put back.
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    pub text: String,
}

impl Failure {
    pub fn is_rejection(&self) -> bool {
        match self.kind {
            FailureKind::Passing | FailureKind::InUse => false,
            FailureKind::Rejected | FailureKind::RolledBack => true,
        }
    }

    pub fn outcome(&self) -> Outcome {
        if self.is_rejection() {
            Outcome::Failed
        } else {
            Outcome::Waiting
        }
    }

    pub fn message(&self) -> Message {
        if self.is_rejection() {
            Message::error("", &self.text)
        } else {
            Message::warning("", &self.text)
        }
    }
}
