//! The few file operations that logs need.

use minikafka_record::buffers::Buffer;
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, LazyLock};
use std::{fs, io};

/// Of a file that is read whole.
const MAX_READ_BYTES: u64 = 1 << 28;

#[derive(Clone, Copy, Default)]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// A failed sync is never `StorageFull`: the kernel may have dropped the data, so a retry would prove nothing.
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, create: bool) -> io::Result<Arc<dyn File>>;
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Sorted.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file or a whole directory, if it exists.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
    /// Changes whenever unsynced writes under `dir` may have been lost.
    fn boot_id(&self, dir: &Path) -> Option<String>;

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        match self.open(path, false) {
            Ok(file) => {
                file.read_at(0, file.size()?.min(MAX_READ_BYTES) as usize, true).map(|data| Some(data.into_vec()))
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    /// Durably replaces a file in `dir`. A crash leaves the old content or the new.
    fn replace(&self, dir: &Path, name: &str, content: &[u8]) -> io::Result<()> {
        let draft = dir.join(format!("{name}.tmp"));
        let file = self.open(&draft, true)?;
        file.resize(0)?;
        file.write_at(0, content)?;
        file.sync()?;
        self.rename(&draft, &dir.join(name))?;
        self.sync_dir(dir)
    }
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Up to `length` bytes, fewer only at the end. Without `wait`, data outside the page cache is `WouldBlock`.
    fn read_at(&self, position: u64, length: usize, wait: bool) -> io::Result<Buffer>;
    fn write_at(&self, position: u64, data: &[u8]) -> io::Result<()>;
    fn resize(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Says that these bytes need not stay in the page cache.
    fn uncache(&self, _position: u64, _length: u64) {}
}

/// How running out of file handles is reported, which has no kind of its own.
pub const NO_FILES: io::ErrorKind = io::ErrorKind::ResourceBusy;

/// Whether an operation failed for want of room or of file handles, and may be tried again.
pub fn is_shortage(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | NO_FILES)
}

fn open_failure(path: &Path, cause: io::Error) -> io::Error {
    use rustix::io::Errno;
    let kind = match Errno::from_io_error(&cause) {
        Some(Errno::MFILE | Errno::NFILE) => NO_FILES,
        _ => cause.kind(),
    };
    io::Error::new(kind, format!("{}: {cause}", path.display()))
}

pub struct OsDisk;

fn sync_failure(cause: io::Error) -> io::Error {
    io::Error::other(format!("a sync failed: {cause}"))
}

impl Disk for OsDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Arc<dyn File>> {
        let file = fs::File::options().read(true).write(true).create(create).truncate(false).open(path);
        Ok(Arc::new(OsFile(Some(file.map_err(|cause| open_failure(path, cause))?))))
    }

    /// Unlike `open`, it needs no right to write, so it works on a backup too.
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let mut data = Vec::new();
        match fs::File::open(path).and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut data)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(|_| Some(data)).map_err(|cause| open_failure(path, cause)),
        }
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(dir)
            .map_err(|cause| open_failure(dir, cause))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let outcome = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        outcome.or_else(
            |cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(open_failure(path, cause)) },
        )
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir).map_err(|cause| open_failure(dir, cause))?.sync_all().map_err(sync_failure)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(dir)?;
        Ok(Space { total_bytes: stats.f_blocks * stats.f_frsize, free_bytes: stats.f_bavail * stats.f_frsize })
    }

    fn boot_id(&self, dir: &Path) -> Option<String> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        Some(format!("{}{}", boot.trim(), mount_number(dir).map(|number| format!("/{number}")).unwrap_or_default()))
    }
}

/// A disk that was unplugged and mounted again has lost its page cache too. Each mount of a device gets a new folder in
/// sysfs, which a container's bind mounts do not.
fn mount_number(dir: &Path) -> Option<u64> {
    let device = fs::metadata(dir).ok()?.dev();
    let link =
        fs::read_link(format!("/sys/dev/block/{}:{}", rustix::fs::major(device), rustix::fs::minor(device))).ok()?;
    let name = link.file_name()?;
    let folders = ["ext4", "xfs", "f2fs"].map(|kind| Path::new("/sys/fs").join(kind).join(name));
    folders.iter().find_map(|folder| Some(fs::metadata(folder).ok()?.ino()))
}

/// Absent only while it is being dropped.
struct OsFile(Option<fs::File>);

impl OsFile {
    fn file(&self) -> io::Result<&fs::File> {
        self.0.as_ref().ok_or_else(|| io::Error::other("the file is closed"))
    }
}

/// The last close of a deleted file frees its blocks, which can take a second. Whoever drops it may hold a lock.
impl Drop for OsFile {
    fn drop(&mut self) {
        const SLOW_BYTES: u64 = 1 << 20;
        const WAITING_FILES: usize = 32;
        static CLOSER: LazyLock<SyncSender<fs::File>> = LazyLock::new(|| {
            let (sender, files) = sync_channel(WAITING_FILES);
            // Without the thread or without room, the file is closed here after all.
            let _ = std::thread::Builder::new().name("closer".into()).spawn(move || files.iter().for_each(drop));
            sender
        });
        let is_slow =
            |file: &fs::File| file.metadata().is_ok_and(|facts| facts.nlink() == 0 && facts.len() >= SLOW_BYTES);
        if let Some(file) = self.0.take().filter(is_slow) {
            let _ = CLOSER.try_send(file);
        }
    }
}

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file()?.metadata()?.len())
    }

    fn read_at(&self, position: u64, length: usize, wait: bool) -> io::Result<Buffer> {
        let file = self.file()?;
        let mut data = Buffer::to_overwrite(length);
        if !wait {
            let whole = read_cached(file, &mut data, position) == Some(length);
            return if whole { Ok(data) } else { Err(io::ErrorKind::WouldBlock.into()) };
        }
        let mut filled = 0;
        while filled < length {
            let at = position + filled as u64;
            match rustix::io::retry_on_intr(|| rustix::io::pread(file, &mut data[filled..], at))? {
                0 => break,
                count => filled += count,
            }
        }
        data.truncate(filled);
        Ok(data)
    }

    fn write_at(&self, position: u64, data: &[u8]) -> io::Result<()> {
        self.file()?.write_all_at(data, position)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.file()?.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file()?.sync_data().map_err(sync_failure)
    }

    #[cfg(target_os = "linux")]
    fn uncache(&self, position: u64, length: u64) {
        if let Ok(file) = self.file() {
            let _ = rustix::fs::fadvise(file, position, length.try_into().ok(), rustix::fs::Advice::DontNeed);
        }
    }
}

#[cfg(target_os = "linux")]
fn read_cached(file: &fs::File, into: &mut [u8], position: u64) -> Option<usize> {
    use rustix::io::{Errno, ReadWriteFlags, pread, preadv2};
    const TMPFS: rustix::fs::FsWord = 0x0102_1994;
    match preadv2(file, &mut [io::IoSliceMut::new(into)], position, ReadWriteFlags::NOWAIT) {
        // It does not know the flag, but has no disk to wait for.
        Err(Errno::OPNOTSUPP) if rustix::fs::fstatfs(file).ok()?.f_type == TMPFS => pread(file, into, position).ok(),
        outcome => outcome.ok(),
    }
}

#[cfg(not(target_os = "linux"))]
fn read_cached(_: &fs::File, _: &mut [u8], _: u64) -> Option<usize> {
    None
}
