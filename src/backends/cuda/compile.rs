//! Compiles the kernels with NVRTC, and keeps the result on disk.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_128;

use super::nvrtc::{Program, known_architectures, version};
use crate::util::cache;

/// In the order in which they build on each other.
const FILES: [(&str, &str); 4] = [
    ("common.cu", include_str!("kernels/common.cu")),
    ("formats.cu", include_str!("kernels/formats.cu")),
    ("products.cu", include_str!("kernels/products.cu")),
    ("elementwise.cu", include_str!("kernels/elementwise.cu")),
];

/// All kernels as one text. Files in `folder` replace the embedded ones of the same name.
pub fn source(folder: Option<&Path>) -> Result<String> {
    let replacement = |name| folder.map(|folder| folder.join(name)).filter(|path| path.exists());
    if let Some(folder) = folder {
        let names = FILES.map(|(name, _)| name);
        let replaces = names.into_iter().any(|name| replacement(name).is_some());
        ensure!(replaces, "{} is {}, which has none of {}", super::KERNEL_FOLDER, folder.display(), names.join(", "));
    }
    let part = |(name, embedded): (&'static str, &str)| {
        let text = replacement(name).map_or_else(|| Ok(embedded.to_owned()), |path| crate::util::text::read(&path))?;
        Ok(format!("#line 1 \"{name}\"\n{text}\n"))
    };
    FILES.into_iter().map(part).collect()
}

/// What the driver loads on a card of `architecture`.
pub fn image(source: &str, architecture: i32) -> Result<Vec<u8>> {
    let output = Output::choose(architecture, &known_architectures()?)?;
    let key = xxh3_128(format!("{} {:?} {source}", version()?, output.options()).as_bytes());
    let path = cache::folder().map(|folder| folder.join(format!("kernels-sm{architecture}-{key:032x}")));
    let mut entry = path.as_deref().and_then(cache::Entry::open);
    if let Some(image) = entry.as_mut().and_then(cache::Entry::read) {
        return Ok(image);
    }
    compile(source, output).inspect(|image| entry.into_iter().for_each(|entry| entry.write(image)))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Output {
    Cubin(i32),
    /// For a card that is newer than NVRTC. The driver compiles it further.
    Ptx(i32),
}

impl Output {
    fn choose(architecture: i32, known: &[i32]) -> Result<Self> {
        match known.iter().copied().filter(|&known| known <= architecture).max() {
            Some(nearest) if nearest == architecture => Ok(Self::Cubin(nearest)),
            Some(nearest) => Ok(Self::Ptx(nearest)),
            None => bail!("this NVRTC no longer compiles for sm_{architecture}; use that of an older CUDA toolkit"),
        }
    }

    /// NVRTC's defaults keep subnormals and round divisions correctly.
    fn options(self) -> [String; 3] {
        let architecture = match self {
            Self::Cubin(number) => format!("--gpu-architecture=sm_{number}"),
            Self::Ptx(number) => format!("--gpu-architecture=compute_{number}"),
        };
        [architecture, "--std=c++17".to_owned(), "--generate-line-info".to_owned()]
    }
}

fn compile(source: &str, output: Output) -> Result<Vec<u8>> {
    let program = Program::compile(source, c"kernels.cu", &output.options())?;
    program.output(if let Output::Ptx(_) = output { "PTX" } else { "CUBIN" })
}

#[cfg(test)]
mod tests {
    use super::super::plan::{GATES, WEIGHT_TYPES};
    use super::*;

    #[test]
    #[ignore = "needs NVRTC: put the folder that scripts/nvrtc prints on LD_LIBRARY_PATH"]
    fn every_kernel_compiles() {
        let typed = WEIGHT_TYPES.iter().flat_map(|ty| [format!("unpack_{ty}"), format!("single_token_{ty}")]);
        let plain = ["scatter", "scale", "add", "mul", "repeat", "add_id", "get_rows"].iter().chain(GATES);
        let kernels: Vec<String> = typed.chain(plain.map(|name| name.to_lowercase())).collect();
        for architecture in [75, 90] {
            let image = compile(&source(None).unwrap(), Output::Cubin(architecture)).unwrap();
            for kernel in &kernels {
                let section = format!(".text.{kernel}\0");
                assert!(memchr::memmem::find(&image, section.as_bytes()).is_some(), "sm_{architecture} lacks {kernel}");
            }
        }
    }

    #[test]
    #[ignore = "needs NVRTC: put the folder that scripts/nvrtc prints on LD_LIBRARY_PATH"]
    fn an_error_names_its_file_and_line() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("elementwise.cu"), "\nnonsense here;").unwrap();
        let error = compile(&source(Some(folder.path())).unwrap(), Output::Ptx(75)).unwrap_err();
        assert!(error.to_string().contains("elementwise.cu(2)"), "{error}");
    }

    #[test]
    fn a_folder_that_replaces_nothing_is_an_error() {
        assert!(source(Some(tempfile::tempdir().unwrap().path())).is_err());
    }

    #[test]
    fn a_card_newer_than_nvrtc_gets_ptx() {
        assert_eq!(Output::choose(90, &[75, 90]).unwrap(), Output::Cubin(90));
        assert_eq!(Output::choose(120, &[75, 90]).unwrap(), Output::Ptx(90));
        assert!(Output::choose(61, &[75, 90]).is_err());
    }
}
