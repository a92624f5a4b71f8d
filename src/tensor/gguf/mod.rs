//! Models in GGUF files, which are mapped and never loaded.

mod header;
#[cfg(test)]
pub mod tests;

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use regex::Regex;

use crate::tensor::Layout;
use crate::util::platform;
use crate::util::platform::FileMap;
use header::Header;

pub struct Model {
    /// As the user named it.
    pub path: PathBuf,
    /// In the order of the files.
    pub tensors: Vec<Tensor>,
    /// The metadata that is one whole number or flag, by key.
    numbers: HashMap<String, u64>,
}

#[derive(Clone)]
pub struct Tensor {
    /// With `%XX` for each byte that could upset a case id, a terminal or a shell.
    pub name: String,
    pub layout: Layout,
    file: Arc<FileMap>,
    span: Range<usize>,
}

impl Tensor {
    pub fn bytes(&self) -> &[u8] {
        &self.file[self.span.clone()]
    }
}

/// One file of a model.
struct Part {
    file: Arc<FileMap>,
    header: Header,
}

impl Part {
    fn open(path: &Path) -> Result<Self> {
        let file = platform::map_file(path).with_context(|| format!("cannot read {}", path.display()))?;
        let header = Header::parse(&file).with_context(|| path.display().to_string())?;
        Ok(Self { file: Arc::new(file), header })
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.header.numbers.get(key).copied()
    }

    /// All `count` parts of the model to which the file at `path` belongs.
    fn open_all(path: &Path, count: u64) -> Result<Vec<Self>> {
        static SUFFIX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)^(.*)-\d{5}-of-\d{5}(\.gguf)$").expect("the pattern is valid"));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let (_, [stem, extension]) = SUFFIX.captures(&name).map(|found| found.extract()).with_context(|| {
            let path = path.display();
            format!("{path} is one of {count} parts, which must be named NAME-00001-of-{count:05}.gguf and so on")
        })?;
        let open = |number: u64| {
            let path = path.with_file_name(format!("{stem}-{number:05}-of-{count:05}{extension}"));
            let part = Self::open(&path).with_context(|| format!("part {number} of the model's {count}"))?;
            let is_in_place = part.number("split.no") == Some(number - 1) && part.number("split.count") == Some(count);
            ensure!(is_in_place, "{} is named as part {number} of {count}, but holds another", path.display());
            Ok(part)
        };
        (1..=count).map(open).collect()
    }
}

impl Model {
    /// `path` may be any part of a split model.
    pub fn open(path: &Path) -> Result<Self> {
        let named = Part::open(path)?;
        let mut parts = match named.number("split.count") {
            Some(count) if count > 1 => Part::open_all(path, count)?,
            _ => vec![named],
        };
        let held: usize = parts.iter().map(|part| part.header.tensors.len()).sum();
        let stated = parts[0].number("split.tensors.count").unwrap_or(held as u64);
        ensure!(stated == held as u64, "{}: the model has {stated} tensors, but its parts hold {held}", path.display());

        let numbers = std::mem::take(&mut parts[0].header.numbers);
        let tensors = parts.into_iter().flat_map(|Part { file, header }| {
            let mapped = move |header::Entry { name, layout, span }| Tensor { name, layout, file: file.clone(), span };
            header.tensors.into_iter().map(mapped)
        });
        let model = Self { path: path.to_owned(), tensors: tensors.collect(), numbers };
        let mut names: Vec<&str> = model.tensors.iter().map(|tensor| tensor.name.as_str()).collect();
        names.sort_unstable();
        if let Some([name, _]) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            anyhow::bail!("{}: it is damaged: two tensors are named `{name}`", path.display());
        }
        Ok(model)
    }

    /// A number of the architecture, whose key is `llama.expert_used_count` or the like.
    pub fn hyperparameter(&self, name: &str) -> Option<u64> {
        let is_meant = |key: &str| key.split_once('.').is_some_and(|(_, rest)| rest == name);
        self.numbers.iter().filter(|(key, _)| is_meant(key)).map(|(_, number)| *number).max()
    }
}
