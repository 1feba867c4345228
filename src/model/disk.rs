//! What can be learnt of a local path without changing anything.

use std::io;
use std::path::Path;

use rustix::fs::Access;
use rustix::io::Errno;

/// Whether this user can write the file or folder, or create it if it is missing.
pub fn check_writable(path: &Path) -> Result<(), String> {
    for place in path.ancestors() {
        let entering = if place.is_dir() { Access::EXEC_OK } else { Access::empty() };
        match rustix::fs::access(place, Access::WRITE_OK | entering) {
            Err(Errno::NOENT) => {}
            Err(cause) => {
                return Err(format!(
                    "cannot write {}: {}",
                    place.display(),
                    io::Error::from(cause)
                ));
            }
            Ok(()) => break,
        }
    }
    Ok(())
}

/// Whether the path is, or would be, on tmpfs or ramfs.
pub fn is_in_memory(path: &Path) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    let found = path.ancestors().find_map(|place| rustix::fs::statfs(place).ok());
    found.is_some_and(|system| matches!(system.f_type as u32, TMPFS | RAMFS))
}
