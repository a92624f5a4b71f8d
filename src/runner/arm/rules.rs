//! A hash of what verdicts rest on besides the build, so that rows which were judged by other rules are not mixed.

use xxhash_rust::xxh3::Xxh3;

use super::Arm;
use crate::cases::Setup;
use crate::runner::Settings;
use crate::util::{data, text};

/// Of the profiles, variants and known findings, built in or the user's, for the `arms` of one device.
pub fn digest(settings: &Settings, arms: &[&Arm]) -> String {
    let mut digest = Xxh3::new();
    let mut add = |text: &str| text.lines().chain(["\0"]).for_each(|line| digest.update(line.as_bytes()));
    add(data::VARIANTS);
    data::PROFILES.files().chain(data::KNOWN.files()).filter_map(|file| file.contents_utf8()).for_each(&mut add);
    let paths = settings.profile.iter().chain(&settings.variant_file).chain(&settings.known);
    paths.filter(|path| path.is_file()).filter_map(|path| text::read(path).ok()).for_each(|text| add(&text));
    // A pipe cannot be read twice, so what was made of the files counts too.
    for arm in arms {
        let variant = arm.variant.clone().under(&Setup::default());
        let findings: Vec<_> = arm.findings.iter().map(|finding| [&finding.name, &finding.example]).collect();
        add(&format!("{:?}{variant:?}{findings:?}", arm.profile));
    }
    format!("xxh3:{:016x}", digest.digest())
}
