//! The node's parts use each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

fn text_under(path: &Path) -> String {
    if path.is_file() {
        return std::fs::read_to_string(path).unwrap();
    }
    path.read_dir().unwrap().map(|entry| text_under(&entry.unwrap().path())).collect()
}

/// The first name of each path from the crate's root, such as `a` and `b` of `crate::{a::A, b::{B, C}}`.
fn parts_named_in(text: &str) -> BTreeSet<String> {
    let paths = regex_lite::Regex::new(r"crate::(\w+|\{[^;]*)").unwrap();
    let first_names = regex_lite::Regex::new(r"(\w+)(::\w+)*(::\{[^}]*\})?").unwrap();
    let lists = paths.captures_iter(text).map(|path| path.get(1).unwrap().as_str());
    lists.flat_map(|list| first_names.captures_iter(list)).map(|name| name[1].to_owned()).collect()
}

#[test]
fn no_imports_run_in_a_circle() {
    let mut uses = BTreeMap::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let part = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut used = parts_named_in(&text_under(&path));
        used.remove(&part);
        uses.insert(part, used);
    }
    uses.remove("layers");
    assert!(uses["routing"].contains("node"));
    // A name that the root exports is no part, so whoever uses one is left over too.
    while let Some(lowest) = uses.iter().find(|(_, used)| used.is_empty()).map(|(part, _)| part.clone()) {
        uses.remove(&lowest);
        for used in uses.values_mut() {
            used.remove(&lowest);
        }
    }
    assert!(uses.is_empty(), "these wait for each other: {uses:#?}");
}
