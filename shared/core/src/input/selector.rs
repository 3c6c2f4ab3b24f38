//! A Kubernetes label selector.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::message::{Findings, quoted};
use crate::base::{is_default, nullable};
use crate::model::targets::Requirement;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub match_labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expression {
    pub key: String,
    pub operator: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub values: Vec<String>,
}

impl LabelSelector {
    pub(crate) fn requirements(&self, field: &str, findings: &mut Findings) -> Vec<Requirement> {
        let label = |(key, value): (&String, &String)| Requirement {
            key: key.clone(),
            values: [value.clone()].into(),
            is_negated: false,
        };
        let mut all = Vec::from_iter(self.match_labels.iter().map(label));
        for (
            index,
            Expression {
                key,
                operator,
                values,
            },
        ) in self.match_expressions.iter().enumerate()
        {
            let is_negated = match (operator.as_str(), values.is_empty()) {
                ("In", false) | ("Exists", true) => false,
                ("NotIn", false) | ("DoesNotExist", true) => true,
                _ => {
                    let text = format!(
                        "{} with {} values is no requirement; use In or NotIn with some, or Exists or DoesNotExist with none",
                        quoted(operator),
                        values.len()
                    );
                    findings.error(format!("{field}.matchExpressions[{index}]"), text);
                    continue;
                }
            };
            all.push(Requirement {
                key: key.clone(),
                values: BTreeSet::from_iter(values.clone()),
                is_negated,
            });
        }
        all
    }
}
