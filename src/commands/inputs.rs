//! The files that a command reads, which its output must never replace.

use std::path::{Path, PathBuf};

use crate::cases::Selection;
use crate::runner::Settings;

#[derive(Default)]
pub struct InputFiles(Vec<PathBuf>);

impl InputFiles {
    pub fn of(settings: &Settings, selection: &Selection) -> Self {
        let files = Self::default().and(&settings.variant_file).and(&settings.profile).and(&settings.known);
        files.and(&selection.cases).and_model(selection.model.as_deref())
    }

    pub fn and(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.0.extend(paths.into_iter().map(|path| path.as_ref().to_owned()));
        self
    }

    /// A split model is named by one part, and the others lie beside it with the same extension.
    pub fn and_model(self, model: Option<&Path>) -> Self {
        let folder = model.and_then(|model| std::path::absolute(model).ok()?.parent()?.read_dir().ok());
        let beside = folder.into_iter().flatten().flatten().map(|entry| entry.path());
        let is_part = |path: &PathBuf| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
        self.and(model).and(beside.filter(is_part))
    }

    pub fn paths(&self) -> Vec<&Path> {
        self.0.iter().map(PathBuf::as_path).collect()
    }
}
