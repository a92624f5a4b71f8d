//! Writes a capture entry by entry.
//!
//! The header of a safetensors file comes first, so the data wait in nameless files beside the destination.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, tempfile_in};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::draft::Draft;
use super::format::{ENTRIES, FORMAT, Label, Record, VERSION, array_name};
use super::indices;
use crate::graph::Graph;
use crate::graph::inputs::Inputs;

/// Keeps the header within the 100 MB that readers of safetensors accept.
const MAX_ARRAYS: usize = 750_000;

/// A file that only grows, and that a failed write leaves as it was.
struct Spool {
    file: File,
    len: u64,
}

impl Spool {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.seek(io::SeekFrom::Start(self.len))?;
        self.file.write_all(bytes)?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    fn copy_to(&mut self, target: &mut File) -> io::Result<()> {
        self.file.rewind()?;
        io::copy(&mut (&self.file).take(self.len), target).map(drop)
    }
}

/// Nothing is at the destination, or changes there, before [`Self::finish`].
pub struct CaptureWriter {
    path: PathBuf,
    data: Spool,
    /// The hash and size of each array in `data`.
    arrays: Vec<(u128, u64)>,
    stored: HashSet<u128>,
    lines: Spool,
    hash_of_lines: Xxh3,
    entries: usize,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl CaptureWriter {
    pub fn create(path: &Path) -> Result<Self> {
        ensure!(path.is_file() || !path.exists(), "{}: it is not a regular file", cannot_write(path));
        // A link keeps pointing at its file.
        let path = if path.is_symlink() { path.canonicalize() } else { Ok(path.to_owned()) }
            .with_context(|| cannot_write(path))?;
        let spool = || tempfile_in(folder_of(&path)).map(|file| Spool { file, len: 0 });
        let (data, lines) = spool().and_then(|data| Ok((data, spool()?))).with_context(|| cannot_write(&path))?;
        let (arrays, stored, hash_of_lines) = Default::default();
        Ok(Self { path, data, arrays, stored, lines, hash_of_lines, entries: 0 })
    }

    /// `output` is the device's result in logical order, if it gave one. After an error the earlier entries still stand.
    pub fn add(&mut self, label: Label, graph: &Graph, inputs: &Inputs, output: Option<&[u8]>) -> Result<()> {
        indices::check(graph, |node| inputs.bytes(node))?;
        let result = graph.result().layout;
        let is_whole = |output: &[u8]| output.len() == result.rows() * result.row_bytes();
        ensure!(output.is_none_or(is_whole), "the result of {} has the wrong size", label.name);
        let draft = indices::without_token_ids(Draft::of(graph, inputs))?;
        let inputs = draft.input_bytes().map(|bytes| self.store(bytes)).collect::<Result<_>>()?;
        let output = output.map(|bytes| self.store(bytes)).transpose()?;

        let mut line = serde_json::to_vec(&Record { label, graph: draft.graph, inputs, output })?;
        line.push(b'\n');
        self.lines.append(&line).with_context(|| cannot_write(&self.path))?;
        self.hash_of_lines.update(&line);
        self.entries += 1;
        Ok(())
    }

    fn store(&mut self, bytes: &[u8]) -> Result<String> {
        let hash = xxh3_128(bytes);
        if !self.stored.contains(&hash) {
            ensure!(self.arrays.len() < MAX_ARRAYS, "{} is full: it has {MAX_ARRAYS} tensors", self.path.display());
            self.data.append(bytes).with_context(|| cannot_write(&self.path))?;
            self.arrays.push((hash, bytes.len() as u64));
            self.stored.insert(hash);
        }
        Ok(array_name(hash))
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    /// Puts the file in place, with the entries so far, and gives its size.
    pub fn finish(mut self) -> Result<u64> {
        self.assemble().with_context(|| cannot_write(&self.path))
    }

    fn assemble(&mut self) -> io::Result<u64> {
        let mut draft = NamedTempFile::new_in(folder_of(&self.path))?;
        let file = draft.as_file_mut();
        self.write_header(file)?;
        self.data.copy_to(file)?;
        self.lines.copy_to(file)?;
        let size = file.stream_position()?;
        draft.persist(&self.path)?;
        Ok(size)
    }

    fn write_header(&self, file: &mut File) -> io::Result<()> {
        let (mut text, hash) = (BufWriter::new(&*file), array_name(self.hash_of_lines.digest128()));
        text.write_all(&[0; 8])?;
        write!(text, r#"{{"__metadata__":{{"format":"{FORMAT}","version":"{VERSION}","{ENTRIES}":"{hash}"}}"#)?;
        let (arrays, mut end) = (self.arrays.iter().map(|&(hash, size)| (array_name(hash), size)), 0);
        for (name, size) in arrays.chain([(ENTRIES.to_owned(), self.lines.len)]) {
            write!(text, r#","{name}":{{"dtype":"U8","shape":[{size}],"data_offsets":[{end},{}]}}"#, end + size)?;
            end += size;
        }
        text.write_all(b"}")?;
        let start = text.stream_position()?;
        text.rewind()?;
        text.write_all(&(start - 8).to_le_bytes())?;
        text.seek(io::SeekFrom::Start(start)).map(drop)
    }
}
