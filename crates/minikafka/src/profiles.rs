//! Named sets of brokers and security flags. Each is a Kafka client properties file in the user's configuration.

use crate::client_file::{BROKERS, ClientFile, Properties};
use crate::settings::properties;
use anyhow::{Context, Result, anyhow, ensure};
use minikafka_types::text::list;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

const VERSION_KEY: &str = "minikafka.profile.version";
const VERSION: &str = "1";
const EXTENSION: &str = ".properties";
/// It holds the name of the profile in use.
const IN_USE: &str = "in-use";

#[derive(Default)]
pub struct Profile {
    pub brokers: Vec<String>,
    pub properties: Properties,
}

pub fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let fits = is_plain && (1..=100).contains(&text.len()) && !text.starts_with('.');
    fits.then(|| text.into()).ok_or("a name has up to 100 letters, digits, '.', '_' and '-', and no '.' in front")
}

fn directory() -> Result<PathBuf> {
    let given = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = given.or_else(|| Some(std::env::home_dir()?.join(".config")));
    Ok(base.context("profiles need HOME or XDG_CONFIG_HOME")?.join("minikafka/profiles"))
}

pub fn path(name: &str) -> Result<PathBuf> {
    Ok(directory()?.join(format!("{name}{EXTENSION}")))
}

pub fn names() -> Result<Vec<String>> {
    let files = std::fs::read_dir(directory()?).into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(files.filter_map(|file| name(file.file_name().to_str()?.strip_suffix(EXTENSION)?).ok()));
    names.sort();
    Ok(names)
}

pub fn in_use() -> Result<Option<String>> {
    // Someone without a home, or who may not look into it, has chosen none.
    let Some(path) = directory().ok().map(|directory| directory.join(IN_USE)).filter(|path| path.exists()) else {
        return Ok(None);
    };
    let text = properties::read_text(&path)?;
    name(text.trim()).map(Some).map_err(|cause| anyhow!("{}: {cause}", path.display()))
}

fn existing(name: &str) -> Result<PathBuf> {
    let path = path(name)?;
    ensure!(path.exists(), "there is no profile {name}; the profiles are: {}", list(names()?));
    Ok(path)
}

pub fn read(name: &str) -> Result<Profile> {
    let path = existing(name)?;
    let properties = Properties::from_iter(properties::read(&path)?);
    let path = path.display();
    let version = properties.get(VERSION_KEY).map_or(VERSION, |version| version.trim());
    ensure!(version == VERSION, "{path} has {VERSION_KEY} {version}, from a newer release");
    let file = ClientFile(properties);
    let brokers = file.brokers().with_context(|| path.to_string())?;
    ensure!(!brokers.is_empty(), "{path} has no {BROKERS}");
    Ok(Profile { brokers, properties: file.0 })
}

/// Whole or not at all, and for its owner's eyes alone.
fn write(path: &Path, text: &str) -> Result<()> {
    let directory = directory()?;
    let replace = || {
        std::fs::create_dir_all(&directory)?;
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(std::io::Error::from)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

pub fn store(name: &str, profile: &Profile) -> Result<()> {
    let mut text = properties::line(VERSION_KEY, VERSION) + &properties::line(BROKERS, &profile.brokers.join(","));
    text.extend(profile.properties.iter().map(|(key, value)| properties::line(key, value)));
    write(&path(name)?, &text)
}

pub fn choose(name: Option<&str>) -> Result<()> {
    let path = directory()?.join(IN_USE);
    match name {
        Some(name) => read(name).and_then(|_| write(&path, &format!("{name}\n"))),
        None => match std::fs::remove_file(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        },
    }
}

pub fn delete(name: &str) -> Result<()> {
    let path = existing(name)?;
    if in_use()?.as_deref() == Some(name) {
        choose(None)?;
    }
    Ok(std::fs::remove_file(path)?)
}
