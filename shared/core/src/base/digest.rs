//! Short hashes, for names and for noticing that something changed.

use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// 128 bits of the SHA-256 of a value's JSON.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(String);

impl Digest {
    /// Two values have the same digest only if they are the same.
    pub fn of(value: &impl Serialize) -> Self {
        // JSON cannot hold every value, such as a map whose keys are pairs. serde's own model can.
        let text = serde_json::to_string(value)
            .or_else(|_| serde_value::to_value(value).map(|value| format!("{value:?}")))
            // A value that refuses to be seen at all is never taken to be unchanged.
            .unwrap_or_else(|_| RandomState::new().hash_one(()).to_string());
        Self(sha256_hex(&text, 32))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn first_byte(&self) -> u8 {
        let digits = self.0.get(..2).unwrap_or_default();
        u8::from_str_radix(digits, 16).unwrap_or(0)
    }
}

/// The first `digits` hex digits of the SHA-256 of `text`.
pub(crate) fn sha256_hex(text: &str, digits: usize) -> String {
    let mut hex = data_encoding::HEXLOWER.encode(&Sha256::digest(text));
    hex.truncate(digits);
    hex
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_value_that_json_cannot_hold_still_has_a_digest_of_its_own() {
        let digest = |port| Digest::of(&BTreeMap::from([(("tcp", port), ())]));
        assert_eq!(digest(80), digest(80));
        assert_ne!(digest(80), digest(443));
    }
}
