//! The rules of an Application Load Balancer's listener. `G` stands for a target group.

mod canonical;
mod describe;
mod limits;
mod matching;
mod patterns;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::limits::{MOST_GROUPS, MOST_GROUPS_IN_A_RULE};
pub use self::matching::Request;
use crate::base::Port;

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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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
    pub login: Option<Box<Login>>,
    pub reply: Reply<G>,
}

impl<G> Handling<G> {
    /// The same with other names for its target groups. Nothing, if one of them has none.
    pub fn resolved<H>(&self, resolve: impl Fn(&G) -> Option<H>) -> Option<Handling<H>> {
        let reply = match &self.reply {
            Reply::Forward {
                groups,
                sticky_seconds,
            } => Reply::Forward {
                groups: groups
                    .iter()
                    .map(|(group, weight)| Some((resolve(group)?, *weight)))
                    .collect::<Option<_>>()?,
                sticky_seconds: *sticky_seconds,
            },
            Reply::Redirect(redirect) => Reply::Redirect(redirect.clone()),
            Reply::Fixed {
                status,
                content_type,
                body,
            } => Reply::Fixed {
                status: *status,
                content_type: content_type.clone(),
                body: body.clone(),
            },
        };
        Some(Handling {
            login: self.login.clone(),
            reply,
        })
    }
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

    pub fn groups_mut(&mut self) -> impl Iterator<Item = &mut G> {
        let groups = match self {
            Self::Forward { groups, .. } => groups.as_mut_slice(),
            Self::Redirect(_) | Self::Fixed { .. } => &mut [],
        };
        groups.iter_mut().map(|(group, _)| group)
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

/// What the targets speak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Version {
    #[default]
    Http1,
    Http2,
    Grpc,
}

impl Version {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http1 => "HTTP1",
            Self::Http2 => "HTTP2",
            Self::Grpc => "GRPC",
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
