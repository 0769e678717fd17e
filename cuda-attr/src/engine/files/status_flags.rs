//! Reads and changes `O_DIRECT` on an open file. Other systems than Linux have no such flag.

#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
pub(crate) use linux::{make_direct, read, through_page_cache};

#[cfg(not(target_os = "linux"))]
pub(crate) fn make_direct(_: &std::fs::File) -> std::io::Result<()> {
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn through_page_cache<R>(_: &std::fs::File, body: impl FnOnce() -> R) -> R {
    body()
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::c_int;
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;
    use std::sync::{Mutex, MutexGuard, PoisonError};

    /// Clones of a file share its flags, so they are read and changed under a lock that its inode picks.
    fn lock_flags(file: &File) -> MutexGuard<'static, ()> {
        static LOCKS: [Mutex<()>; 61] = [const { Mutex::new(()) }; 61];
        let inode = file.metadata().map_or(0, |metadata| metadata.ino());
        LOCKS[inode as usize % LOCKS.len()].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(file: &File) -> c_int {
        // SAFETY: the file is open, and the command takes no pointer.
        unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFL) }.max(0)
    }

    fn set(file: &File, flags: c_int) -> io::Result<()> {
        // SAFETY: the file is open, and the command takes no pointer.
        match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, flags) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn read(file: &File) -> c_int {
        let _locked = lock_flags(file);
        get(file)
    }

    pub fn make_direct(file: &File) -> io::Result<()> {
        let _locked = lock_flags(file);
        set(file, get(file) | libc::O_DIRECT)
    }

    /// Runs `body` with `O_DIRECT` off. Other threads' calls meanwhile go through the page cache too, which is
    /// harmless.
    ///
    /// Opening the file a second time would lose `O_DSYNC` and need the permission to open it, and closing that second
    /// descriptor would release the process's `lockf` locks.
    pub fn through_page_cache<R>(
        file: &File,
        body: impl FnOnce() -> io::Result<R>,
    ) -> io::Result<R> {
        let _locked = lock_flags(file);
        let flags = get(file);
        set(file, flags & !libc::O_DIRECT)?;
        let result = body();
        set(file, flags).and(result)
    }
}
