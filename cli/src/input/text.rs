//! From a file's bytes to the text of each of its documents.

/// Undoes what editors and shells do to a file: UTF-16, a byte-order mark, and other line ends.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // A stray byte from another encoding is usually in a comment. In a value it is refused later.
        _ => Some(String::from_utf8_lossy(bytes).into_owned()),
    };
    let text = text.filter(|text| !text.contains('\0'))?;
    // Files that were joined with `cat` have a mark at the start of each.
    Some(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

/// The documents, each with the number of lines before it. Apart, a broken one hides no other.
pub fn documents(text: &str) -> Vec<(usize, &str)> {
    let ends = json_ends(text).unwrap_or_else(|| yaml_ends(text));
    let (mut start, mut lines) = (0, 0);
    let document = |end| {
        let (offset, piece) = (lines, text.get(start..end)?);
        (start, lines) = (end, lines + piece.matches('\n').count());
        Some((offset, piece))
    };
    ends.into_iter().filter_map(document).collect()
}

/// JSON can spell a character as two `\u` escapes, which YAML cannot.
pub fn without_surrogates(json: &str) -> String {
    let (mut joined, mut rest) = (String::new(), json);
    while let Some((before, after)) = rest.split_once("\\u") {
        let pair = after.split_at_checked(10).and_then(|(digits, after)| {
            Some((serde_json::from_str::<char>(&format!("\"\\u{digits}\"")).ok()?.to_string(), after))
        });
        let (character, after) = pair.unwrap_or(("\\u".into(), after));
        joined.extend([before, &character]);
        rest = after;
    }
    joined + rest
}

/// `kubectl get -w` and jq print JSON values one after the other, which YAML does not allow.
fn json_ends(text: &str) -> Option<Vec<usize>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>();
    std::iter::from_fn(|| Some(values.next()?.ok().map(|_| values.byte_offset()))).collect()
}

/// A document starts at `---`, or at the directives before it.
fn yaml_ends(text: &str) -> Vec<usize> {
    let (mut ends, mut position, mut after_directive) = (Vec::new(), 0, false);
    for line in text.split_inclusive('\n') {
        let is_marker = line.strip_prefix("---").is_some_and(|rest| rest.starts_with(char::is_whitespace));
        let is_directive = line.starts_with("%YAML ") || line.starts_with("%TAG ");
        ends.extend(((is_marker || is_directive) && !after_directive).then_some(position));
        after_directive = is_directive || (after_directive && !is_marker);
        position += line.len();
    }
    ends.push(position);
    ends
}
