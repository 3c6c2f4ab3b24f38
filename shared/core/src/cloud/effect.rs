//! What a call does, in the three words that a plan is summed up in.

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Add,
    Change,
    Remove,
}
