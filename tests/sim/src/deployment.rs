//! A stack's settings. As in the template, each function gets only those that it is said to read.

use std::collections::BTreeMap;
use std::rc::Rc;

use elbow_core::base::settings::{Settings, table};
use elbow_core::event::Function;

#[derive(Clone, Default)]
pub(crate) struct Deployment {
    variables: BTreeMap<String, String>,
    by_function: BTreeMap<Function, Rc<Settings>>,
}

impl Deployment {
    /// The names lack `ELBOW_`.
    pub fn with(&self, changed: &[(&str, &str)]) -> Self {
        let mut variables = self.variables.clone();
        variables.extend(
            changed
                .iter()
                .map(|&(name, value)| (format!("ELBOW_{name}"), value.into())),
        );
        let row = |name: &str| table::ALL.iter().find(|row| row.variable == name).unwrap();
        let read = |function| {
            let given = |name: &str| {
                variables
                    .get(name)
                    .filter(|_| row(name).is_read_by(function))
                    .cloned()
            };
            (function, Settings::read(given).unwrap().into())
        };
        Self {
            by_function: Function::ALL.map(read).into(),
            variables,
        }
    }

    pub fn of(&self, function: Function) -> Rc<Settings> {
        self.by_function[&function].clone()
    }
}
