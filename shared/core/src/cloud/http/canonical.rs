//! One form for rules that mean the same, so that equal means "no write". AWS fills in defaults, and keeps no order.

use super::{Conditions, Handling, Part, Reply};

impl Conditions {
    pub fn canonical(mut self) -> Self {
        for condition in &mut self.0 {
            if condition.part == Part::Host {
                condition
                    .patterns
                    .iter_mut()
                    .for_each(|pattern| pattern.text.make_ascii_lowercase());
            }
            condition.patterns.sort();
            condition.patterns.dedup();
        }
        self.0
            .sort_by(|one, other| (&one.part, &one.patterns).cmp(&(&other.part, &other.patterns)));
        self
    }
}

impl<G: Ord> Handling<G> {
    pub fn canonical(mut self) -> Self {
        match &mut self.reply {
            Reply::Forward { groups, .. } => match groups.as_mut_slice() {
                [(_, weight)] => *weight = None,
                several => several.sort(),
            },
            Reply::Redirect(to) => {
                for (part, placeholder) in [
                    (&mut to.host, "#{host}"),
                    (&mut to.path, "/#{path}"),
                    (&mut to.query, "#{query}"),
                ] {
                    part.take_if(|text| text == placeholder);
                }
            }
            Reply::Fixed {
                content_type, body, ..
            } => {
                content_type.get_or_insert_with(|| "text/plain".into());
                body.take_if(|body| body.is_empty());
            }
        }
        self
    }
}
