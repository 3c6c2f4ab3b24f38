//! What AWS allows in one rule. It raises none of these limits.

use ipnet::IpNet;

use super::{Conditions, Part, Pattern};
use crate::base::message::quoted;

/// Target groups, for one load balancer.
pub const MOST_GROUPS: usize = 100;
pub const MOST_GROUPS_IN_A_RULE: usize = 5;
const MOST_PATTERNS: usize = 5;
const MOST_WILDCARDS: usize = 5;
const LONGEST_PATTERN: usize = 128;
/// More would take most of a load balancer's rules.
const MOST_PIECES: usize = 50;

impl Part {
    /// Why AWS would not take this pattern.
    fn objection(&self, pattern: &Pattern) -> Option<String> {
        let text = &pattern.text;
        let has_only = |text: &str, marks: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let has_ending = || {
            text.rsplit_once('.').is_some_and(|(_, last)| {
                !last.is_empty() && last.chars().all(|c| c.is_ascii_alphabetic())
            })
        };
        let mut texts = pattern.key.iter().chain([text]);

        let advice = match self {
            _ if texts.any(|text| {
                !(1..=LONGEST_PATTERN).contains(&text.len()) || text.contains(char::is_control)
            }) =>
            {
                "use 1 to 128 printable characters"
            }
            Self::Host if !has_only(text, "-.*?") || !has_ending() => {
                "use letters, digits, hyphens and wildcards, with a dot, and only letters after the last dot"
            }
            Self::Path if !has_only(text, "_-.$/~\"'@:+&*?") => {
                "use letters, digits, wildcards and _-.$/~\"'@:+&"
            }
            Self::Method
                if text.len() > 40
                    || !text
                        .chars()
                        .all(|c| c.is_ascii_uppercase() || "-_".contains(c)) =>
            {
                "use capital letters, such as GET"
            }
            Self::Source if text.parse::<IpNet>().is_err() => "write a range, such as 192.0.2.0/24",
            Self::Header(name)
                if name.eq_ignore_ascii_case("host")
                    || !(1..=40).contains(&name.len())
                    || !has_only(name, "!#$%&'+-.^_`|~") =>
            {
                "name a header other than Host, in up to 40 characters"
            }
            _ => return None,
        };
        Some(format!(
            "AWS does not take {} for the {:.60}; {advice}",
            quoted(&pattern.to_string()),
            self.to_string()
        ))
    }
}

impl Conditions {
    fn fit_one_rule(&self) -> bool {
        let patterns = || self.0.iter().flat_map(|condition| &condition.patterns);
        let texts = patterns().flat_map(|pattern| pattern.key.iter().chain([&pattern.text]));
        patterns().count() <= MOST_PATTERNS
            && texts
                .map(|text| text.matches(['*', '?']).count())
                .sum::<usize>()
                <= MOST_WILDCARDS
    }

    /// The conditions of as many rules as AWS needs for these, or why it cannot have them.
    pub fn split(&self) -> Result<Vec<Self>, String> {
        for condition in &self.0 {
            condition
                .patterns
                .iter()
                .find_map(|pattern| condition.part.objection(pattern))
                .map_or(Ok(()), Err)?;
        }

        let (mut pending, mut pieces) = (vec![self.clone()], Vec::new());
        while let Some(piece) = pending.pop() {
            if pieces.len() == MOST_PIECES {
                return Err(format!(
                    "its conditions would take over {MOST_PIECES} rules, of {MOST_PATTERNS} values each; list fewer values"
                ));
            }
            if piece.fit_one_rule() {
                pieces.push(piece);
                continue;
            }
            let [first, rest] = piece.divided().ok_or_else(|| {
                format!("AWS allows a rule {MOST_PATTERNS} conditions and {MOST_WILDCARDS} wildcards, and this has more: {piece}; drop some")
            })?;
            pending.extend([rest, first]);
        }
        Ok(pieces)
    }

    /// Parts the longest list of patterns, so that the first piece is as full as it may be.
    fn divided(&self) -> Option<[Self; 2]> {
        let lengths = self.0.iter().map(|condition| condition.patterns.len());
        let (index, longest) = lengths
            .clone()
            .enumerate()
            .max_by_key(|&(_, length)| length)
            .filter(|&(_, length)| length > 1)?;
        let room = MOST_PATTERNS.saturating_sub(lengths.sum::<usize>() - longest);
        let kept = if (1..longest).contains(&room) {
            room
        } else {
            longest / 2
        };

        let (mut first, mut rest) = (self.clone(), self.clone());
        rest.0.get_mut(index)?.patterns = first.0.get_mut(index)?.patterns.split_off(kept);
        Some([first, rest])
    }
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use super::*;

    fn split(hosts: usize, paths: &[&str]) -> String {
        let mut conditions = Conditions::default();
        conditions.add(
            Part::Host,
            (0..hosts).map(|number| format!("h{number}.io").into()),
        );
        conditions.add(Part::Path, paths.iter().map(|&path| path.into()));
        conditions.split().map_or_else(
            |error| error,
            |pieces| pieces.iter().map(|piece| format!("{piece}\n")).collect(),
        )
    }

    #[test]
    fn a_rule_with_too_many_values_becomes_several() {
        assert_data_eq!(
            split(7, &["/a", "/a/*"]),
            str![[r#"
host h0.io, h1.io, h2.io and path /a, /a/*
host h3.io, h4.io, h5.io and path /a, /a/*
host h6.io and path /a, /a/*

"#]]
        );
        assert_data_eq!(
            split(0, &["/*/*/*", "/?/?/?"]),
            str![[r#"
path /*/*/*
path /?/?/?

"#]]
        );
    }

    #[test]
    fn what_no_split_can_mend_is_named() {
        assert_data_eq!(
            [
                split(1, &["/a b"]),
                split(0, &["/*/*/*/*/*/*"]),
                split(400, &[])
            ]
            .join("\n"),
            str![[r#"
AWS does not take "/a b" for the path; use letters, digits, wildcards and _-.$/~"'@:+&
AWS allows a rule 5 conditions and 5 wildcards, and this has more: path /*/*/*/*/*/*; drop some
its conditions would take over 50 rules, of 5 values each; list fewer values
"#]]
        );
    }
}
