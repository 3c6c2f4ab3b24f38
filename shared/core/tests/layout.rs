//! Imports run one way: down the layers of each crate, and never in a circle between files.

#![allow(clippy::unwrap_used, reason = "in a test, a panic is a failure")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each layer may use only those before it.
const CORE: &[&str] = &["base", "cloud", "model", "input", "event", "plan"];
const ENGINE: &[&str] = &[
    "world",
    "error",
    "runtime",
    "store",
    "cloud",
    "reconcile",
    "handler",
    "operator",
];

/// The text of every file of a crate, by its module's path.
fn modules(name: &str) -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../{name}/src"));
    let (mut modules, mut folders) = (BTreeMap::new(), vec![root.clone()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            if path.is_dir() {
                folders.push(path);
                continue;
            }
            let module = path.strip_prefix(&root).unwrap().with_extension("");
            let module = module
                .to_str()
                .unwrap()
                .trim_end_matches("/mod")
                .replace('/', "::");
            modules.insert(module, fs::read_to_string(&path).unwrap());
        }
    }
    modules.retain(|module, _| module != "lib" && !module.ends_with("_tests"));
    modules
}

/// The paths in a module's code that start at the crate or above the module. One that ends in a
/// list in braces stands for each item of the list.
fn paths(module: &str, text: &str) -> Vec<String> {
    let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
    let parent = module.rsplit_once("::").map_or("", |(parent, _)| parent);
    let is_word = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let mut paths = Vec::new();
    for (start, base) in [
        ("crate::", String::new()),
        ("super::", format!("{parent}::")),
    ] {
        for rest in code.split(start).skip(1) {
            let (path, rest) = rest.split_at(rest.find(|c| !is_word(c)).unwrap());
            let list = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let items = list
                .map_or("", |(items, _)| items)
                .split(',')
                .map(str::trim);
            let whole = items.map(|item| format!("{base}{path}{item}"));
            paths.extend(whole.filter(|path| !path.ends_with(':')));
        }
    }
    paths
}

fn assert_layers(name: &str, layers: &[&str]) {
    let layer = |path: &str| {
        layers
            .iter()
            .position(|layer| path.split("::").next() == Some(layer))
    };
    for (module, text) in modules(name) {
        assert!(layer(&module).is_some(), "{name}: {module} is in no layer");
        for path in paths(&module, &text) {
            let is_allowed = layer(&path).is_some() && layer(&path) <= layer(&module);
            assert!(is_allowed, "{name}: {module} must not use {path}");
        }
    }
}

/// A file may use its own folder's `mod.rs`, which holds what the folder's files share.
fn assert_no_circle(name: &str) {
    let modules = modules(name);
    let is_within =
        |path: &str, module: &str| format!("{path}::").starts_with(&format!("{module}::"));
    let mut uses = BTreeMap::new();
    for (module, text) in &modules {
        let owner = |path: &String| modules.keys().rfind(|other| is_within(path, other));
        let used = paths(module, text)
            .iter()
            .filter_map(owner)
            .collect::<BTreeSet<_>>();
        uses.insert(
            module,
            Vec::from_iter(used.into_iter().filter(|used| !is_within(module, used))),
        );
    }
    // Take away the files that use nothing that is left. Only circles, and their users, remain.
    while let Some((&leaf, _)) = uses
        .iter()
        .find(|(_, used)| used.iter().all(|used| !uses.contains_key(used)))
    {
        uses.remove(leaf);
    }
    assert!(
        uses.is_empty(),
        "{name}: some of these use each other: {:#?}",
        uses.keys()
    );
}

#[test]
fn the_core_imports_one_way() {
    assert_layers("core", CORE);
    assert_no_circle("core");
}

#[test]
fn the_engine_imports_one_way() {
    assert_layers("engine", ENGINE);
    assert_no_circle("engine");
}

#[test]
#[should_panic(expected = "must not use")]
fn a_wrong_order_of_layers_is_noticed() {
    assert_layers(
        "core",
        &["base", "model", "cloud", "input", "event", "plan"],
    );
}
