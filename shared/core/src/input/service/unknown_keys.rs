//! Annotation keys that elbow does not have. Most are harmless, but one that is meant to keep
//! clients out must not pass with a warning.

use super::annotations::{
    ALL, Annotation, INTERNAL, PREFIX, PREFIX_LISTS, SCHEME, SECURITY_GROUPS, SOURCE_RANGES,
    UNSUPPORTED,
};

/// The annotations that say who may connect.
const RESTRICTIONS: [&Annotation; 5] = [
    &INTERNAL,
    &SCHEME,
    &SOURCE_RANGES,
    &SECURITY_GROUPS,
    &PREFIX_LISTS,
];
/// Words with which people ask for a restriction, when they guess at its key.
const RESTRICTING_WORDS: [&str; 9] = [
    "internal",
    "private",
    "scheme",
    "sourcerange",
    "cidr",
    "securitygroup",
    "prefixlist",
    "allowlist",
    "whitelist",
];
/// Those of the AWS Load Balancer Controller's Ingresses, which people also put on Services.
const FOR_INGRESSES: &str = "alb.ingress.kubernetes.io/";
/// Two edits make most slips, and other clouds' keys differ by three or more.
const NEAR: usize = 2;

/// A key's last part, without its case and punctuation.
fn letters(key: &str) -> String {
    let name = key.rsplit('/').next().unwrap_or_default();
    name.chars()
        .filter(char::is_ascii_alphanumeric)
        .take(100)
        .collect::<String>()
        .to_ascii_lowercase()
}

fn is_near(one: &str, other: &str) -> bool {
    one.len().abs_diff(other.len()) <= NEAR && strsim::damerau_levenshtein(one, other) <= NEAR
}

fn has_restricting_word(letters: &str) -> bool {
    RESTRICTING_WORDS.iter().any(|word| letters.contains(word))
}

/// Whether a key is one of elbow's, or could be a slip of the pen for one.
pub fn concerns_us(key: &str) -> bool {
    let whole = key.to_ascii_lowercase().replace(['-', '_'], "");
    let typed = letters(key);
    whole.contains("awsloadbalancer")
        || whole.starts_with("elbow/")
        || whole.ends_with("loadbalancersourceranges")
        || RESTRICTIONS
            .iter()
            .any(|known| is_near(&letters(&known.key()), &typed))
        || (key.starts_with(FOR_INGRESSES) && has_restricting_word(&typed))
}

fn nearest<'a>(
    key: &str,
    among: impl IntoIterator<Item = &'a Annotation>,
) -> Option<&'a Annotation> {
    let typed = letters(key);
    among
        .into_iter()
        .min_by_key(|known| strsim::damerau_levenshtein(&letters(&known.key()), &typed))
}

pub(super) fn is_unsupported(key: &str) -> bool {
    let name = key
        .strip_prefix(PREFIX)
        .and_then(|name| name.split('.').next());
    name.is_some_and(|name| UNSUPPORTED.contains(&name))
}

/// Whether a key, known or not, seems meant to say who may connect.
pub fn restricts(key: &str) -> bool {
    let typed = letters(key);
    let near = ALL
        .iter()
        .filter(|known| is_near(&letters(&known.key()), &typed));
    match nearest(key, near) {
        Some(known) => RESTRICTIONS.contains(&known),
        None => has_restricting_word(&typed) && !is_unsupported(key),
    }
}

/// What to say of a key that is not in the table.
pub(super) fn explain(key: &str) -> String {
    if is_unsupported(key) {
        "belongs to the AWS Load Balancer Controller, and has no effect in elbow; remove it".into()
    } else if restricts(key) {
        let nearest = nearest(key, RESTRICTIONS)
            .map(Annotation::key)
            .unwrap_or_default();
        format!(
            "is unknown, but seems meant to limit who can connect; remove it, or use a known key, \
             such as {nearest}"
        )
    } else {
        let nearest = nearest(key, ALL.iter())
            .map(Annotation::key)
            .unwrap_or_default();
        format!("is unknown, and has no effect; the nearest known key is {nearest}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_for_a_restriction_is_told_from_other_keys() {
        let is_restriction = |key: &str| concerns_us(key) && restricts(key);
        for name in [
            "interal",
            "schema",
            "Internal",
            "security-group",
            "source-ranges",
            "inbound-cidrs",
            "private",
        ] {
            assert!(is_restriction(&format!("{PREFIX}{name}")), "{name}");
        }
        for key in [
            "service.beta.kubernetes.io/load-balancer-source-range",
            "service.beta.kubernetes.io/aws-load-blancer-internal",
            "service.kubernetes.io/aws-load-balancer-scheme",
            "alb.ingress.kubernetes.io/inbound-cidrs",
        ] {
            assert!(is_restriction(key), "{key}");
        }
        for name in [
            "name",
            "subnet",
            "extra-security-group",
            "manage-backend-security-group-rules",
        ] {
            assert!(!is_restriction(&format!("{PREFIX}{name}")), "{name}");
        }
        for cloud in ["azure", "oci", "scw"] {
            assert!(!concerns_us(&format!(
                "service.beta.kubernetes.io/{cloud}-load-balancer-internal"
            )));
        }
    }
}
