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

/// Entries that start with the same whole multiple of this many bytes keep them once. NVIDIA's driver puts a dictionary of
/// 2 MiB before each pipeline, once a process has compiled many.
const SHARED_UNIT: usize = 1 << 20;

/// A file that holds the hash of its shared start, the other bytes, and the hash of all that. It is locked, so that one
/// worker compiles while the others wait.
pub struct Entry {
    file: File,
    folder: PathBuf,
}

impl Entry {
    pub fn open(path: &Path) -> Option<Self> {
        let folder = path.parent()?.to_owned();
        std::fs::create_dir_all(&folder).ok()?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path).ok()?;
        // Where locks do not work, the hash still shows a write that is not whole.
        let _ = file.lock();
        let _ = file.set_modified(SystemTime::now());
        Some(Self { file, folder })
    }

    fn shared(&self, hash: u128) -> Option<Self> {
        Self::open(&self.folder.join(format!("shared-{hash:032x}")))
    }

    fn load(&mut self) -> Option<Vec<u8>> {
        let mut stored = Vec::new();
        self.file.read_to_end(&mut stored).ok()?;
        let (bytes, hash) = stored.split_last_chunk()?;
        (xxh3_128(bytes) == u128::from_le_bytes(*hash)).then(|| bytes.to_vec())
    }

    fn store(mut self, bytes: &[u8]) {
        let whole = [bytes, &xxh3_128(bytes).to_le_bytes()].concat();
        let _ = self.file.set_len(0).and_then(|()| self.file.rewind()).and_then(|()| self.file.write_all(&whole));
    }

    pub fn read(&mut self) -> Option<Vec<u8>> {
        let stored = self.load()?;
        let (hash, rest) = stored.split_first_chunk()?;
        let hash = u128::from_le_bytes(*hash);
        let start = if hash == xxh3_128(&[]) { Vec::new() } else { self.shared(hash)?.load()? };
        Some([&start, rest].concat())
    }

    pub fn write(self, bytes: &[u8]) {
        let (start, rest) = bytes.split_at(bytes.len() / SHARED_UNIT * SHARED_UNIT);
        let hash = xxh3_128(start);
        if let Some(shared) = (!start.is_empty()).then(|| self.shared(hash)).flatten() {
            shared.store(start);
        }
        self.store(&[&hash.to_le_bytes(), rest].concat());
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
    fn a_long_common_start_is_kept_once() {
        let folder = tempfile::tempdir().unwrap();
        let (open, bytes) = (
            |end: u8| Entry::open(&folder.path().join(end.to_string())),
            |end| [vec![7; 2 * SHARED_UNIT], vec![end]].concat(),
        );
        (0..3).for_each(|end| open(end).unwrap().write(&bytes(end)));
        trim(folder.path(), 3 * SHARED_UNIT as u64);
        assert!((0..3).all(|end| open(end).unwrap().read() == Some(bytes(end))));
    }

    #[test]
    fn trimming_keeps_what_was_opened_last() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["a", "b", "c"].map(|name| folder.path().join(name));
        for (day, path) in (1..).zip(&paths) {
            Entry::open(path).unwrap().write(&[0; 68]);
            let file = File::options().write(true).open(path).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(86_400 * day)).unwrap();
        }
        Entry::open(&paths[0]);
        trim(folder.path(), 200);
        assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
    }
}
