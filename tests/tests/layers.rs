//! In every folder of every crate, the modules use each other in one direction only.

use regex_lite::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

type ModulePath = Vec<String>;

/// Each module's text, without its comments and tests.
fn read_modules(path: &Path, module: ModulePath, modules: &mut BTreeMap<ModulePath, String>) {
    for entry in path.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut inner = module.clone();
        inner.extend((!["mod", "lib", "main"].contains(&name)).then(|| name.to_owned()));
        if path.is_dir() {
            read_modules(&path, inner, modules);
        } else if !inner.contains(&"tests".to_owned()) {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| !["#[test]", "mod tests {"].contains(line));
            modules.insert(inner, lines.filter(|line| !line.trim().starts_with("//")).collect());
        }
    }
}

/// With braces multiplied out, so that `a::{b, c::d}` gives `a::b` and `a::c::d`.
fn paths_in(text: &str) -> Vec<ModulePath> {
    let mut paths = Vec::new();
    let mut stems = vec![ModulePath::new()];
    let mut path = ModulePath::new();
    let mut goes_on = false;
    for token in Regex::new(r"\w+|::\{|::|[{}]|\S").unwrap().find_iter(text).map(|token| token.as_str()) {
        let is_name = token.starts_with(|first: char| first.is_alphabetic());
        if token != "::" && token != "::{" && !goes_on {
            paths.extend(Some(std::mem::take(&mut path)).filter(|path| path.len() > 1));
            path.clone_from(stems.last().unwrap());
        }
        match token {
            "::{" => stems.push(path.clone()),
            "{" => stems.push(ModulePath::new()),
            "}" if stems.len() > 1 => drop(stems.pop()),
            name if is_name => path.push(name.into()),
            _ => {}
        }
        goes_on = token == "::" || token == "::{";
    }
    paths
}

struct Crate {
    /// What each module names.
    paths: BTreeMap<ModulePath, Vec<ModulePath>>,
}

impl Crate {
    /// The module that defines what `user` calls `path`, if it is in this crate. So many may have passed it on.
    fn home(&self, user: &ModulePath, path: &[String], hops: u32) -> Option<ModulePath> {
        let mut module = user.clone();
        for (place, name) in path.iter().enumerate() {
            let inner = [&module[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                _ if self.paths.contains_key(&inner) => module = inner,
                _ if place == 0 => return None,
                _ if module == *user => break,
                _ => {
                    let mut alike = self.paths.get(&module)?.iter().filter(|other| other.last() == Some(name));
                    return alike.find_map(|other| self.home(&module, other, hops.checked_sub(1)?)).or(Some(module));
                }
            }
        }
        Some(module)
    }

    /// By module: those in the same folder that it, or anything inside it, uses.
    fn neighbours_used(&self) -> BTreeMap<ModulePath, BTreeSet<ModulePath>> {
        let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
        for (user, paths) in &self.paths {
            for home in paths.iter().filter_map(|path| self.home(user, path, 3)) {
                if let Some(depth) = user.iter().zip(&home).position(|(ours, theirs)| ours != theirs) {
                    uses.entry(user[..=depth].to_vec()).or_default().insert(home[..=depth].to_vec());
                }
            }
        }
        uses
    }
}

fn in_circles(modules: &BTreeMap<ModulePath, String>) -> Vec<String> {
    let paths = modules.iter().map(|(module, text)| (module.clone(), paths_in(text))).collect();
    let mut uses = Crate { paths }.neighbours_used();
    let is_lowest = |used: &BTreeSet<_>, left: &BTreeMap<_, _>| used.iter().all(|other| !left.contains_key(other));
    while let Some(lowest) = uses.iter().find(|(_, used)| is_lowest(used, &uses)).map(|(module, _)| module.clone()) {
        uses.remove(&lowest);
    }
    uses.into_keys().map(|module| module.join("::")).collect()
}

#[test]
fn no_imports_run_in_a_circle() {
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").read_dir().unwrap() {
        let source = entry.unwrap().path().join("src");
        let mut modules = BTreeMap::new();
        read_modules(&source, ModulePath::new(), &mut modules);
        assert_eq!(in_circles(&modules), [""; 0], "these are in a circle, or use one, in {}", source.display());
    }
}

#[test]
fn a_circle_is_found_through_a_folder_and_a_name_that_is_passed_on() {
    let texts = [
        ("", "pub use b::B;"),
        ("a", ""),
        ("a::inner", "use crate::{c::C, B};"),
        ("b", "use super::a::inner::I;"),
        ("c", ""),
    ];
    let modules = texts.map(|(path, text)| (path.split_terminator("::").map(Into::into).collect(), text.into()));
    assert_eq!(in_circles(&modules.into()), ["a", "b"]);
}
