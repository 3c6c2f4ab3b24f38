//! Follows a request through an Application Load Balancer's rules, without elbow's own matcher.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use elbow_core::base::Port;
use elbow_core::cloud::application::Observed;
use elbow_core::cloud::http::{Condition, Part, Reply};
use elbow_core::cloud::network::TargetGroup;
use elbow_core::cloud::rules::Traffic;
use elbow_core::cloud::target::Target;

use super::Account;

const STACK: &str = "ingress.k8s.aws/stack";

/// It has no headers and no query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub client: IpAddr,
    pub port: Port,
    pub host: String,
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    /// Nothing listens, or the client is not let in.
    Unreachable,
    Status(u16),
    Redirect,
    Forward {
        group: &'a TargetGroup,
        has_login: bool,
        has_web_acl: bool,
    },
}

impl<'a> Answer<'a> {
    pub fn group(self) -> Option<&'a TargetGroup> {
        let Self::Forward { group, .. } = self else {
            return None;
        };
        Some(group)
    }

    pub fn reaches(self, service: &str) -> bool {
        self.group().is_some_and(|group| leads_to(group, service))
    }
}

impl std::fmt::Display for Answer<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Forward {
                group,
                has_login,
                has_web_acl,
            } => write!(
                f,
                "{} (login {has_login}, web ACL {has_web_acl})",
                group.name
            ),
            other => write!(f, "{other:?}"),
        }
    }
}

/// Whether an Ingress's target group is for port 80 of this Service, going by its tag.
pub(crate) fn leads_to(group: &TargetGroup, service: &str) -> bool {
    let part = group.tags.get("ingress.k8s.aws/resource");
    part.is_some_and(|part| part.ends_with(&format!("-{service}:80")))
}

fn fits(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|taken| fits(rest, &text[taken..])),
        ([first, rest @ ..], [own, more @ ..]) => {
            (first == own || *first == b'?') && fits(rest, more)
        }
        (_, []) => false,
    }
}

fn meets(request: &Request, condition: &Condition) -> bool {
    condition
        .patterns
        .iter()
        .any(|pattern| match condition.part {
            Part::Host => fits(
                pattern.text.to_lowercase().as_bytes(),
                request.host.as_bytes(),
            ),
            Part::Path => fits(pattern.text.as_bytes(), request.path.as_bytes()),
            Part::Method => pattern.text == "GET",
            Part::Source => pattern
                .text
                .parse::<ipnet::IpNet>()
                .unwrap()
                .contains(&request.client),
            Part::Header(_) | Part::Query => false,
        })
}

impl Account {
    /// The load balancer of a group, or of `namespace/name`.
    pub fn application_of(&self, stack: &str) -> Option<&Observed> {
        self.application
            .values()
            .map(Rc::as_ref)
            .find(|found| found.tags.get(STACK).is_some_and(|own| own == stack))
    }

    pub fn answer<'a>(&'a self, balancer: &Observed, request: &Request) -> Answer<'a> {
        let is_let_in = self.admits(
            &balancer.groups,
            &Traffic::Tcp(request.port),
            request.client,
            &[],
        );
        let Some(listener) = balancer.listener(request.port).filter(|_| is_let_in) else {
            return Answer::Unreachable;
        };
        let rule = listener.rules.iter().find(|rule| {
            rule.conditions
                .0
                .iter()
                .all(|condition| meets(request, condition))
        });
        let handling = rule
            .map_or(&listener.default, |rule| &rule.handling)
            .as_ref()
            .unwrap();
        match &handling.reply {
            Reply::Fixed { status, .. } => Answer::Status(*status),
            Reply::Redirect(_) => Answer::Redirect,
            Reply::Forward { groups, .. } => Answer::Forward {
                group: &self.target_groups[&groups[0].0],
                has_login: handling.login.is_some(),
                has_web_acl: balancer.web_acl.is_some(),
            },
        }
    }

    /// The Ingresses' target groups that some rule leads to.
    pub(crate) fn routed_groups(&self) -> impl Iterator<Item = &TargetGroup> {
        self.target_groups
            .values()
            .map(Rc::as_ref)
            .filter(|group| group.tags.contains_key(STACK) && !group.balancers.is_empty())
    }

    /// Without those that are draining.
    pub fn targets_of(&self, group: &TargetGroup) -> BTreeSet<Target> {
        let pods = self
            .pod_targets(&group.arn)
            .into_iter()
            .map(|pod| Target::Ip {
                address: pod.ip(),
                port: pod.port(),
                zone: None,
            });
        group
            .members
            .iter()
            .cloned()
            .map(Target::Instance)
            .chain(pods)
            .collect()
    }
}
