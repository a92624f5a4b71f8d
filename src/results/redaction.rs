//! Keeps the user's name and secrets out of a run's info and rows. Doing so twice changes nothing.

use std::borrow::Cow;
use std::path::Path;

use super::run_info::own_command;
use super::{Row, RunInfo, Subject};
use crate::ggml::provenance::Provenance;
use crate::util::{platform, redact};

fn hide(text: &mut String) {
    if let Cow::Owned(hidden) = redact::text(text) {
        *text = hidden;
    }
}

/// A command is quoted anew, so that a shell still expands its `~`.
fn hide_in_command(command: &mut String) {
    if redact::text(command) != *command {
        *command = shlex::split(command).map_or_else(|| redact::text(command).into(), |words| own_command(&words));
    }
}

impl Subject {
    /// The build's folder, unless that is a prefix such as `/usr`, whose libraries are known by their whole paths.
    fn own_folder(&self) -> Option<&Path> {
        let Provenance { folder, libraries, .. } = &self.provenance;
        let holds_system = |folder: &Path| {
            libraries
                .iter()
                .any(|library| library.path.starts_with(folder) && platform::is_system_library(&library.path))
        };
        folder.as_deref().filter(|folder| !holds_system(folder))
    }

    /// Paths start at `~`, or else at the name of the build's folder if they lie in it.
    pub fn redact_text(&self, text: &str) -> String {
        match self.own_folder() {
            Some(folder) => redact::text(&redact::from_folder(text, folder)).into(),
            None => redact::text(text).into(),
        }
    }

    /// `provenance` as reports store it. This waits for its hashes, since a redacted path cannot be read.
    pub fn redact_provenance(&self, provenance: &Provenance) -> Provenance {
        let folder = provenance.folder.as_ref().map(|folder| folder.to_string_lossy().into_owned().into());
        let mut provenance = provenance.clone();
        provenance.folder = folder;
        let json = serde_json::to_string(&provenance).expect("its paths are text");
        serde_json::from_str(&redact::json(&json, |text| self.redact_text(text))).expect("only strings have changed")
    }

    fn redact(&mut self) {
        self.device.source = self.redact_text(&self.device.source);
        self.variants.iter_mut().chain([&mut self.profile]).for_each(hide);
        for (name, value) in &mut self.inherited {
            *value = redact::paths(redact::variable(name, value)).into();
        }
        hide_in_command(&mut self.command);
    }

    /// As reports store it.
    pub fn published(&self) -> Self {
        let mut subject = self.clone();
        subject.redact();
        Self { provenance: self.redact_provenance(&self.provenance), ..subject }
    }
}

impl RunInfo {
    /// All but the provenance, which is redacted when it is shown or stored.
    pub fn redact(&mut self) {
        self.subjects.iter_mut().for_each(Subject::redact);
        self.gaps.iter_mut().chain(&mut self.file_gaps).for_each(hide);
    }

    /// As reports store it.
    pub fn published(&self) -> Self {
        let mut info = Self { subjects: self.subjects.iter().map(Subject::published).collect(), ..self.clone() };
        info.redact();
        info
    }

    pub fn redact_row(&self, row: &mut Row) {
        match self.subject(&row.device) {
            _ if row.reason.is_empty() => {}
            Some(subject) => row.reason = subject.redact_text(&row.reason),
            None => hide(&mut row.reason),
        }
        [&mut row.variant, &mut row.profile].into_iter().for_each(hide);
        hide_in_command(&mut row.command);
    }
}
