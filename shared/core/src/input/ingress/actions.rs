//! The annotation `actions.NAME`.

use serde::Deserialize;

use super::json::{self, Scalar};
use crate::base::message::quoted;
use crate::cloud::http::{MOST_GROUPS_IN_A_RULE, Redirect, Reply};
use crate::input::values;

const CONTENT_TYPES: [&str; 5] = [
    "text/plain",
    "text/css",
    "text/html",
    "application/javascript",
    "application/json",
];

/// What a forward names.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Target {
    /// With its port, as that is written.
    Service(String, String),
    Group(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(rename = "type")]
    kind: String,
    #[serde(rename = "targetgrouparn", alias = "targetgroupname")]
    group: Option<String>,
    #[serde(rename = "forwardconfig")]
    forward: Option<Forward>,
    #[serde(rename = "redirectconfig")]
    redirect: Option<Redirection>,
    #[serde(rename = "fixedresponseconfig")]
    fixed: Option<Fixed>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Forward {
    #[serde(rename = "targetgroups")]
    shares: Vec<Share>,
    #[serde(rename = "targetgroupstickinessconfig")]
    stickiness: Option<Stickiness>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Share {
    #[serde(rename = "targetgrouparn", alias = "targetgroupname")]
    group: Option<String>,
    #[serde(rename = "servicename")]
    service: Option<String>,
    #[serde(rename = "serviceport")]
    port: Option<Scalar>,
    weight: Option<u16>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stickiness {
    #[serde(default)]
    enabled: bool,
    #[serde(rename = "durationseconds")]
    seconds: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redirection {
    #[serde(rename = "statuscode")]
    status: String,
    protocol: Option<String>,
    host: Option<String>,
    port: Option<Scalar>,
    path: Option<String>,
    query: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fixed {
    #[serde(rename = "statuscode")]
    status: Scalar,
    #[serde(rename = "contenttype")]
    content_type: Option<String>,
    #[serde(rename = "messagebody")]
    body: Option<String>,
}

pub(super) fn parse(text: &str) -> Result<Reply<Target>, String> {
    let Written {
        kind,
        group,
        forward,
        redirect,
        fixed,
    } = json::parse(text)?;
    match (kind.as_str(), group, forward, redirect, fixed) {
        ("forward", Some(group), None, None, None) => Ok(Reply::to(Target::Group(group))),
        ("forward", None, Some(forward), None, None) => forward.read(),
        ("redirect", None, None, Some(redirect), None) => redirect.read().map(Reply::Redirect),
        ("fixed-response", None, None, None, Some(fixed)) => fixed.read(),
        _ => Err(format!(
            "the type {} does not fit the rest; give forward a forwardConfig or a targetGroupARN, redirect a redirectConfig, or fixed-response a fixedResponseConfig",
            quoted(&kind)
        )),
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

impl Forward {
    fn read(self) -> Result<Reply<Target>, String> {
        let count = self.shares.len();
        require(
            (1..=MOST_GROUPS_IN_A_RULE).contains(&count),
            &format!("it has {count} targetGroups; list 1 to {MOST_GROUPS_IN_A_RULE}"),
        )?;
        let share = |Share {
                         group,
                         service,
                         port,
                         weight,
                     }| {
            require(
                weight.map_or(count == 1, |weight| weight <= 999),
                "each of several targetGroups needs a weight from 0 to 999; give it one",
            )?;
            match (group, service, port) {
                (Some(group), None, None) => Ok((Target::Group(group), weight)),
                (None, Some(service), Some(port)) => Ok((Target::Service(service, port.text()), weight)),
                _ => Err("give each of the targetGroups a serviceName with a servicePort, or else a targetGroupARN or a targetGroupName".to_owned()),
            }
        };

        let sticky_seconds = self
            .stickiness
            .filter(|sticky| sticky.enabled)
            .map(|sticky| sticky.seconds.unwrap_or_default());
        require(
            sticky_seconds.is_none_or(|seconds| (1..=604_800).contains(&seconds)),
            "stickiness needs durationSeconds; use 1 to 604800",
        )?;
        let groups: Vec<_> = self
            .shares
            .into_iter()
            .map(share)
            .collect::<Result<_, _>>()?;
        let is_single = |(target, _): &(Target, _)| {
            groups.iter().filter(|(other, _)| other == target).count() == 1
        };
        require(
            groups.iter().all(is_single),
            "it lists one of its targetGroups twice; list it once, with the sum of the weights",
        )?;
        Ok(Reply::Forward {
            groups,
            sticky_seconds,
        })
    }
}

impl Redirection {
    fn read(self) -> Result<Redirect, String> {
        let changed =
            |text: Option<String>, placeholder: &str| text.filter(|text| text != placeholder);
        let (protocol, port) = (
            changed(self.protocol, "#{protocol}"),
            changed(self.port.map(|port| port.text()), "#{port}"),
        );
        let redirect = Redirect {
            is_permanent: self.status == "HTTP_301",
            to_https: protocol
                .as_ref()
                .map(|protocol| protocol.eq_ignore_ascii_case("https")),
            host: changed(self.host, "#{host}"),
            port: port.as_deref().and_then(values::port),
            path: changed(self.path, "/#{path}"),
            query: changed(self.query, "#{query}"),
        };

        require(
            ["HTTP_301", "HTTP_302"].contains(&self.status.as_str()),
            &format!(
                "{} is no redirect's statusCode; use HTTP_301 or HTTP_302",
                quoted(&self.status)
            ),
        )?;
        require(
            protocol.is_none_or(|protocol| {
                ["http", "https"].contains(&protocol.to_ascii_lowercase().as_str())
            }),
            "its protocol is neither HTTP nor HTTPS; use one of those",
        )?;
        require(
            port.is_some() == redirect.port.is_some(),
            "its port is no port; use 1 to 65535",
        )?;
        require(
            redirect
                .path
                .as_ref()
                .is_none_or(|path| path.starts_with('/')),
            "its path does not start with /; add that",
        )?;
        let texts = [&redirect.host, &redirect.path, &redirect.query];
        require(
            texts.into_iter().flatten().all(|text| text.len() <= 128),
            "its host, path and query may each have 128 characters; shorten them",
        )?;
        Ok(redirect)
    }
}

impl Fixed {
    fn read(self) -> Result<Reply<Target>, String> {
        let (
            Self {
                content_type, body, ..
            },
            text,
        ) = (&self, self.status.text());
        let status = text
            .parse()
            .ok()
            .filter(|status| matches!(status, 200..300 | 400..600));
        let status = status.ok_or(format!(
            "{} is no fixed response's statusCode; use one of 2xx, 4xx or 5xx",
            quoted(&text)
        ))?;
        require(
            content_type
                .as_deref()
                .is_none_or(|kind| CONTENT_TYPES.contains(&kind)),
            &format!(
                "AWS does not take its contentType; use one of {}",
                CONTENT_TYPES.join(", ")
            ),
        )?;
        require(
            body.as_ref()
                .is_none_or(|body| body.chars().count() <= 1024),
            "its messageBody has over 1,024 characters; shorten it",
        )?;
        Ok(Reply::Fixed {
            status,
            content_type: self.content_type,
            body: self.body,
        })
    }
}
