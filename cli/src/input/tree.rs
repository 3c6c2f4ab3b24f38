//! A document as it was written: every key in its order, each with its line.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

const MERGE: &str = "<<";

#[derive(Debug, Default)]
pub struct Tree {
    /// That of its key, if it has one.
    pub line: usize,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Scalar(Value),
    Sequence(Vec<Tree>),
    Mapping(Vec<(String, Tree)>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Scalar(Value::Null)
    }
}

/// The path of a field, as messages write it.
pub fn child_path(parent: &str, key: &str) -> String {
    match parent {
        "" => key.into(),
        _ if parent.ends_with("annotations") || key.contains('.') => format!("{parent}[{key}]"),
        _ => format!("{parent}.{key}"),
    }
}

impl Tree {
    pub fn entries(&self) -> &[(String, Self)] {
        if let Content::Mapping(entries) = &self.content {
            entries
        } else {
            &[]
        }
    }

    fn items(&self) -> &[Self] {
        if let Content::Sequence(items) = &self.content {
            items
        } else {
            &[]
        }
    }

    /// The document as Kubernetes reads it. A later key replaces an earlier one, and so does a
    /// later `<<`, which the YAML standard would have lose.
    pub fn value(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::Sequence(items) => items.iter().map(Self::value).collect(),
            Content::Mapping(_) => {
                let fields = self
                    .fields()
                    .into_iter()
                    .map(|(key, tree)| (key.into(), tree.value()));
                fields.collect::<Map<_, _>>().into()
            }
        }
    }

    /// Its entries, with those that `<<` brings in their place.
    fn fields(&self) -> Vec<(&str, &Self)> {
        let mut fields = Vec::new();
        for (key, tree) in self.entries() {
            if key == MERGE {
                fields.extend(
                    tree.items()
                        .iter()
                        .rev()
                        .chain([tree])
                        .flat_map(Self::fields),
                );
            } else {
                fields.push((key.as_str(), tree));
            }
        }
        fields
    }

    /// The field at a path, or else the nearest thing around it that is in the document.
    pub fn nearest(&self, path: &str) -> &Self {
        let path = path.trim_start_matches('.');
        let by_key = self.fields().into_iter().rev().find_map(|(key, tree)| {
            let bracketed = || path.strip_prefix('[')?.strip_prefix(key)?.strip_prefix(']');
            let rest = bracketed().or(path.strip_prefix(key))?;
            (!key.is_empty() && (rest.is_empty() || rest.starts_with(['.', '['])))
                .then_some((tree, rest))
        });
        let by_index = || {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            Some((self.items().get(index.parse::<usize>().ok()?)?, rest))
        };
        by_key
            .or_else(by_index)
            .map_or(self, |(tree, rest)| tree.nearest(rest))
    }

    /// The paths of the first keys that one mapping has more than once.
    pub fn repeated(&self) -> Vec<String> {
        let mut found = Vec::new();
        self.find_repeated(&mut Vec::new(), &mut found);
        found
    }

    fn find_repeated<'a>(&'a self, steps: &mut Vec<Step<'a>>, found: &mut Vec<String>) {
        const MOST: usize = 50;
        let mut seen = BTreeSet::new();
        let entries = self
            .entries()
            .iter()
            .map(|(key, tree)| (Step::Key(key), tree));
        for (step, tree) in entries.chain((0..).map(Step::Index).zip(self.items())) {
            steps.push(step);
            if matches!(step, Step::Key(key) if key != MERGE && !seen.insert(key))
                && found.len() < MOST
            {
                found.push(steps.iter().fold(String::new(), |path, step| match step {
                    Step::Key(key) => child_path(&path, key),
                    Step::Index(index) => format!("{path}[{index}]"),
                }));
            }
            tree.find_repeated(steps, found);
            steps.pop();
        }
    }

    /// How many values it has, and how many bytes of text.
    pub fn size(&self) -> (usize, usize) {
        let text = match &self.content {
            Content::Scalar(value) => value.as_str().map_or(0, str::len),
            _ => self.entries().iter().map(|(key, _)| key.len()).sum(),
        };
        let children = self
            .entries()
            .iter()
            .map(|(_, tree)| tree)
            .chain(self.items());
        children
            .map(Self::size)
            .fold((1, text), |(values, bytes), size| {
                (values + size.0, bytes + size.1)
            })
    }
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned {
            value, referenced, ..
        } = Spanned::deserialize(deserializer)?;
        Ok(Self {
            line: referenced.line().try_into().unwrap_or(0),
            content: value,
        })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Anything)
    }
}

struct Anything;

impl<'de> Visitor<'de> for Anything {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::default())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    /// kubectl sends `80.0` as `80`.
    fn visit_f64<E>(self, value: f64) -> Result<Content, E> {
        Ok(Content::Scalar(
            value
                .to_string()
                .parse::<i64>()
                .map_or(value.into(), Value::from),
        ))
    }

    fn visit_str<E>(self, value: &str) -> Result<Content, E> {
        Ok(Content::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Content::Sequence)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, Tree { content, .. })) = map.next_entry::<Tree, Tree>()? {
            let name = match key.content {
                Content::Scalar(Value::String(name)) => name,
                Content::Scalar(other) => other.to_string(),
                _ => return Err(serde::de::Error::custom("a key must be plain text")),
            };
            entries.push((
                name,
                Tree {
                    line: key.line,
                    content,
                },
            ));
        }
        Ok(Content::Mapping(entries))
    }
}
