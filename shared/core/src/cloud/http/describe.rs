//! Rules, in words.

use std::fmt;

use super::{Conditions, Handling, Part, Pattern, Redirect, Reply};
use crate::base::message::listed;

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

impl fmt::Display for Redirect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.to_https.map_or(
            "#{protocol}",
            |is_https| if is_https { "https" } else { "http" },
        );
        let port = self.port.map_or("#{port}".into(), |port| port.to_string());
        let (host, path) = (
            self.host.as_deref().unwrap_or("#{host}"),
            self.path.as_deref().unwrap_or("/#{path}"),
        );
        write!(f, "{scheme}://{host}:{port}{path}")?;
        self.query
            .iter()
            .try_for_each(|query| write!(f, "?{query}"))
    }
}

impl<G> Handling<G> {
    pub fn describe(&self, name: impl Fn(&G) -> String) -> String {
        let share = |(group, weight): &(G, Option<u16>)| match weight {
            Some(weight) => format!("{} (weight {weight})", name(group)),
            None => name(group),
        };
        let reply = match &self.reply {
            Reply::Forward { groups, .. } => listed(groups.iter().map(share)),
            Reply::Redirect(to) => format!("a redirect to {to}"),
            Reply::Fixed { status, .. } => format!("status {status}"),
        };
        if self.login.is_some() {
            format!("a login, and then {reply}")
        } else {
            reply
        }
    }
}
