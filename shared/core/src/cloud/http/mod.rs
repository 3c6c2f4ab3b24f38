//! The rules of an Application Load Balancer's listener. `G` stands for a target group.

mod limits;
mod matching;
mod patterns;

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

pub use self::limits::{MOST_GROUPS, MOST_GROUPS_IN_A_RULE};
pub use self::matching::Request;
use crate::base::Port;
use crate::base::message::listed;

/// A request must meet all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Conditions(pub Vec<Condition>);

/// One of the patterns must fit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Condition {
    pub part: Part,
    pub patterns: Vec<Pattern>,
}

/// Of a request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Part {
    Host,
    Path,
    Method,
    /// The client's address. Its patterns are ranges.
    Source,
    Header(String),
    Query,
}

/// In its text, `*` stands for any characters and `?` for one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pattern {
    /// Only for [`Part::Query`], where none means any key.
    pub key: Option<String>,
    pub text: String,
}

impl<T: Into<String>> From<T> for Pattern {
    fn from(text: T) -> Self {
        Self {
            key: None,
            text: text.into(),
        }
    }
}

impl Conditions {
    /// Empty if there is no condition on it.
    pub fn on(&self, part: &Part) -> &[Pattern] {
        let condition = self.0.iter().find(|condition| condition.part == *part);
        condition.map_or(&[], |condition| &condition.patterns)
    }

    /// A header and the query can have several conditions. For any other part, these widen the one that it has.
    pub fn add(&mut self, part: Part, patterns: impl IntoIterator<Item = Pattern>) {
        let is_single = !matches!(part, Part::Header(_) | Part::Query);
        let earlier = self
            .0
            .extract_if(.., |condition| is_single && condition.part == part)
            .next();
        let mut all = earlier
            .map(|condition| condition.patterns)
            .unwrap_or_default();
        for pattern in patterns {
            if !all.contains(&pattern) {
                all.push(pattern);
            }
        }

        self.0.extend((!all.is_empty()).then_some(Condition {
            part,
            patterns: all,
        }));
        self.0.sort_by(|one, other| one.part.cmp(&other.part));
    }
}

/// What is done with a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Handling<G> {
    pub login: Option<Login>,
    pub reply: Reply<G>,
}

impl<G> From<Reply<G>> for Handling<G> {
    fn from(reply: Reply<G>) -> Self {
        Self { login: None, reply }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Reply<G> {
    Forward {
        /// Each with its weight. A lone one needs none.
        groups: Vec<(G, Option<u16>)>,
        /// How long a client keeps to one of them.
        sticky_seconds: Option<u32>,
    },
    Redirect(Redirect),
    Fixed {
        status: u16,
        content_type: Option<String>,
        body: Option<String>,
    },
}

impl<G> Reply<G> {
    pub fn to(group: G) -> Self {
        Self::Forward {
            groups: vec![(group, None)],
            sticky_seconds: None,
        }
    }

    pub fn plain(status: u16, body: Option<&str>) -> Self {
        Self::Fixed {
            status,
            content_type: Some("text/plain".into()),
            body: body.map(Into::into),
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = &G> {
        let groups = match self {
            Self::Forward { groups, .. } => groups.as_slice(),
            Self::Redirect(_) | Self::Fixed { .. } => &[],
        };
        groups.iter().map(|(group, _)| group)
    }
}

/// A part that is absent stays as the request has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Redirect {
    pub is_permanent: bool,
    pub to_https: Option<bool>,
    pub host: Option<String>,
    pub port: Option<Port>,
    pub path: Option<String>,
    pub query: Option<String>,
}

impl Redirect {
    pub fn to_https(port: Port) -> Self {
        Self {
            is_permanent: true,
            to_https: Some(true),
            port: Some(port),
            ..Self::default()
        }
    }
}

/// Through a Cognito user pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Login {
    pub pool: String,
    pub client: String,
    pub domain: String,
    pub extra_parameters: BTreeMap<String, String>,
    /// `authenticate`, `allow` or `deny`.
    pub if_unauthenticated: String,
    pub scope: String,
    pub cookie: String,
    pub session_seconds: u32,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Path => f.write_str("path"),
            Self::Method => f.write_str("method"),
            Self::Source => f.write_str("source"),
            Self::Header(name) => write!(f, "header {name}"),
            Self::Query => f.write_str("query"),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "{key}={}", self.text),
            None => self.text.fmt(f),
        }
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self
            .0
            .iter()
            .map(|condition| format!("{} {}", condition.part, listed(&condition.patterns)));
        Vec::from_iter(each).join(" and ").fmt(f)
    }
}
