//! What ACM has issued.

use crate::base::Millis;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Certificate {
    pub arn: String,
    pub domains: Vec<String>,
    pub expires: Millis,
    /// It is ACM's own, and not imported or private. So every client trusts it.
    pub is_public: bool,
}

impl Certificate {
    /// A wildcard in a domain stands for one label.
    pub fn is_for(&self, host: &str) -> bool {
        self.domains.iter().any(
            |domain| match (domain.strip_prefix("*."), host.split_once('.')) {
                (Some(parent), Some((_, own_parent))) => parent.eq_ignore_ascii_case(own_parent),
                _ => domain.eq_ignore_ascii_case(host),
            },
        )
    }
}
