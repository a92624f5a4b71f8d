//! The container: byte arrays named by their hashes, one of which lists the entries.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use safetensors::tensor::Metadata;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::graph::RawGraph;
use crate::util::platform::{self, FileMap};
use crate::util::text::excerpt;

const EXTENSION: &str = "capture";
pub const FORMAT: &str = "ggml-conform capture";
pub const VERSION: u32 = 1;

/// The array that has a line of JSON for each entry. The metadata have its hash under the same key.
pub const ENTRIES: &str = "entries";

/// Where in a program's run an entry is from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Label {
    /// The name of the result's tensor.
    pub name: String,
    pub layer: Option<usize>,
    /// `prefill` or `decode`.
    pub phase: Option<String>,
    pub device: String,
    /// The place of the entry's last node among all nodes of the run, over all its graphs.
    pub position: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub label: Label,
    pub graph: RawGraph,
    /// The array of each input, in the graph's order.
    pub inputs: Vec<String>,
    /// The array of the device's result, if it gave one.
    pub output: Option<String>,
}

pub fn array_name(hash: u128) -> String {
    format!("{hash:032x}")
}

/// By its extension, or by the start of a safetensors file, since an attachment may have been renamed.
pub fn is_capture(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION))
        || platform::map_file(path).is_ok_and(|file| matches!(file[..], [_, _, _, _, 0, 0, 0, 0, b'{', ..]))
}

pub struct Contents {
    file: FileMap,
    arrays: HashMap<String, Range<usize>>,
}

impl Contents {
    pub fn open(path: &Path) -> Result<Self> {
        let file = platform::map_file(path)?;
        let (start, header) = header(&file)?;
        let fact = |key: &str| header.metadata().as_ref().and_then(|facts| facts.get(key)).map(String::as_str);
        ensure!(fact("format") == Some(FORMAT), "it is a safetensors file, but none that `audit` saved");
        let version = fact("version").and_then(|text| text.parse::<u32>().ok()).filter(|version| *version > 0);
        let version = version.context("it is damaged: it has no version")?;
        ensure!(
            version <= VERSION,
            "it has format version {version}, and this ggml-conform reads up to {VERSION}; use a newer ggml-conform"
        );
        let (size, whole) = (file.len(), start.saturating_add(header.data_len()));
        ensure!(size >= whole, "it is cut short: it has {size} of {whole} bytes");
        ensure!(size == whole, "it is damaged: it has {size} bytes, where its header says {whole}");

        let span = |(first, end): (usize, usize)| start + first..start + end;
        let arrays: HashMap<_, _> =
            header.tensors().into_iter().map(|(name, info)| (name, span(info.data_offsets))).collect();
        ensure!(arrays.contains_key(ENTRIES), "it is damaged: it has no list of entries");
        let is_damaged = |(name, span): &(&String, &Range<usize>)| {
            let hash = if *name == ENTRIES { fact(ENTRIES) } else { Some(name.as_str()) };
            hash != Some(&array_name(xxh3_128(&file[(*span).clone()])))
        };
        if let Some((_, span)) = arrays.par_iter().filter(is_damaged).min_by_key(|(_, span)| span.start) {
            bail!("it is damaged: the bytes from {} to {} do not match their hash", span.start, span.end);
        }
        Ok(Self { file, arrays })
    }

    pub fn array(&self, name: &str) -> Result<&[u8]> {
        let span = self.arrays.get(name).with_context(|| format!("the array `{}` is missing", excerpt(name)))?;
        Ok(&self.file[span.clone()])
    }

    pub fn records(&self) -> impl Iterator<Item = Result<Record>> {
        let lines = self.array(ENTRIES).expect("it was found on opening");
        serde_json::Deserializer::from_slice(lines).into_iter().map(|record| Ok(record?))
    }
}

/// Also gives the offset of the data. The crate's own reader would not say how much of a cut file is left.
fn header(file: &[u8]) -> Result<(usize, Metadata)> {
    ensure!(!file.is_empty(), "it is empty");
    let Some((length, rest @ [b'{', ..])) = file.split_first_chunk() else {
        bail!("it does not start like a file that `audit` saved");
    };
    let text = usize::try_from(u64::from_le_bytes(*length)).ok().and_then(|length| rest.get(..length));
    let text = text.with_context(|| format!("it is cut short: it ends in its header, after {} bytes", file.len()))?;
    let header = serde_json::from_slice(text).context("it is damaged: its header cannot be read")?;
    Ok((length.len() + text.len(), header))
}
