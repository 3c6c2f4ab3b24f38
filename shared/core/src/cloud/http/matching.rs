//! Which requests meet a rule's conditions.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Condition, Conditions, Part, Pattern, patterns};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub host: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    pub source: Option<IpAddr>,
}

impl Part {
    /// Applies a `test` to two texts, in lower case if case does not matter in this part.
    fn compare(&self, test: fn(&str, &str) -> bool, one: &str, other: &str) -> bool {
        match self {
            Self::Path | Self::Method => test(one, other),
            _ => test(&one.to_ascii_lowercase(), &other.to_ascii_lowercase()),
        }
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Header(one), Self::Header(other)) => one.eq_ignore_ascii_case(other),
            _ => self == other,
        }
    }
}

impl Pattern {
    fn range(&self) -> Option<IpNet> {
        self.text.parse().ok()
    }
}

impl Condition {
    fn is_met_by(&self, request: &Request) -> bool {
        let fits = |pattern: &str, text: &str| self.part.compare(patterns::fits, pattern, text);
        self.patterns.iter().any(|pattern| match &self.part {
            Part::Host => fits(&pattern.text, &request.host),
            Part::Path => fits(&pattern.text, &request.path),
            Part::Method => pattern.text == request.method,
            Part::Source => pattern
                .range()
                .zip(request.source)
                .is_some_and(|(range, source)| range.contains(&source)),
            Part::Header(name) => request
                .headers
                .iter()
                .any(|(own, value)| own.eq_ignore_ascii_case(name) && fits(&pattern.text, value)),
            Part::Query => request.query.iter().any(|(key, value)| {
                fits(pattern.key.as_deref().unwrap_or("*"), key) && fits(&pattern.text, value)
            }),
        })
    }

    /// Whether every request that meets `inner` is sure to meet this.
    fn follows_from(&self, inner: &Self) -> bool {
        let covers = |outer: &Pattern, inner: &Pattern| match (outer.range(), inner.range()) {
            (Some(outer), Some(inner)) if self.part == Part::Source => outer.contains(&inner),
            _ => {
                (outer.key.is_none() || outer.key == inner.key)
                    && self
                        .part
                        .compare(patterns::covers, &outer.text, &inner.text)
            }
        };
        self.part.is(&inner.part)
            && inner
                .patterns
                .iter()
                .all(|inner| self.patterns.iter().any(|outer| covers(outer, inner)))
    }

    fn is_always_met(&self) -> bool {
        self.part == Part::Path
            && self
                .patterns
                .iter()
                .any(|pattern| ["/*", "*"].contains(&pattern.text.as_str()))
    }

    /// A request can have a header, or a key of its query, more than once.
    fn excludes(&self, other: &Self) -> bool {
        let overlap = |one: &Pattern, other: &Pattern| match (one.range(), other.range()) {
            (Some(one), Some(other)) if self.part == Part::Source => {
                one.contains(&other) || other.contains(&one)
            }
            _ => self.part.compare(patterns::overlap, &one.text, &other.text),
        };
        self.part == other.part
            && !matches!(self.part, Part::Header(_) | Part::Query)
            && !self
                .patterns
                .iter()
                .any(|one| other.patterns.iter().any(|other| overlap(one, other)))
    }
}

impl Conditions {
    pub fn are_met_by(&self, request: &Request) -> bool {
        self.0.iter().all(|condition| condition.is_met_by(request))
    }

    /// Whether every request that meets `inner` is sure to meet these.
    pub fn cover(&self, inner: &Self) -> bool {
        self.0.iter().all(|outer| {
            outer.is_always_met() || inner.0.iter().any(|inner| outer.follows_from(inner))
        })
    }

    /// Whether some request meets both.
    pub fn overlap(&self, other: &Self) -> bool {
        !self
            .0
            .iter()
            .any(|one| other.0.iter().any(|other| one.excludes(other)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conditions(parts: &[(Part, &str)]) -> Conditions {
        let mut all = Conditions::default();
        for (part, text) in parts {
            all.add(part.clone(), [(*text).into()]);
        }
        all
    }

    #[test]
    fn only_the_path_and_the_method_mind_their_case() {
        let rule = conditions(&[
            (Part::Host, "Shop.example.com"),
            (Part::Path, "/a"),
            (Part::Header("X-Ring".into()), "beta*"),
        ]);
        let request = |path: &str| Request {
            host: "shop.EXAMPLE.com".into(),
            path: path.into(),
            headers: vec![("x-ring".into(), "BETA-2".into())],
            ..Request::default()
        };
        assert!(rule.are_met_by(&request("/a")) && !rule.are_met_by(&request("/A")));
    }

    #[test]
    fn a_further_condition_narrows_a_rule_but_does_not_keep_it_apart() {
        let all = conditions(&[(Part::Host, "*.example.com"), (Part::Path, "/*")]);
        let office = conditions(&[
            (Part::Host, "shop.example.com"),
            (Part::Source, "10.0.0.0/8"),
        ]);
        assert!(all.cover(&office) && !office.cover(&all) && office.overlap(&all));
        assert!(!office.overlap(&conditions(&[(Part::Source, "192.0.2.0/24")])));
    }
}
