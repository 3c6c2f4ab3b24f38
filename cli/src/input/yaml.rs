//! Reads YAML and JSON as kubectl would, remembering the line of every field.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle, Span};
use serde_json::{Map, Value};

use super::text;

const DEEPEST: usize = 128;
/// Aliases can make a small file stand for a huge one.
const MOST_ALIASED_BYTES: usize = 16 << 20;
/// Each costs another reading of its document.
const MOST_INDENTED_LINES: usize = 200;

/// Where a document's fields are, by the paths that messages use.
#[derive(Debug, Default)]
pub struct Layout {
    pub lines: BTreeMap<String, usize>,
    pub repeated: Vec<String>,
}

type Document = (Value, Layout);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub line: usize,
    pub text: String,
}

/// Each document in a file, or why it cannot be read.
pub fn read(bytes: &[u8]) -> Vec<Result<Document, Error>> {
    let Some(text) = text::decode(bytes) else {
        return vec![Err(Error { line: 1, text: "this is not text; save it as UTF-8".into() })];
    };
    let (mut all, mut aliased) = (Vec::new(), 0);
    for (offset, piece) in text::documents(&text) {
        let loaded = match serde_json::from_str::<serde::de::IgnoredAny>(piece) {
            Ok(_) => load(&text::without_surrogates(piece), offset, &mut aliased),
            Err(_) => load_leniently(piece, offset, &mut aliased),
        };
        match loaded {
            Ok(documents) => all.extend(documents.into_iter().map(Ok)),
            Err(error) => all.push(Err(with_advice(error, piece))),
        }
    }
    all
}

fn with_advice(Error { line, text }: Error, document: &str) -> Error {
    let has_line = |start| document.lines().any(|line| line.trim_start().starts_with(start));
    let causes = [
        (text.contains("anchor"), "; put a value that starts with * or & in quotes"),
        (text.contains("tab"), "; indent with spaces"),
        (has_line("```"), "; remove the Markdown fences"),
        (has_line("//"), "; a comment starts with #"),
        (document.contains('\u{a0}'), "; retype the non-breaking spaces in this document"),
        (document.contains("{{"), "; if this is a Helm template, render it first"),
    ];
    let advice =
        causes.into_iter().find_map(|(applies, advice)| applies.then_some(advice)).unwrap_or_default();
    Error { line, text: text + advice }
}

/// YAML wants the later lines of `[...]` and of quoted text indented, and kubectl does not mind.
/// Indenting them changes no value.
fn load_leniently(text: &str, offset: usize, aliased: &mut usize) -> Result<Vec<Document>, Error> {
    let first = match load(text, offset, aliased) {
        Ok(documents) => return Ok(documents),
        Err(error) => error,
    };
    let margin = " ".repeat(DEEPEST);
    let mut lines: Vec<_> = text.split_inclusive('\n').map(str::to_owned).collect();
    let mut error = first.clone();
    for _ in 0..MOST_INDENTED_LINES {
        // For quoted text, the parser names the line on which it starts.
        let sound = (error.line - offset).saturating_sub((!error.text.ends_with("quoted scalar")).into());
        match lines.iter_mut().skip(sound).find(|line| !line.starts_with(&margin)) {
            Some(line) if error.text.contains("invalid indentation") => line.insert_str(0, &margin),
            _ => break,
        }
        match load(&lines.concat(), offset, aliased) {
            Ok(documents) => return Ok(documents),
            Err(next) => error = next,
        }
    }
    Err(first)
}

fn load(text: &str, offset: usize, aliased: &mut usize) -> Result<Vec<Document>, Error> {
    let (parser, mut documents) = (Parser::new_from_str(text), Vec::new());
    let mut loader = Loader { parser, offset, anchors: BTreeMap::new(), layout: Layout::default(), aliased };
    loop {
        match loader.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
            (event, line) => {
                documents.push((loader.node(event, line, "", 0)?, std::mem::take(&mut loader.layout)))
            }
        }
    }
}

struct Loader<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    offset: usize,
    anchors: BTreeMap<usize, Value>,
    layout: Layout,
    aliased: &'a mut usize,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Error> {
        match self.parser.next() {
            Some(Ok((event, Span { start, .. }))) => Ok((event, self.offset + start.line())),
            Some(Err(error)) => Err(Error {
                line: self.offset + error.marker().line(),
                text: format!("not valid YAML or JSON: {}", error.info()),
            }),
            None => Ok((Event::StreamEnd, self.offset)),
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, path: &str, depth: usize) -> Result<Value, Error> {
        let fail = |text: &str| Err(Error { line, text: text.into() });
        self.layout.lines.entry(path.into()).or_insert(line);
        let (anchor, value) = match event {
            _ if depth > DEEPEST => return fail("this is nested too deeply"),
            Event::Scalar(text, ScalarStyle::Plain, anchor, None) => (anchor, plain(&text)),
            Event::Scalar(text, _, anchor, _) => (anchor, text.into()),
            Event::SequenceStart(anchor, ..) => (anchor, self.sequence(path, depth)?),
            Event::MappingStart(anchor, ..) => (anchor, self.mapping(path, depth)?),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).cloned().unwrap_or_default();
                *self.aliased += value.to_string().len();
                return if *self.aliased > MOST_ALIASED_BYTES {
                    fail("its aliases expand to too much")
                } else {
                    Ok(value)
                };
            }
            _ => return fail("the file ends too early"),
        };
        self.anchors.extend((anchor > 0).then(|| (anchor, value.clone())));
        Ok(value)
    }

    fn sequence(&mut self, path: &str, depth: usize) -> Result<Value, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(items.into()),
                (event, line) => {
                    items.push(self.node(event, line, &format!("{path}[{}]", items.len()), depth + 1)?)
                }
            }
        }
    }

    fn mapping(&mut self, path: &str, depth: usize) -> Result<Value, Error> {
        let (mut map, mut merged) = (Map::new(), Vec::new());
        loop {
            let (key, line) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, ..), line) => (key.into_owned(), line),
                (_, line) => {
                    return Err(Error { line, text: "a key must be plain text".into() });
                }
            };
            let child = match path {
                "" => key.clone(),
                _ if path.ends_with("annotations") => format!("{path}[{key}]"),
                _ => format!("{path}.{key}"),
            };
            self.layout.lines.insert(child.clone(), line);
            self.layout.repeated.extend(map.contains_key(&key).then(|| child.clone()));
            let (event, line) = self.next()?;
            match (key.as_str(), self.node(event, line, &child, depth + 1)?) {
                ("<<", Value::Array(sources)) => merged.extend(sources),
                ("<<", source) => merged.push(source),
                (_, value) => map.extend([(key, value)]),
            }
        }
        for (key, value) in merged.iter().filter_map(Value::as_object).flatten() {
            map.entry(key).or_insert_with(|| value.clone());
        }
        Ok(map.into())
    }
}

/// kubectl reads YAML 1.1, in which `yes` and `off` are booleans.
fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => false.into(),
        _ => match (text.parse::<i64>(), text.parse::<f64>()) {
            (Ok(whole), _) => whole.into(),
            (_, Ok(number)) if number.is_finite() && number.fract() == 0.0 && number.abs() < 1e15 => {
                (number as i64).into()
            }
            (_, Ok(number)) if number.is_finite() => number.into(),
            _ => text.into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn fields_know_their_lines_in_a_file_from_windows() {
        let text = "\u{feff}# note\r\nbase: &b {x: 1}\r\nmetadata:\r\n  annotations:\r\n    a.b/c: yes\r\n    <<: *b\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let (value, layout) = read(&utf16).remove(0).unwrap();
        assert_eq!(value["metadata"], json!({"annotations": {"a.b/c": true, "x": 1}}));
        assert_eq!(layout.lines["metadata.annotations[a.b/c]"], 5);
    }

    #[test]
    fn json_values_may_follow_one_another() {
        let documents = read(b"{\n\t\"a\": 1\n}\n{\n\"a\": 2}");
        assert_eq!(
            documents.iter().flatten().map(|(_, layout)| layout.lines["a"]).collect::<Vec<_>>(),
            [2, 5]
        );
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let levels = (1..12).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
        let text = format!("k0: &a0 {}\n{}", "x".repeat(4000), levels.collect::<String>());
        assert_eq!(read(text.as_bytes()).remove(0).unwrap_err().text, "its aliases expand to too much");
    }
}
