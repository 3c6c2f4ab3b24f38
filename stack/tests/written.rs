//! The files that are written from this crate are up to date. `make stack` writes them again.

#![allow(clippy::unwrap_used, reason = "in a test, a panic is a failure")]

use std::fs;
use std::path::{Path, PathBuf};

use snapbox::{Data, assert_data_eq};

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file)
}

fn assert_written(file: &str, text: String) {
    assert_data_eq!(
        text,
        Data::read_from(&path(file), Some(snapbox::data::DataFormat::Text)).raw()
    );
}

#[test]
fn the_template() {
    assert_written("template.yaml", elbow_stack::template().unwrap());
}

#[test]
fn the_properties_of_the_construct() {
    assert_written("cdk/lib/properties.ts", elbow_stack::typescript());
}

#[test]
fn the_tables_in_the_docs() {
    let mut page = fs::read_to_string(path("docs/deploying.md")).unwrap();
    for table in elbow_stack::markdown() {
        let header = table.lines().next().unwrap();
        let (before, rest) = page.split_once(&format!("\n{header}\n")).unwrap();
        let (_, after) = rest.split_once("\n\n").unwrap();
        page = format!("{before}\n{table}\n{after}");
    }
    assert_written("docs/deploying.md", page);
}
