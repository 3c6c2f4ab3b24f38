//! What the command line asks of the loop.

pub(crate) mod forget;
pub(crate) mod history;
pub(crate) mod inspect;
pub(crate) mod preview;
pub(crate) mod status;
pub(crate) mod teardown;
