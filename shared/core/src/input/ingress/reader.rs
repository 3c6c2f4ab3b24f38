//! Reads an Ingress's annotations by the table, with what its class or a backend's Service puts in their place.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::annotations::{ALL, Annotation, MUTUAL_TLS, OF_PARAMS, PREFIX, RESTRICTING, Treatment};
use super::{Ingress, json};
use crate::base::message::{Findings, quoted};
use crate::input::service::Service;
use crate::input::values::{self, Value};

/// One annotation's text, and where it comes from.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub field: String,
    pub text: String,
    is_of_class: bool,
}

/// An annotation that is absent, empty or wrong reads as `None`.
#[derive(Clone, Debug, Default)]
pub(super) struct Reader(BTreeMap<String, Entry>);

fn field(name: &str) -> String {
    format!("metadata.annotations[{PREFIX}{name:.300}]")
}

/// A field of an IngressClassParams, as an annotation would have it.
fn as_text(value: &Json) -> String {
    let joined = |values: Vec<&Json>| Vec::from_iter(values.into_iter().map(as_text)).join(",");
    match value {
        Json::String(text) => text.clone(),
        Json::Array(items) => joined(items.iter().collect()),
        Json::Object(entries) => joined(entries.values().collect()),
        Json::Null => String::new(),
        plain => plain.to_string(),
    }
}

impl Reader {
    pub fn new(ingress: &Ingress, findings: &mut Findings) -> Self {
        let mut reader = Self::default();
        for (name, text) in own(&ingress.metadata.annotations) {
            reader.admit(
                name,
                Entry {
                    field: field(name),
                    text: text.into(),
                    is_of_class: false,
                },
                findings,
            );
        }
        for (key, value) in &ingress.params.others {
            let field = format!("IngressClassParams spec.{key:.100}");
            match OF_PARAMS.iter().find(|(known, _)| known == key) {
                Some((_, annotation)) => reader.admit(
                    annotation.name,
                    Entry {
                        field,
                        text: as_text(value),
                        is_of_class: true,
                    },
                    findings,
                ),
                None => findings.error(
                    field,
                    "elbow does not know this field; remove it, or use another class",
                ),
            }
        }
        reader
    }

    /// For one backend.
    pub fn with(&self, service: &Service, findings: &mut Findings) -> Self {
        let mut reader = self.clone();
        for (name, text) in own(&service.metadata.annotations) {
            let is_for_backends = ALL
                .iter()
                .find(|known| known.is_called(name))
                .is_none_or(|known| known.is_for_backends);
            let field = format!("Service {} {}", service.metadata.name, field(name));
            if !is_for_backends {
                findings.warn(field, "has no effect on a Service; move it to the Ingress");
            } else if !self.0.get(name).is_some_and(|entry| entry.is_of_class) {
                reader.admit(
                    name,
                    Entry {
                        field,
                        text: text.into(),
                        is_of_class: false,
                    },
                    findings,
                );
            }
        }
        reader
    }

    fn admit(&mut self, name: &str, mut entry: Entry, findings: &mut Findings) {
        entry.text = entry.text.trim().into();
        let (Entry { field, text, .. }, known) =
            (&entry, ALL.iter().find(|known| known.is_called(name)));
        match known.map(|known| (known, &known.treatment)) {
            _ if text.is_empty() => {}
            None => unknown(name, field, findings),
            Some((known, Treatment::Refused(_))) if asks_for_nothing(known, text) => {}
            Some((_, Treatment::Refused(reason))) => findings.error(field, *reason),
            Some((_, Treatment::Ignored(reason))) => {
                findings.warn(field, format!("has no effect: {reason}; remove it"))
            }
            Some((_, Treatment::Applied(form))) if form.parse(text).is_none() => {
                findings.error(field, format!("{} is not valid; use {form}", quoted(text)))
            }
            Some((_, Treatment::Applied(_))) => _ = self.0.insert(name.into(), entry),
        }
    }

    /// Where it is set, or would be.
    pub fn field(&self, annotation: &Annotation) -> String {
        self.0
            .get(annotation.name)
            .map_or_else(|| field(annotation.name), |entry| entry.field.clone())
    }

    /// Those that go on with a name of the user's, by that name.
    pub fn family(&self, annotation: &Annotation) -> BTreeMap<&str, &Entry> {
        self.0
            .iter()
            .filter_map(|(name, entry)| Some((name.strip_prefix(annotation.name)?, entry)))
            .collect()
    }

    fn value(&self, annotation: &Annotation) -> Option<Value<'_>> {
        let Treatment::Applied(form) = annotation.treatment else {
            return None;
        };
        form.parse(&self.0.get(annotation.name)?.text)
    }

    pub fn text(&self, annotation: &Annotation) -> Option<&str> {
        let Value::Text(text) = self.value(annotation)? else {
            return None;
        };
        Some(text)
    }

    pub fn flag(&self, annotation: &Annotation) -> Option<bool> {
        let Value::Boolean(flag) = self.value(annotation)? else {
            return None;
        };
        Some(flag)
    }

    pub fn number(&self, annotation: &Annotation) -> Option<u32> {
        let Value::Number(number) = self.value(annotation)? else {
            return None;
        };
        Some(number)
    }

    pub fn pairs(&self, annotation: &Annotation) -> BTreeMap<String, String> {
        self.0
            .get(annotation.name)
            .map(|entry| values::pairs(&entry.text))
            .unwrap_or_default()
    }

    /// What `parse` makes of the text. If that is nothing, the Ingress is refused.
    pub fn parsed<T>(
        &self,
        annotation: &Annotation,
        findings: &mut Findings,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(annotation)?;
        parse(text).or_else(|| self.reject(annotation, text, findings))
    }

    /// The same for each item of a list.
    pub fn list<T>(
        &self,
        annotation: &Annotation,
        findings: &mut Findings,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Option<Vec<T>> {
        let Value::List(items) = self.value(annotation)? else {
            return None;
        };
        Some(
            items
                .into_iter()
                .filter_map(|item| parse(item).or_else(|| self.reject(annotation, item, findings)))
                .collect(),
        )
    }

    fn reject<T>(&self, annotation: &Annotation, text: &str, findings: &mut Findings) -> Option<T> {
        if let Treatment::Applied(form) = annotation.treatment {
            findings.error(
                self.field(annotation),
                format!("{} is not valid; use {form}", quoted(text)),
            );
        }
        None
    }
}

fn own(annotations: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, &str)> {
    annotations
        .iter()
        .filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?, text.as_str())))
}

fn asks_for_nothing(annotation: &Annotation, text: &str) -> bool {
    let is_off = |port: &Json| port.get("mode").is_some_and(|mode| mode == "off");
    values::boolean(text) == Some(false)
        || (*annotation == MUTUAL_TLS
            && json::parse::<Vec<Json>>(text).is_ok_and(|ports| ports.iter().all(is_off)))
}

fn unknown(name: &str, field: &str, findings: &mut Findings) {
    let distance = |known: &Annotation| {
        let typed = name
            .split_inclusive('.')
            .next()
            .filter(|_| known.name.ends_with('.'))
            .unwrap_or(name);
        strsim::damerau_levenshtein(known.name, &format!("{typed:.64}").to_ascii_lowercase())
    };
    match ALL
        .iter()
        .min_by_key(|known| distance(known))
        .filter(|known| distance(known) <= 2)
    {
        Some(meant) if RESTRICTING.contains(&meant) => findings.error(
            field,
            format!(
                "there is no such annotation; write {}, or remove it",
                meant.name
            ),
        ),
        Some(meant) => findings.warn(
            field,
            format!(
                "there is no such annotation; write {}, or remove it",
                meant.name
            ),
        ),
        None => findings.warn(field, "there is no such annotation; remove it"),
    }
}
