//! Kafka's config providers: `${env:NAME}`, `${file:PATH:KEY}` and `${directory:PATH:FILE}` in a value.
//!
//! Kafka leaves a placeholder that it cannot resolve as it is. Here that is refused, since it may be a password.

use super::properties;
use anyhow::{Context, Result, bail, ensure};
use minikafka_metadata::setting::items;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const KEY: &str = "config.providers";

enum Provider {
    Environment { allowed: Option<regex_lite::Regex> },
    File(AllowedPaths),
    Directory(AllowedPaths),
}

/// Empty allows all.
struct AllowedPaths(Vec<PathBuf>);

impl AllowedPaths {
    fn check(&self, path: &Path) -> Result<()> {
        let real = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
        let is_within = |allowed: &PathBuf| allowed.canonicalize().is_ok_and(|allowed| real.starts_with(allowed));
        ensure!(self.0.is_empty() || self.0.iter().any(is_within), "{} is outside allowed.paths", path.display());
        Ok(())
    }
}

impl Provider {
    /// Without a class, its name says what it is.
    fn declared(name: &str, settings: &BTreeMap<&str, &str>) -> Result<Self> {
        let own = |key: &str| settings.get(format!("{KEY}.{name}.{key}").as_str()).map(|value| value.trim());
        let paths = || AllowedPaths(items(own("param.allowed.paths").unwrap_or_default()).map(Into::into).collect());
        let class = own("class").unwrap_or(name);
        Ok(match class.strip_prefix("org.apache.kafka.common.config.provider.").unwrap_or(class) {
            "EnvVarConfigProvider" | "env" => {
                let pattern = own("param.allowlist.pattern").unwrap_or_default();
                let allowed = minikafka_node::whole_name_pattern(pattern);
                Self::Environment { allowed: allowed.with_context(|| format!("{KEY}.{name}.param.allowlist.pattern"))? }
            }
            "FileConfigProvider" | "file" => Self::File(paths()),
            "DirectoryConfigProvider" | "directory" | "dir" => Self::Directory(paths()),
            _ => bail!(
                "{KEY}.{name}.class must be Kafka's EnvVarConfigProvider, FileConfigProvider or DirectoryConfigProvider"
            ),
        })
    }

    fn get(&self, path: Option<&str>, key: &str) -> Result<String> {
        match (self, path.filter(|path| !path.is_empty()).map(Path::new)) {
            (Self::Environment { allowed }, None) => {
                ensure!(
                    allowed.as_ref().is_none_or(|allowed| allowed.is_match(key)),
                    "allowlist.pattern excludes {key}"
                );
                std::env::var(key).with_context(|| format!("cannot use the variable {key}"))
            }
            (Self::Environment { .. }, Some(_)) => bail!("a variable has no path"),
            (Self::File(allowed), Some(path)) => {
                allowed.check(path)?;
                let found = properties::read_secrets(path)?.into_iter().rfind(|(name, _)| name == key);
                found.map(|(_, value)| value).with_context(|| format!("{} has no {key}", path.display()))
            }
            (Self::Directory(allowed), Some(path)) => {
                ensure!(!key.contains('/'), "{key} is no file name");
                allowed.check(path)?;
                // Editors and `echo` end a file with a line break, which is no part of a secret.
                Ok(properties::read_value(&path.join(key))?.trim_end_matches('\n').into())
            }
            (_, None) => bail!("it needs a path, as in ${{file:/etc/secrets.properties:password}}"),
        }
    }
}

pub struct Providers(BTreeMap<String, Provider>);

/// Whether `key` is one that [`Providers::declared_in`] reads.
pub fn is_about_providers(key: &str) -> bool {
    key.strip_prefix(KEY).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Providers {
    /// A later pair wins.
    pub fn declared_in<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>) -> Result<Self> {
        let settings = BTreeMap::from_iter(pairs.map(|(key, value)| (key.as_str(), value.as_str())));
        let names = items(settings.get(KEY).copied().unwrap_or_default());
        names.map(|name| Ok((name.into(), Provider::declared(name, &settings)?))).collect::<Result<_>>().map(Self)
    }

    /// What a placeholder is replaced with is not looked at again.
    pub fn resolve(&self, key: &str, value: &str) -> Result<String> {
        let mut resolved = String::new();
        let mut rest = value;
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inside, after)) = after.split_once('}')
        {
            resolved += before;
            resolved += &match inside.split_once(':') {
                Some((name, place)) => self.get(name, place).with_context(|| format!("cannot resolve {key}"))?,
                None => format!("${{{inside}}}"),
            };
            rest = after;
        }
        Ok(resolved + rest)
    }

    fn get(&self, name: &str, place: &str) -> Result<String> {
        let provider = self.0.get(name).with_context(|| format!("{KEY} does not name the provider {name:?}"))?;
        match place.split_once(':') {
            Some((path, key)) => provider.get(Some(path), key),
            None => provider.get(None, place),
        }
    }
}

#[test]
fn a_placeholder_is_resolved_or_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().display();
    std::fs::write(dir.path().join("all.properties"), "\u{feff}ann=one #1\r\n").unwrap();
    std::fs::write(dir.path().join("bob"), "\u{feff}${env:HOME}\r\n").unwrap();
    let resolve = |settings: &str, value: &str| {
        let pairs = properties::parse(settings.as_bytes()).unwrap();
        let providers = Providers::declared_in(pairs.iter().map(|(key, value)| (key, value)));
        providers.and_then(|providers| providers.resolve("k", value)).unwrap_or_else(|cause| format!("{cause:#}"))
    };
    let all = "config.providers=env, f,dir\nconfig.providers.f.class=org.apache.kafka.common.config.provider.FileConfigProvider";
    let value = format!("${{f:{path}/all.properties:ann}}|${{dir:{path}:bob}}|${{env:CARGO_PKG_NAME}}|${{x}} ${{");
    assert_eq!(resolve(all, &value), "one #1|${env:HOME}|minikafka|${x} ${");
    for (settings, value, cause) in [
        ("", "${env:HOME}".into(), "does not name the provider \"env\""),
        (all, "${env:NO_SUCH_VARIABLE}".into(), "NO_SUCH_VARIABLE"),
        (all, format!("${{f:{path}/all.properties:eve}}"), "has no eve"),
        ("config.providers=v\nconfig.providers.v.class=x.Vault", String::new(), "config.providers.v.class must be"),
        ("config.providers=env\nconfig.providers.env.param.allowlist.pattern=K.*", "${env:HOME}".into(), "excludes"),
        (
            "config.providers=dir\nconfig.providers.dir.param.allowed.paths=/usr",
            format!("${{dir:{path}:bob}}"),
            "outside",
        ),
    ] {
        assert!(resolve(settings, &value).contains(cause), "{}", resolve(settings, &value));
    }
}
