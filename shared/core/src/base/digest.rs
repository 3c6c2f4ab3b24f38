//! Short hashes, for names and for noticing that something changed.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// 128 bits of the SHA-256 of a value's JSON.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(String);

impl Digest {
    pub fn of(value: &impl Serialize) -> Self {
        // Only a map with non-text keys fails to serialise. Its error text at least varies by type.
        let json = serde_json::to_string(value).unwrap_or_else(|error| error.to_string());
        Self(sha256_hex(&json, 32))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The first `digits` hex digits of the SHA-256 of `text`.
pub(crate) fn sha256_hex(text: &str, digits: usize) -> String {
    let mut hex = data_encoding::HEXLOWER.encode(&Sha256::digest(text));
    hex.truncate(digits);
    hex
}
