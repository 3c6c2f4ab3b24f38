//! The annotation `conditions.NAME`.

use serde::Deserialize;

use super::json;
use crate::base::message::quoted;
use crate::cloud::http::{Conditions, Part, Pattern};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    field: String,
    #[serde(rename = "hostheaderconfig")]
    host: Option<Values>,
    #[serde(rename = "pathpatternconfig")]
    path: Option<Values>,
    #[serde(rename = "httpheaderconfig")]
    header: Option<Values>,
    #[serde(rename = "httprequestmethodconfig")]
    method: Option<Values>,
    #[serde(rename = "querystringconfig")]
    query: Option<Values>,
    #[serde(rename = "sourceipconfig")]
    source: Option<Values>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Values {
    values: Vec<Item>,
    #[serde(rename = "regexvalues")]
    regexes: Vec<String>,
    #[serde(rename = "httpheadername")]
    header: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "this is neither text nor a key with a value")]
enum Item {
    Text(String),
    Pair { key: Option<String>, value: String },
}

/// Hosts and paths widen those that a rule has. Any other condition narrows it.
pub(super) fn add(text: &str, conditions: &mut Conditions) -> Result<(), String> {
    for written in json::parse::<Vec<Written>>(text)? {
        let field = written.field.as_str();
        let (part, values, key) = match field {
            "host-header" => (Part::Host, written.host, "hostHeaderConfig"),
            "path-pattern" => (Part::Path, written.path, "pathPatternConfig"),
            "http-request-method" => (Part::Method, written.method, "httpRequestMethodConfig"),
            "query-string" => (Part::Query, written.query, "queryStringConfig"),
            "source-ip" => (Part::Source, written.source, "sourceIPConfig"),
            "http-header" => {
                let name = written.header.as_ref().map(|values| values.header.clone());
                (
                    Part::Header(name.unwrap_or_default()),
                    written.header,
                    "httpHeaderConfig",
                )
            }
            _ => {
                return Err(format!(
                    "{} is no field; use host-header, path-pattern, http-header, http-request-method, query-string or source-ip",
                    quoted(field)
                ));
            }
        };

        let Values {
            values, regexes, ..
        } = values.unwrap_or_default();
        if !regexes.is_empty() {
            return Err("elbow cannot tell whose requests a regular expression takes; use values with * and ? in place of regexValues".into());
        }
        if values.is_empty() {
            return Err(format!("{field} has no values; list them in {key}"));
        }
        if matches!(part, Part::Method | Part::Source) && !conditions.on(&part).is_empty() {
            return Err(format!(
                "{field} is there twice, and AWS allows one; list all its values in one"
            ));
        }

        let pattern = |item| match item {
            Item::Text(text) => Ok(text.into()),
            Item::Pair { key, value } if part == Part::Query => Ok(Pattern {
                key: key.filter(|key| !key.is_empty()),
                text: value,
            }),
            Item::Pair { .. } => Err(format!(
                "the values of {field} have no keys; write each as text"
            )),
        };
        let patterns = values
            .into_iter()
            .map(pattern)
            .collect::<Result<Vec<_>, _>>()?;
        conditions.add(part, patterns);
    }
    Ok(())
}
