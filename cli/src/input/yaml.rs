//! Reads YAML and JSON as kubectl would, remembering the line of every field.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScalarStyle, Span};
use serde_json::{Map, Value};

const DEEPEST: usize = 128;
/// Aliases can make a small file stand for a huge one.
const MOST_ALIASED_BYTES: usize = 16 << 20;

/// Line numbers, by the paths that messages use.
pub type Lines = BTreeMap<String, usize>;

#[derive(Debug, PartialEq, Eq)]
pub struct Error {
    pub line: usize,
    pub text: String,
}

/// Undoes what editors and shells do to a file: UTF-16, a byte-order mark, and other line ends.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // A stray byte from another encoding is usually in a comment. In a value it is refused later.
        _ => Some(String::from_utf8_lossy(bytes).into_owned()),
    };
    let text = text
        .filter(|text| !text.contains('\0'))
        .ok_or(Error { line: 1, text: "this is not text; save it as UTF-8".into() })?;
    // Files that were joined with `cat` have a mark at the start of each.
    Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

/// The documents before any error are returned too.
pub fn parse(text: &str) -> (Vec<(Value, Lines)>, Option<Error>) {
    let mut documents = Vec::new();
    let error = pieces(text).into_iter().try_for_each(|(offset, piece)| {
        let mut loader = Loader {
            parser: Parser::new_from_str(piece),
            offset,
            anchors: BTreeMap::new(),
            lines: Lines::new(),
            aliased: 0,
        };
        loop {
            match loader.next()? {
                (Event::StreamEnd, _) => return Ok(()),
                (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
                (event, line) => {
                    documents.push((loader.node(event, line, "", 0)?, std::mem::take(&mut loader.lines)))
                }
            }
        }
    });
    (documents, error.err())
}

/// `kubectl get -w` and jq print JSON values one after the other, which YAML does not allow.
fn pieces(text: &str) -> Vec<(usize, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    let (mut pieces, mut start, mut lines) = (Vec::new(), 0, 0);
    while let Some(value) = values.next() {
        let Some(piece) = text.get(start..values.byte_offset()).filter(|_| value.is_ok()) else {
            return vec![(0, text)];
        };
        pieces.push((lines, piece));
        (start, lines) = (values.byte_offset(), lines + piece.matches('\n').count());
    }
    pieces
}

struct Loader<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    offset: usize,
    anchors: BTreeMap<usize, Value>,
    lines: Lines,
    aliased: usize,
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
        self.lines.entry(path.into()).or_insert(line);
        let (anchor, value) = match event {
            _ if depth > DEEPEST => return fail("this is nested too deeply"),
            Event::Scalar(text, ScalarStyle::Plain, anchor, None) => (anchor, plain(&text)),
            Event::Scalar(text, _, anchor, _) => (anchor, text.into()),
            Event::SequenceStart(anchor, ..) => (anchor, self.sequence(path, depth)?),
            Event::MappingStart(anchor, ..) => (anchor, self.mapping(path, depth)?),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).cloned().unwrap_or_default();
                self.aliased += value.to_string().len();
                return if self.aliased > MOST_ALIASED_BYTES {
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
                    return Err(Error {
                        line,
                        text: "a key must be plain text; if this is a Helm template, render it first".into(),
                    });
                }
            };
            let child = match path {
                "" => key.clone(),
                _ if path.ends_with("annotations") => format!("{path}[{key}]"),
                _ => format!("{path}.{key}"),
            };
            self.lines.insert(child.clone(), line);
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
        let (documents, error) = parse(&decode(&utf16).unwrap());
        assert_eq!(
            (error, &documents[0].0["metadata"]),
            (None, &json!({"annotations": {"a.b/c": true, "x": 1}}))
        );
        assert_eq!(documents[0].1["metadata.annotations[a.b/c]"], 5);
    }

    #[test]
    fn json_values_may_follow_one_another() {
        let (documents, _) = parse("{\n\t\"a\": 1\n}\n{\n\"a\": 2}");
        assert_eq!(documents.iter().map(|(_, lines)| lines["a"]).collect::<Vec<_>>(), [2, 5]);
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        let levels = (1..12).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
        let (_, error) = parse(&format!("k0: &a0 {}\n{}", "x".repeat(4000), levels.collect::<String>()));
        assert_eq!(error.unwrap().text, "its aliases expand to too much");
    }
}
