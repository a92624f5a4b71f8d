//! The original bytes of weights that their buffer repacks.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::wire::{Channel, Request, Tensor, Upload};

#[derive(Default)]
pub struct Uploads {
    /// A file and an offset, by process, buffer and address.
    places: HashMap<[usize; 3], (Arc<File>, u64)>,
    /// By device and inode.
    models: HashMap<String, Arc<File>>,
    /// For weights that did not come from a mapped file.
    copies: Option<Arc<File>>,
}

/// From a process's list of mappings: the identity and path of the read-only file that holds these bytes, and their
/// offset in it.
fn mapping(maps: &str, from: usize, len: usize) -> Option<(String, &str, u64)> {
    maps.lines().find_map(|line| {
        let [range, access, offset, device, inode, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let (start, end) = range.split_once('-').and_then(|(start, end)| hex(start).zip(hex(end)))?;
        let (offset, path) = (hex(offset)?, path.trim_start());
        (start <= from && from + len <= end && access.starts_with("r-") && path.starts_with('/'))
            .then(|| (format!("{device} {inode}"), path, (offset + from - start) as u64))
    })
}

impl Uploads {
    /// Notes where the bytes can be had later, and lets the program go on.
    pub fn keep(&mut self, process: usize, upload: &Upload, channel: &mut Channel) -> Result<()> {
        let key = [process, upload.buffer, upload.address];
        self.places.remove(&key);
        if upload.is_whole {
            let place = match self.in_model(process, upload) {
                Some(place) => Some(place),
                None => self.copy(channel).context("cannot copy repacked weights to a temporary file")?,
            };
            self.places.extend(place.map(|place| (key, place)));
        }
        // If the program is gone, the next read shows it.
        let _ = channel.send(&Request::Resume);
        Ok(())
    }

    fn in_model(&mut self, process: usize, upload: &Upload) -> Option<(Arc<File>, u64)> {
        let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).ok()?;
        let (identity, path, offset) = mapping(&maps, upload.from, upload.len)?;
        if !self.models.contains_key(&identity) {
            self.models.insert(identity.clone(), Arc::new(File::open(path).ok()?));
        }
        Some((Arc::clone(&self.models[&identity]), offset))
    }

    fn copy(&mut self, channel: &mut Channel) -> Result<Option<(Arc<File>, u64)>> {
        let Ok(bytes) = channel.send(&Request::SendUpload).and_then(|()| channel.receive::<Vec<u8>>()) else {
            return Ok(None);
        };
        let mut file = self.copies.clone().map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
        let offset = file.seek(SeekFrom::End(0))?;
        file.write_all(&bytes)?;
        self.copies = Some(Arc::clone(&file));
        Ok(Some((file, offset)))
    }

    pub fn has(&self, process: usize, owner: &Tensor) -> bool {
        self.places.contains_key(&[process, owner.buffer, owner.address])
    }

    pub fn read(&self, process: usize, owner: &Tensor, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (file, start) = &self.places[&[process, owner.buffer, owner.address]];
        let read = (&**file).seek(SeekFrom::Start(start + offset as u64)).and_then(|_| (&**file).read_exact(bytes));
        read.with_context(|| format!("cannot read the weights `{}` from their file", owner.name))
    }
}

#[cfg(test)]
mod tests {
    use super::mapping;

    #[test]
    fn only_bytes_of_a_read_only_file_are_found_there() {
        let maps = "1000-3000 r--s 00004000 fe:00 77      /my models/a.gguf\n\
                    3000-4000 rw-p 00000000 fe:00 78      /b.gguf\n\
                    4000-5000 r--p 00000000 00:00 0 \n";
        assert_eq!(mapping(maps, 0x1800, 0x1800), Some(("fe:00 77".to_owned(), "/my models/a.gguf", 0x4800)));
        for (from, len) in [(0x1800, 0x1801), (0x3000, 1), (0x4000, 1)] {
            assert_eq!(mapping(maps, from, len), None);
        }
    }
}
