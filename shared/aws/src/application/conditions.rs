//! A rule's conditions, to the SDK's types and back.

use aws_sdk_elasticloadbalancingv2::types as sdk;
use elbow_core::cloud::http::{Condition, Conditions, Part, Pattern};

use crate::text;

pub fn write(conditions: &Conditions) -> Option<Vec<sdk::RuleCondition>> {
    let one = |Condition { part, patterns }: &Condition| {
        let (builder, values) = (
            sdk::RuleCondition::builder(),
            Some(
                patterns
                    .iter()
                    .map(|pattern| pattern.text.clone())
                    .collect(),
            ),
        );
        match part {
            Part::Host => builder.field("host-header").host_header_config(
                sdk::HostHeaderConditionConfig::builder()
                    .set_values(values)
                    .build(),
            ),
            Part::Path => builder.field("path-pattern").path_pattern_config(
                sdk::PathPatternConditionConfig::builder()
                    .set_values(values)
                    .build(),
            ),
            Part::Method => builder
                .field("http-request-method")
                .http_request_method_config(
                    sdk::HttpRequestMethodConditionConfig::builder()
                        .set_values(values)
                        .build(),
                ),
            Part::Source => builder.field("source-ip").source_ip_config(
                sdk::SourceIpConditionConfig::builder()
                    .set_values(values)
                    .build(),
            ),
            Part::Header(name) => builder.field("http-header").http_header_config(
                sdk::HttpHeaderConditionConfig::builder()
                    .http_header_name(name)
                    .set_values(values)
                    .build(),
            ),
            Part::Query => {
                let pair = |pattern: &Pattern| {
                    sdk::QueryStringKeyValuePair::builder()
                        .set_key(pattern.key.clone())
                        .value(&pattern.text)
                        .build()
                };
                builder.field("query-string").query_string_config(
                    sdk::QueryStringConditionConfig::builder()
                        .set_values(Some(patterns.iter().map(pair).collect()))
                        .build(),
                )
            }
        }
        .build()
    };
    Some(conditions.0.iter().map(one).collect())
}

/// Says too whether that is all of them. One that has a regular expression, or an unknown field, is left out.
pub fn read(found: &[sdk::RuleCondition]) -> (Conditions, bool) {
    let known = Vec::from_iter(found.iter().filter_map(read_one));
    let is_whole = known.len() == found.len();
    (Conditions(known), is_whole)
}

fn read_one(found: &sdk::RuleCondition) -> Option<Condition> {
    let plain = |values: Option<&[String]>| {
        Vec::from_iter(values.unwrap_or(found.values()).iter().map(Pattern::from))
    };
    let (part, patterns) = match found.field()? {
        "host-header" => (
            Part::Host,
            plain(found.host_header_config().map(|config| config.values())),
        ),
        "path-pattern" => (
            Part::Path,
            plain(found.path_pattern_config().map(|config| config.values())),
        ),
        "http-request-method" => (
            Part::Method,
            plain(
                found
                    .http_request_method_config()
                    .map(|config| config.values()),
            ),
        ),
        "source-ip" => (
            Part::Source,
            plain(found.source_ip_config().map(|config| config.values())),
        ),
        "http-header" => {
            let config = found.http_header_config()?;
            (
                Part::Header(text(config.http_header_name())),
                plain(Some(config.values())),
            )
        }
        "query-string" => {
            let pattern = |pair: &sdk::QueryStringKeyValuePair| Pattern {
                key: pair.key().filter(|key| !key.is_empty()).map(Into::into),
                text: text(pair.value()),
            };
            (
                Part::Query,
                found
                    .query_string_config()?
                    .values()
                    .iter()
                    .map(pattern)
                    .collect(),
            )
        }
        _ => return None,
    };
    (!patterns.is_empty()).then_some(Condition { part, patterns })
}
