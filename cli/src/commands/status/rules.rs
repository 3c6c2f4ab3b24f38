//! The rules of a load balancer that Ingresses share, and which of them a request meets.

use std::process::ExitCode;

use anstyle::Style;
use anyhow::{Context, ensure};
use elbow_core::cloud::http::Request;
use elbow_core::plan::application::{Line, Overview};
use elbow_engine::Status;
use serde::Serialize;
use serde_json::json;
use url::Url;

use crate::screen::{BOLD, PLAIN, Screen, paint, table};

fn cells(line: &Line) -> [(Style, String); 4] {
    let conditions = line.conditions.as_deref().unwrap_or("anything else");
    [
        &line.port.to_string(),
        conditions,
        &line.action,
        line.ingress.as_deref().unwrap_or("-"),
    ]
    .map(|text| (PLAIN, text.into()))
}

pub(super) fn lines(group: &Overview) -> Vec<String> {
    let title = paint(
        BOLD,
        format_args!(
            "The rules of {}, in the order in which they are tried:",
            group.name
        ),
    );
    let rules = table(
        ["PORT", "IF", "THEN", "INGRESS"],
        &Vec::from_iter(group.rules.iter().map(cells)),
    );
    [String::new(), title]
        .into_iter()
        .chain(rules.iter().map(|line| format!("  {line}")))
        .collect()
}

/// Where one load balancer sends a request.
#[derive(Serialize)]
struct Arrival<'a> {
    group: &'a str,
    hostname: Option<&'a str>,
    #[serde(flatten)]
    rule: Line,
}

/// elbow does not know where DNS leads, so it asks each load balancer that has a rule for the request.
pub(super) fn trace(status: &Status, url: &str, screen: &Screen) -> anyhow::Result<ExitCode> {
    let fix = || format!("{url} is not a URL; write one such as https://shop.example.com/cart");
    let url = Url::parse(url).with_context(fix)?;
    let (host, port) = url
        .host_str()
        .zip(url.port_or_known_default())
        .with_context(fix)?;
    let request = Request {
        method: "GET".into(),
        host: host.into(),
        path: url.path().into(),
        query: url.query_pairs().into_owned().collect(),
        ..Request::default()
    };

    let mut arrivals = Vec::new();
    for group in &status.groups {
        let members = status
            .balancers
            .iter()
            .filter(|row| group.members.contains(&row.name));
        let hostname = members
            .filter_map(|row| row.result.as_ref()?.hostname.as_deref())
            .next();
        arrivals.extend(group.route(port, &request).map(|rule| Arrival {
            group: &group.name,
            hostname,
            rule,
        }));
    }
    ensure!(
        !arrivals.is_empty(),
        "no Ingress that elbow serves listens on port {port}; see `elbow status`"
    );
    let likelihood = |arrival: &Arrival<'_>| {
        (
            arrival.hostname == Some(host),
            arrival.rule.conditions.is_some(),
        )
    };
    let best = arrivals.iter().map(likelihood).max();
    arrivals.retain(|arrival| Some(likelihood(arrival)) == best);

    screen.show(&json!({"arrivals": arrivals}), || {
        let row = |arrival: &Arrival<'_>| {
            let [_, conditions, action, ingress] = cells(&arrival.rule);
            [
                (PLAIN, arrival.hostname.unwrap_or(arrival.group).into()),
                conditions,
                action,
                ingress,
            ]
        };
        table(
            ["LOAD BALANCER", "IF", "THEN", "INGRESS"],
            &Vec::from_iter(arrivals.iter().map(row)),
        )
    });
    Ok(ExitCode::SUCCESS)
}
