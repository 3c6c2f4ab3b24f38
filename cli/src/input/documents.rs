//! Finds where each of a file's documents starts.

/// The documents, each with the number of lines before it. Apart, a broken one hides no other.
pub fn split(text: &str) -> Vec<(usize, &str)> {
    let ends = json_ends(text).unwrap_or_else(|| yaml_ends(text));
    let (mut start, mut lines) = (0, 0);
    let document = |end| {
        let (offset, piece) = (lines, text.get(start..end)?);
        (start, lines) = (end, lines + piece.matches('\n').count());
        Some((offset, piece))
    };
    ends.into_iter().filter_map(document).collect()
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
        let is_marker = line
            .strip_prefix("---")
            .is_some_and(|rest| rest.starts_with(char::is_whitespace));
        let is_directive = line.starts_with("%YAML ") || line.starts_with("%TAG ");
        ends.extend(((is_marker || is_directive) && !after_directive).then_some(position));
        after_directive = is_directive || (after_directive && !is_marker);
        position += line.len();
    }
    ends.push(position);
    ends
}
