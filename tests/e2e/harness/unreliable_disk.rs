//! A library that is preloaded into a node, to stand between it and its disk.
//!
//! It counts the calls that change the data folder, and can kill the process at any of them, or
//! make them fail. It also keeps, in a ledger, what a power cut would be sure to leave: each file
//! and each folder's list of files, as they were when they were last synced.
//!
//! | In the ledger | |
//! |---|---|
//! | `INODE` | A link to the file, which keeps its number from being used again |
//! | `INODE.synced` | A file's bytes, or a line of `INODE NAME` for each entry of a folder |
//! | `fault` | Put there by the test: `write` or `sync`, for the calls that are to fail |
//! | `crash` | The call at which the process was killed |

#![cfg(target_os = "linux")]
#![allow(unsafe_code, clippy::missing_safety_doc, reason = "it stands in for the C library")]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

const EIO: c_int = 5;
const ENOSPC: c_int = 28;
const SIGKILL: c_int = 9;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *const c_void;
    safe fn __errno_location() -> &'static mut c_int;
    safe fn raise(signal: c_int) -> c_int;
}

struct Disk {
    folder: PathBuf,
    ledger: PathBuf,
    calls_left: u64,
}

static DISK: LazyLock<Mutex<Disk>> = LazyLock::new(|| {
    let [folder, ledger] = ["DISK_FOLDER", "DISK_LEDGER"].map(|it| env::var(it).unwrap().into());
    let calls_left = env::var("DISK_CRASH_AT").map_or(u64::MAX, |count| count.parse().unwrap());
    let disk = Disk { folder, ledger, calls_left };
    if fs::read_dir(&disk.ledger).unwrap().next().is_none() {
        disk.record_all(&disk.folder);
    }
    Mutex::new(disk)
});

thread_local! {
    /// The library's own calls pass straight through.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

impl Disk {
    fn record_all(&self, path: &Path) {
        self.record(path);
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .for_each(|it| self.record_all(&it.unwrap().path()));
    }

    fn record(&self, path: &Path) {
        let pin = |path: &Path| {
            let inode = path.metadata().ok()?.ino();
            let _ = fs::hard_link(path, self.ledger.join(inode.to_string()));
            Some(inode)
        };
        let Some(inode) = pin(path) else { return };
        let contents = match fs::read_dir(path) {
            Ok(entries) => {
                let line = |it: fs::DirEntry| {
                    Some(format!("{} {}\n", pin(&it.path())?, it.file_name().display()))
                };
                entries.flatten().filter_map(line).collect::<String>().into()
            }
            Err(_) => fs::read(path).unwrap(),
        };
        let draft = self.ledger.join("draft");
        fs::write(&draft, contents).unwrap();
        fs::rename(draft, self.ledger.join(format!("{inode}.synced"))).unwrap();
    }
}

/// Runs `real` unless the call is to fail. `partly` does some of it, before a crash or a failure.
fn intercept(
    kind: &str,
    path: impl Fn() -> PathBuf,
    real: impl Fn() -> isize,
    partly: impl Fn(),
) -> isize {
    if IS_INSIDE.replace(true) {
        return real();
    }
    let path = path();
    let outcome = path.is_absolute().then(|| DISK.lock().unwrap()).and_then(|mut disk| {
        let name = path.strip_prefix(&disk.folder).ok()?;
        disk.calls_left -= 1;
        if disk.calls_left == 0 {
            partly();
            fs::write(disk.ledger.join("crash"), format!("{kind} {}", name.display())).unwrap();
            raise(SIGKILL);
        }
        if fs::read_to_string(disk.ledger.join("fault")).is_ok_and(|fault| fault == kind) {
            partly();
            return Some(Err(if kind == "sync" { EIO } else { ENOSPC }));
        }
        // The ledger is all that a test's power cut goes by, so the real sync can be spared.
        (kind == "sync").then(|| disk.record(&path)).map(Ok)
    });
    IS_INSIDE.set(false);
    match outcome {
        None => real(),
        Some(Ok(())) => 0,
        Some(Err(code)) => {
            *__errno_location() = code;
            -1
        }
    }
}

fn path_of(descriptor: c_int) -> PathBuf {
    fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap_or_default()
}

/// Defines a function in place of the C library's, which it knows as `real`.
macro_rules! replace {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty, |$real:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($arg: $type),*) -> $result {
            const NEXT_LIBRARY: isize = -1;
            // SAFETY: the C library's function has this signature, and is given the caller's
            // arguments, or a shorter length.
            unsafe {
                let found = dlsym(NEXT_LIBRARY, concat!(stringify!($name), "\0").as_ptr().cast());
                let $real = std::mem::transmute::<*const c_void, unsafe extern "C" fn($($type),*) -> $result>(found);
                $body as $result
            }
        }
    )*};
}

replace! {
    fn write(file: c_int, bytes: *const u8, len: usize) -> isize, |real|
        intercept("write", || path_of(file), || real(file, bytes, len), || _ = real(file, bytes, len / 2));
    fn pwrite64(file: c_int, bytes: *const u8, len: usize, at: i64) -> isize, |real|
        intercept("write", || path_of(file), || real(file, bytes, len, at), || _ = real(file, bytes, len / 2, at));
    fn fsync(file: c_int) -> c_int, |real|
        intercept("sync", || path_of(file), || real(file) as isize, || ());
    fn fdatasync(file: c_int) -> c_int, |real|
        intercept("sync", || path_of(file), || real(file) as isize, || ());
    fn rename(from: *const c_char, to: *const c_char) -> c_int, |real|
        intercept("rename", || CStr::from_ptr(to).to_str().unwrap().into(), || real(from, to) as isize, || ());
    fn unlink(path: *const c_char) -> c_int, |real|
        intercept("unlink", || CStr::from_ptr(path).to_str().unwrap().into(), || real(path) as isize, || ());
}
