//! Texts in which `*` stands for any characters, and `?` for one.

use std::collections::BTreeSet;

/// Whether a walk through both can reach their ends. `steps` says how far it may go in each from two characters.
fn walk(one: &str, other: &str, steps: impl Fn(Option<u8>, Option<u8>) -> [bool; 3]) -> bool {
    let (one, other) = (one.as_bytes(), other.as_bytes());
    let (mut pending, mut seen) = (vec![(0, 0)], BTreeSet::new());
    while let Some((i, j)) = pending.pop() {
        if (i, j) == (one.len(), other.len()) {
            return true;
        }
        let allowed = steps(one.get(i).copied(), other.get(j).copied());
        let next = [(i + 1, j), (i, j + 1), (i + 1, j + 1)]
            .into_iter()
            .zip(allowed);
        pending.extend(
            next.filter(|&(place, is_allowed)| is_allowed && seen.insert(place))
                .map(|(place, _)| place),
        );
    }
    false
}

const STAR: Option<u8> = Some(b'*');
const ANY: Option<u8> = Some(b'?');

/// Whether a plain `text` fits.
pub(super) fn fits(pattern: &str, text: &str) -> bool {
    walk(pattern, text, |own, other| {
        [
            own == STAR,
            own == STAR && other.is_some(),
            other.is_some() && (own == other || own == ANY),
        ]
    })
}

/// Whether every text that fits `inner` is sure to fit `outer`.
pub(super) fn covers(outer: &str, inner: &str) -> bool {
    walk(outer, inner, |own, other| {
        [
            own == STAR,
            own == STAR && other.is_some(),
            other.is_some() && other != STAR && (own == other || own == ANY),
        ]
    })
}

/// Whether some text fits both.
pub(super) fn overlap(one: &str, other: &str) -> bool {
    walk(one, other, |own, other| {
        let has_star = own == STAR || other == STAR;
        let are_alike = own == other || own == ANY || other == ANY;
        [
            has_star && own.is_some(),
            has_star && other.is_some(),
            are_alike && own.is_some() && other.is_some(),
        ]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every text of up to `longest` of these characters.
    fn texts(alphabet: &str, longest: usize) -> Vec<String> {
        let mut all = vec![String::new()];
        for _ in 0..longest {
            let longer = Vec::from_iter(
                all.iter()
                    .flat_map(|text| alphabet.chars().map(move |next| format!("{text}{next}"))),
            );
            all = [vec![String::new()], longer].concat();
        }
        all
    }

    #[test]
    fn a_star_spans_dots_and_slashes() {
        assert!(fits("*.example.com", "a.b.example.com") && !fits("*.example.com", "example.com"));
        assert!(fits("/a/*", "/a/") && fits("/?/*", "/a/b/c") && !fits("/a/*", "/a"));
        assert!(!fits("/a", "/*") && !fits("/a", "/?"));
    }

    #[test]
    fn what_is_said_of_two_patterns_holds_for_the_texts_that_fit_them() {
        let plain = texts("ab", 6);
        let fitting = |pattern: String| {
            (
                BTreeSet::from_iter(plain.iter().filter(|text| fits(&pattern, text))),
                pattern,
            )
        };
        let patterns = Vec::from_iter(texts("ab*?", 3).into_iter().map(fitting));

        for (own, one) in &patterns {
            assert!(covers(one, one));
            for (theirs, other) in &patterns {
                assert_eq!(
                    overlap(one, other),
                    !own.is_disjoint(theirs),
                    "{one} {other}"
                );
                assert!(
                    !covers(one, other) || own.is_superset(theirs),
                    "{one} {other}"
                );
            }
        }
    }
}
