//! Reads YAML and JSON as kubectl would, within limits that no alias can get round.

use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy, Options};

use super::documents;
use super::tree::Tree;

const DEEPEST: usize = 128;
/// Aliases can make a small file stand for a huge one. They may add this much to one file.
const MOST_ALIASED_VALUES: usize = 100_000;
const MOST_ALIASED_BYTES: usize = 16 << 20;

/// One document, and how many lines of its file come before it.
#[derive(Debug, Default)]
pub struct Document {
    pub tree: Tree,
    pub offset: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub line: usize,
    pub text: String,
}

/// Each document in a file, or why it cannot be read.
pub fn read(bytes: &[u8]) -> Vec<Result<Document, Error>> {
    // A byte-order mark says which encoding. Files that were joined with `cat` have several.
    let text = encoding_rs::UTF_8.decode(bytes).0.replace('\u{feff}', "");
    if text.contains('\0') {
        return vec![Err(Error {
            line: 1,
            text: "this is not text; save it as UTF-8".into(),
        })];
    }
    let (mut all, mut values, mut bytes) = (Vec::new(), MOST_ALIASED_VALUES, MOST_ALIASED_BYTES);
    for (offset, piece) in documents::split(&text) {
        (values, bytes) = (values + piece.len(), bytes + piece.len());
        match serde_saphyr::from_str_multiple_with_options::<Tree, Vec<_>>(
            piece,
            options(values, bytes),
        ) {
            Ok(trees) => all.extend(trees.into_iter().map(|tree| {
                let size = tree.size();
                (values, bytes) = (values.saturating_sub(size.0), bytes.saturating_sub(size.1));
                Ok(Document { tree, offset })
            })),
            Err(error) => {
                let line = error
                    .location()
                    .and_then(|at| at.line().try_into().ok())
                    .unwrap_or(1);
                let text = excess(&error).map(|excess| {
                    (values, bytes) = (0, 0); // Or each later document could take as long.
                    excess.into()
                });
                let text =
                    text.unwrap_or_else(|| format!("not valid YAML or JSON: {}", reason(&error)));
                all.push(Err(with_advice(
                    Error {
                        line: offset + line,
                        text,
                    },
                    piece,
                )));
            }
        }
    }
    all
}

/// Kubernetes reads YAML 1.1. [`Tree`] sees to repeated keys and to `<<`.
fn options(values: usize, bytes: usize) -> Options {
    serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: DEEPEST,
                max_nodes: values.saturating_mul(2),
                max_total_scalar_bytes: bytes,
                max_events: usize::MAX,
                max_merge_keys: usize::MAX,
                max_documents: usize::MAX,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_ALIASED_VALUES },
    duplicate_keys: DuplicateKeyPolicy::PassThrough,
            merge_keys: MergeKeyPolicy::AsOrdinary,
            legacy_octal_numbers: true,
            reject_unsupported_tags: false,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            emit_comments: false,
            with_snippet: false,
        }
}

/// The limit that an error is about, if it is about one.
fn excess(error: &serde_saphyr::Error) -> Option<&'static str> {
    use serde_saphyr::Error::{
        AliasError, AliasReplayLimitExceeded, AliasReplayStackDepthExceeded, Budget,
    };
    match error {
        AliasError { error, .. } => excess(error),
        Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        }
        | AliasReplayStackDepthExceeded { .. } => Some("this is nested too deeply"),
        Budget { .. } | AliasReplayLimitExceeded { .. } => Some("its aliases expand to too much"),
        _ => None,
    }
}

/// The parser's words, without its count of lines, which starts at the document.
fn reason(error: &serde_saphyr::Error) -> String {
    let text = error.to_string();
    text.split(" at line ")
        .next()
        .unwrap_or_default()
        .chars()
        .take(300)
        .collect()
}

fn with_advice(Error { line, text }: Error, document: &str) -> Error {
    let has_line = |start| {
        document
            .lines()
            .any(|line| line.trim_start().starts_with(start))
    };
    let causes = [
        (
            text.contains("anchor"),
            "; put a value that starts with * or & in quotes",
        ),
        (text.contains("tab"), "; indent with spaces"),
        (has_line("```"), "; remove the Markdown fences"),
        (has_line("//"), "; a comment starts with #"),
        (
            document.contains('\u{a0}'),
            "; retype the non-breaking spaces in this document",
        ),
        (
            document.contains("{{"),
            "; if this is a Helm template, render it first",
        ),
    ];
    let advice = causes
        .into_iter()
        .find_map(|(applies, advice)| applies.then_some(advice))
        .unwrap_or_default();
    Error {
        line,
        text: text + advice,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn first(text: &str) -> Result<Tree, Error> {
        read(text.as_bytes())
            .remove(0)
            .map(|document| document.tree)
    }

    #[test]
    fn fields_know_their_lines_in_a_file_from_windows() {
        let text = "\u{feff}# note\r\nbase: &b {x: 1}\r\nmetadata:\r\n  annotations:\r\n    \
                    a.b/c: yes\r\n    <<: *b\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let tree = read(&utf16).remove(0).unwrap().tree;
        assert_eq!(
            tree.value()["metadata"],
            json!({"annotations": {"a.b/c": true, "x": 1}})
        );
        assert_eq!(tree.nearest("metadata.annotations[a.b/c]").line, 5);
    }

    #[test]
    fn json_values_may_follow_one_another() {
        let documents = read(b"{\n\t\"a\": 1\n}\n{\n\"a\": \"\\ud83d\\ude00\"}");
        let line = |document: Result<Document, _>| {
            document.map(|it| it.offset + it.tree.nearest("a").line)
        };
        assert_eq!(
            documents.into_iter().map(line).collect::<Vec<_>>(),
            [Ok(2), Ok(5)]
        );
    }

    #[test]
    fn values_are_those_that_the_api_server_gets() {
        let tree =
            first("a: 1\n<<: [{a: 2}, {a: 3, b: 3}]\nb: 0443\nc: 80.0\nd: off\ne: '0443'").unwrap();
        assert_eq!(
            tree.value(),
            json!({"a": 2, "b": 291, "c": 80, "d": false, "e": "0443"})
        );
        assert!(tree.repeated().is_empty());
    }

    #[test]
    fn an_alias_bomb_is_refused() {
        for seed in ["x".repeat(4000), "[]".into()] {
            let levels =
                (1..12).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
            let text = format!("k0: &a0 {seed}\n{}", levels.collect::<String>());
            assert_eq!(
                first(&text).unwrap_err().text,
                "its aliases expand to too much"
            );
        }
    }
}
