//! What a folder needs beyond the object store's interface.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

/// An absolute path with no `..`, for a folder that may not exist yet.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    Ok(resolved)
}

/// `None` also for a pipe or a device, which would block a reader.
pub fn size(path: &Path) -> io::Result<Option<u64>> {
    match fs::metadata(path) {
        Ok(found) => Ok(found.is_file().then_some(found.len())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Changes when the file is replaced or written to.
pub fn stamp(path: &Path) -> io::Result<Option<String>> {
    match fs::metadata(path) {
        Ok(found) => {
            let parts = (found.dev(), found.ino(), found.len(), found.ctime(), found.ctime_nsec());
            Ok(Some(format!("{parts:?}")))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether the disk itself failed.
pub fn is_disk_error(error: &(dyn std::error::Error + 'static)) -> bool {
    is_caused_by(error, Errno::IO)
}

/// How file systems such as exFAT, and many mounts of a bucket or a share, refuse a hard link.
pub fn has_no_hard_links(error: &(dyn std::error::Error + 'static)) -> bool {
    [Errno::PERM, Errno::OPNOTSUPP, Errno::NOSYS].iter().any(|it| is_caused_by(error, *it))
}

pub fn crosses_devices(error: &(dyn std::error::Error + 'static)) -> bool {
    is_caused_by(error, Errno::XDEV)
}

fn is_caused_by(error: &(dyn std::error::Error + 'static), number: Errno) -> bool {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    let number = Some(number.raw_os_error());
    causes.any(|cause| {
        cause.downcast_ref::<io::Error>().is_some_and(|io| io.raw_os_error() == number)
    })
}

/// Removes a file and its half-written copies, so that a power cut does not bring them back.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = remove_if_present(path)? | remove_staging(path)?;
    match path.parent() {
        Some(parent) if removed => fs::File::open(parent)?.sync_all(),
        _ => Ok(()),
    }
}

/// A file is written as `NAME#1`, or the next free number, and gets its name once it is whole.
pub fn remove_staging(path: &Path) -> io::Result<bool> {
    let mut removed = false;
    for number in 1.. {
        let mut staging = path.as_os_str().to_owned();
        staging.push(format!("#{number}"));
        match remove_if_present(Path::new(&staging))? {
            true => removed = true,
            false if number > 2 => break,
            false => {}
        }
    }
    Ok(removed)
}

/// The names in a folder, with a half-written file under the name that it was to get.
pub fn names_with_staging(path: &Path) -> io::Result<Vec<String>> {
    let found = match fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        found => found?,
    };
    let name = |found: fs::DirEntry| {
        found.file_name().to_string_lossy().split('#').next().unwrap_or_default().to_owned()
    };
    found.map(|found| found.map(name)).collect()
}

fn remove_if_present(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
