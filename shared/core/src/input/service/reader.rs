//! Reads a Service's annotations by the table, and accounts for every one of them.

use std::collections::BTreeMap;

use super::annotations::{
    self, ALL, Annotation, BACKEND_PROTOCOL, EXTERNAL, LISTENER_ATTRIBUTES, PREFIX, SSL_CERT, TYPE,
};
use super::{Service, unknown_keys};
use crate::base::digest::Digest;
use crate::base::message::{Findings, Message, quoted};
use crate::input::values::Value;
use crate::model::balancer::Source;

/// An annotation that is absent, empty, wrong or meant for the other class reads as `None`.
pub(super) struct Reader<'a> {
    pub service: &'a Service,
    pub network: bool,
    /// Whether it is read as the AWS Load Balancer Controller would.
    pub external: bool,
    pub findings: Findings,
    /// Errors that cloud-provider-aws lets pass. The value is then left out.
    pub tolerated_errors: Vec<Message>,
    /// Whether to choose the other controller's health checks even where those cannot work.
    pub as_upstream: bool,
    values: BTreeMap<&'static str, Value<'a>>,
}

impl<'a> Reader<'a> {
    pub fn new(service: &'a Service, external: bool) -> Self {
        let annotations = &service.metadata.annotations;
        let network = external || service.keyword(&TYPE).as_deref() == Some("nlb");
        let mut reader = Self {
            service,
            network,
            findings: Findings::default(),
            tolerated_errors: Vec::new(),
            as_upstream: false,
            external,
            values: BTreeMap::new(),
        };
        for (key, text) in annotations
            .iter()
            .filter(|(key, _)| unknown_keys::concerns_us(key))
        {
            let name = key.strip_prefix(PREFIX).filter(|name| !name.contains('/'));
            let also = EXTERNAL.iter().filter(|_| external);
            match ALL.iter().chain(also).find(|known| {
                if known.name.contains('/') {
                    known.name == key
                } else {
                    Some(known.name) == name
                }
            }) {
                // These are accounted for along with the ports that they name.
                _ if reader.network
                    && name.is_some_and(|name| name.starts_with(LISTENER_ATTRIBUTES.stem())) => {}
                Some(known) => reader.read(known, text.trim()),
                None if external && unknown_keys::is_unsupported(key) => {}
                None if external
                    && name.is_some_and(|name| name.starts_with("target-group-attributes.")) => {}
                None if name.is_some_and(|name| name.starts_with(LISTENER_ATTRIBUTES.stem())) => {
                    let field = annotations::field(&format!("{key:.320}"));
                    reader
                        .findings
                        .warn(field, "has no effect on a Classic load balancer; remove it");
                }
                None => reader.unknown(key, text.trim()),
            }
        }
        reader
    }

    /// Whether the pods are the targets, and not the nodes.
    pub fn is_for_pods(&self) -> bool {
        self.external && self.service.has_pod_targets()
    }

    fn read(&mut self, annotation: &Annotation, text: &'a str) {
        let class = if self.network { "network" } else { "Classic" };
        match annotation.form(self.network) {
            _ if text.is_empty() => {}
            None => self.warn(
                annotation,
                format!("has no effect on a {class} load balancer; remove it"),
            ),
            Some(form) => match form.parse(text) {
                Some(value) => self.values.extend([(annotation.name, value)]),
                None if *annotation == BACKEND_PROTOCOL && self.ignores_backend_protocol() => {
                    let problem =
                        format!("{} has no effect; remove it, or use {form}", quoted(text));
                    self.warn(annotation, problem);
                }
                None => self.reject(annotation, text),
            },
        }
    }

    /// Guides tell people to write `udp` here. Only a Classic listener with a certificate needs to know.
    fn ignores_backend_protocol(&self) -> bool {
        let certificate = self.service.annotation(&SSL_CERT);
        self.network || certificate.is_none_or(|arn| arn.trim().is_empty())
    }

    fn unknown(&mut self, key: &str, value: &str) {
        let field = annotations::field(&key.chars().take(320).collect::<String>());
        let asks_for_nothing =
            value.is_empty() || (!key.contains("balancer") && value == "internet-facing");
        if unknown_keys::restricts(key) && !asks_for_nothing {
            self.refuse_if_new(field, unknown_keys::explain(key));
        } else {
            self.findings.warn(field, unknown_keys::explain(key));
        }
    }

    pub fn refuse_if_new(&mut self, field: impl Into<String>, text: impl Into<String>) {
        self.tolerated_errors.push(Message::error(field, text));
    }

    /// Refuses a value, or one item of it, and says what would be accepted.
    pub fn reject(&mut self, annotation: &Annotation, text: &str) {
        let form = annotation.form(self.network);
        let expected = form.map(|form| format!("; use {form}")).unwrap_or_default();
        let problem = format!("{} is not valid{expected}", quoted(text));
        self.refuse(annotation, problem);
    }

    pub fn refuse(&mut self, annotation: &Annotation, text: impl Into<String>) {
        if annotation.is_lax_upstream(self.network) {
            self.refuse_if_new(annotation.field(), text);
        } else {
            self.findings.error(annotation.field(), text);
        }
    }

    /// For an attribute that another annotation overrides. Only the AWS Load Balancer Controller has a rule
    /// for which of the two counts.
    pub fn overridden(&mut self, annotation: &Annotation, key: &str, by: &str) {
        if self.external {
            self.warn(
                annotation,
                format!("{key} has no effect, because {by} says otherwise; keep one of them"),
            );
        } else {
            self.refuse(
                annotation,
                format!("{key} contradicts {by}; keep one of them"),
            );
        }
    }

    pub fn warn(&mut self, annotation: &Annotation, text: impl Into<String>) {
        self.findings.warn(annotation.field(), text);
    }

    pub fn has(&self, annotation: &Annotation) -> bool {
        self.values.contains_key(annotation.name)
    }

    /// Warns of each of these that is set, though it has no effect `unless` something else is so.
    pub fn needless(&mut self, annotations: &[&Annotation], unless: &str) {
        for annotation in annotations {
            if self.has(annotation) {
                self.warn(annotation, format!("has no effect unless {unless}"));
            }
        }
    }

    pub fn flag(&self, annotation: &Annotation) -> Option<bool> {
        let Value::Boolean(flag) = self.values.get(annotation.name)? else {
            return None;
        };
        Some(*flag)
    }

    pub fn number(&self, annotation: &Annotation) -> Option<u32> {
        let Value::Number(number) = self.values.get(annotation.name)? else {
            return None;
        };
        Some(*number)
    }

    pub fn text(&self, annotation: &Annotation) -> Option<&'a str> {
        let Value::Text(text) = self.values.get(annotation.name)? else {
            return None;
        };
        Some(text)
    }

    /// The text, if it is `valid`. If not, the Service is refused.
    pub fn valid_text(
        &mut self,
        annotation: &Annotation,
        valid: impl Fn(&str) -> bool,
    ) -> Option<&'a str> {
        let text = self.text(annotation)?;
        if !valid(text) {
            self.reject(annotation, text);
        }
        valid(text).then_some(text)
    }

    /// The distinct items that `parse` accepts, in order. Any other refuses the Service.
    pub fn list<T: PartialEq>(
        &mut self,
        annotation: &Annotation,
        parse: impl Fn(&'a str) -> Option<T>,
    ) -> Vec<T> {
        let mut distinct = Vec::new();
        for item in self.list_with_repeats(annotation, parse) {
            if !distinct.contains(&item) {
                distinct.push(item);
            }
        }
        distinct
    }

    pub fn list_with_repeats<T>(
        &mut self,
        annotation: &Annotation,
        parse: impl Fn(&'a str) -> Option<T>,
    ) -> Vec<T> {
        let Some(Value::List(items)) = self.values.get(annotation.name).cloned() else {
            return Vec::new();
        };
        let mut parsed = Vec::new();
        for item in items {
            match parse(item) {
                Some(value) => parsed.push(value),
                None => self.reject(annotation, item),
            }
        }
        parsed
    }

    /// Whether an annotation that is `on` or `off` is on.
    pub fn switch(&self, annotation: &Annotation) -> Option<bool> {
        self.text(annotation).map(|word| word == "on")
    }

    pub fn pairs(&self, annotation: &Annotation) -> BTreeMap<String, String> {
        match self.values.get(annotation.name) {
            Some(Value::Pairs(pairs)) => pairs.clone(),
            _ => BTreeMap::new(),
        }
    }

    /// Each annotation that has a value: its field, its name before and after a dot, and the value.
    pub fn dotted_keys(&self) -> Vec<(String, (&'a str, &'a str), &'a str)> {
        let split = |(key, text): (&'a String, &'a String)| {
            let name = key.strip_prefix(PREFIX).unwrap_or(key);
            let field = annotations::field(&format!("{key:.320}"));
            let parts = name.split_once('.').unwrap_or((name, ""));
            (field, parts, text.trim())
        };
        let all = self.service.metadata.annotations.iter().map(split);
        all.filter(|(.., text)| !text.is_empty()).collect()
    }

    /// The first of these annotations that is set, and a digest of the exact text of them all, so
    /// that any edit is noticed.
    pub fn source(&self, annotations: &[&Annotation]) -> Source {
        let texts: Vec<_> = annotations
            .iter()
            .map(|annotation| self.service.annotation(annotation))
            .collect();
        let first = annotations
            .iter()
            .find(|annotation| self.has(annotation))
            .or(annotations.first());
        let field = first.map(|annotation| annotation.field());
        Source {
            field: field.unwrap_or_default(),
            digest: Digest::of(&texts),
        }
    }
}
