//! Compiled code on disk, which all workers and runs share. A cache that is damaged or cannot be written only costs time.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_128;

pub fn folder() -> Option<PathBuf> {
    let absolute = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let named = absolute("XDG_CACHE_HOME").or_else(|| absolute("LOCALAPPDATA"));
    Some(named.or_else(|| Some(absolute("HOME")?.join(".cache")))?.join("ggml-conform"))
}

/// A file that holds some bytes and then their hash. It is locked, so that one worker compiles while the others wait.
pub struct Entry(File);

impl Entry {
    pub fn open(path: &Path) -> Option<Self> {
        std::fs::create_dir_all(path.parent()?).ok()?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path).ok()?;
        // Where locks do not work, the hash still shows a write that is not whole.
        let _ = file.lock();
        let _ = file.set_modified(SystemTime::now());
        Some(Self(file))
    }

    pub fn read(&mut self) -> Option<Vec<u8>> {
        let mut stored = Vec::new();
        self.0.read_to_end(&mut stored).ok()?;
        let (bytes, hash) = stored.split_last_chunk()?;
        (xxh3_128(bytes) == u128::from_le_bytes(*hash)).then(|| bytes.to_vec())
    }

    pub fn write(mut self, bytes: &[u8]) {
        let whole = [bytes, &xxh3_128(bytes).to_le_bytes()].concat();
        let _ = self.0.set_len(0).and_then(|()| self.0.rewind()).and_then(|()| self.0.write_all(&whole));
    }
}

/// Deletes the entries of `folder` that were not opened for longest, until the rest take at most `limit` bytes.
pub fn trim(folder: &Path, limit: u64) {
    let describe = |entry: std::fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut entries: Vec<_> = std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe).collect();
    entries.sort_unstable();
    let mut total = 0;
    for (_, bytes, path) in entries.into_iter().rev() {
        total += bytes;
        if total > limit {
            let _ = std::fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_whole_entries_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/image");
        let open = || Entry::open(&path).unwrap();
        assert_eq!(open().read(), None);
        open().write(b"a long one");
        open().write(b"short");
        assert_eq!(open().read().unwrap(), b"short");
        std::fs::write(&path, &std::fs::read(&path).unwrap()[1..]).unwrap();
        assert_eq!(open().read(), None);
        assert!(Entry::open(&path.join("below a file")).is_none());
    }

    #[test]
    fn trimming_keeps_what_was_opened_last() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["a", "b", "c"].map(|name| folder.path().join(name));
        for (day, path) in (1..).zip(&paths) {
            Entry::open(path).unwrap().write(&[0; 84]);
            let file = File::options().write(true).open(path).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(86_400 * day)).unwrap();
        }
        Entry::open(&paths[0]);
        trim(folder.path(), 200);
        assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
    }
}
