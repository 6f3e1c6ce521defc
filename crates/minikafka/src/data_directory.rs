//! Checking and locking down the directories that `log.dirs` names.

use anyhow::{Result, bail, ensure};
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const GROUP_AND_OTHERS: u32 = 0o077;
/// On a directory that many users share, such as the temporary one.
const STICKY: u32 = 0o1000;

/// The node tells disks apart by their ids, but two paths to one empty directory have none yet.
pub fn refuse_twins(paths: &[PathBuf]) -> Result<()> {
    let place = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        let (facts, rest) =
            path.ancestors().find_map(|part| Some((part.metadata().ok()?, path.strip_prefix(part).ok()?)))?;
        Some((facts.dev(), facts.ino(), rest.to_owned()))
    };
    for (number, path) in paths.iter().enumerate() {
        if let Some(twin) =
            paths[..number].iter().find(|earlier| place(earlier).is_some_and(|at| Some(at) == place(path)))
        {
            bail!("log.dirs names one directory twice, as {} and as {}", twin.display(), path.display());
        }
    }
    Ok(())
}

/// `mounts` is as in `/proc/self/mountinfo`.
fn is_in_private_tmp(dir: &Path, mounts: &str) -> bool {
    let roots_and_points = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(3);
        fields.next().zip(fields.next())
    });
    let around = roots_and_points.filter(|(_, point)| dir.starts_with(point));
    around.max_by_key(|(_, point)| point.len()).is_some_and(|(root, _)| root.contains("/systemd-private-"))
}

/// Kafka's stock settings keep the data in the temporary directory.
pub fn refuse_private_tmp(dir: &Path) -> Result<()> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    ensure!(
        !is_in_private_tmp(&std::path::absolute(dir)?, &mounts),
        "log.dirs names {}, which systemd erases at every stop because of PrivateTmp: choose a lasting directory",
        dir.display()
    );
    Ok(())
}

fn close_to_others(path: &Path, facts: &Metadata) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(facts.mode() & !GROUP_AND_OTHERS))
}

/// Keeps other users out of `dir`. If that is not this user's alone, it keeps them out of this user's part.
pub fn make_private(dir: &Path) -> io::Result<()> {
    let facts = dir.metadata()?;
    if facts.mode() & GROUP_AND_OTHERS == 0 {
        return Ok(());
    }
    let user = rustix::process::geteuid().as_raw();
    let mut is_own = facts.uid() == user && facts.mode() & STICKY == 0;
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let facts = path.symlink_metadata()?;
        let holds_data = ["partition.metadata", "journal"].iter().any(|name| path.join(name).exists());
        if facts.uid() != user {
            is_own &= path.ends_with("lost+found");
        } else if facts.is_dir() && holds_data {
            close_to_others(&path, &facts)?;
        }
    }
    if is_own { close_to_others(dir, &facts) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn j4_two_paths_to_one_directory_are_refused_by_name() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        fs::create_dir(at("a")).and_then(|()| std::os::unix::fs::symlink(at("a"), at("link"))).unwrap();
        refuse_twins(&["a", "b", "c"].map(at)).unwrap();
        for twins in [["a", "link"], ["b", "b/"], ["a/new", "link/new"]] {
            assert!(refuse_twins(&twins.map(at)).unwrap_err().to_string().contains("one directory twice"));
        }
    }

    #[test]
    fn systemd_s_private_tmp_is_recognised() {
        let mounts = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
            21 20 8:1 /tmp/systemd-private-ab-minikafka.service-cd/tmp /tmp rw - ext4 /dev/sda1 rw\n\
            22 21 8:2 / /tmp/disk rw - ext4 /dev/sda2 rw\n";
        let dirs = ["/tmp/kraft-combined-logs", "/tmp/disk/logs", "/tmpdata", "/var/lib/minikafka"];
        assert_eq!(dirs.map(|dir| is_in_private_tmp(dir.as_ref(), mounts)), [true, false, false, false]);
    }

    #[test]
    fn a_shared_directory_stays_open_and_the_data_in_it_does_not() {
        for (mode, expected) in [(0o755, 0o700), (0o1777, 0o1777)] {
            let root = tempfile::tempdir().unwrap();
            let partition = root.path().join("t-0");
            fs::create_dir(&partition).and_then(|()| fs::write(partition.join("partition.metadata"), "")).unwrap();
            for (path, mode) in [(root.path(), mode), (&partition, 0o755)] {
                fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
            }
            make_private(root.path()).unwrap();
            assert_eq!(
                [root.path(), &partition].map(|path| path.metadata().unwrap().mode() & 0o7777),
                [expected, 0o700]
            );
        }
    }
}
