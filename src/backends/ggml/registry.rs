//! Loads one backend of a build, and asks it what it offers.

use std::ffi::{CStr, c_char, c_void};
use std::io::Write;

use anyhow::{Context, Result, ensure};

use super::vulkan;
use crate::backends::cuda;
use crate::ggml::api::{Api, Feature, Handle, Library, function, string, symbol};
use crate::ggml::functions::ggml_version;
use crate::ggml::{Device, HOST_BACKENDS, Source};

pub struct Registry {
    pub api: Api,
    /// The library that holds the backend.
    pub plugin: Library,
    handle: Handle,
    pub score: i32,
}

/// Keeps warnings and errors, which explain a crash, and drops the chatter.
unsafe extern "C" fn log(level: i32, text: *const c_char, _: Handle) {
    const WARNING_OR_ERROR: [i32; 2] = [3, 4];
    // SAFETY: ggml passes a C string.
    let text = unsafe { string(text) };
    vulkan::note(&text);
    if WARNING_OR_ERROR.contains(&level) {
        let _ = writeln!(std::io::stderr(), "{text}");
    }
}

impl Registry {
    /// `None` if the plugin says that it cannot run on this processor.
    pub fn load(source: &Source) -> Result<Option<Self>> {
        let base = match source {
            Source::Libraries(libraries) => Library::load(&libraries.base)?,
            _ => Library::Bundled,
        };
        let api = Api::resolve(base)?;
        // SAFETY: the callback has the type that ggml expects, and uses no user data.
        unsafe { (api.ggml_log_set)(log, std::ptr::null_mut()) };

        let (plugin, score, entry) = match source {
            Source::Libraries(libraries) => {
                let plugin = Library::load(&libraries.plugin)?;
                let linked = || plugin.find_named(&libraries.linked_entry_point());
                (
                    plugin,
                    plugin.find_named("ggml_backend_score"),
                    plugin.find_named("ggml_backend_init").or_else(linked),
                )
            }
            _ => (base, None, base.find(symbol!(ggml_backend_cpu_reg))),
        };
        // SAFETY: these are the signatures of ggml's plugin interface.
        let score = score.map_or(1, |address| unsafe { function::<unsafe extern "C" fn() -> i32>(address)() });
        if score == 0 {
            return Ok(None);
        }
        // SAFETY: as above.
        let handle = unsafe {
            function::<unsafe extern "C" fn() -> Handle>(entry.context("it has no entry point of a ggml backend")?)()
        };
        ensure!(!handle.is_null(), "the backend did not start");
        Ok(Some(Self { api, plugin, handle, score }))
    }

    pub fn extension(&self, name: &CStr) -> Option<*const c_void> {
        // SAFETY: the registry is live.
        Some(unsafe { (self.api.ggml_backend_reg_get_proc_address)(self.handle, name.as_ptr()) })
            .filter(|address| !address.is_null())
    }

    pub fn device(&self, index: usize) -> Option<Handle> {
        // SAFETY: the registry is live, and the index is checked first.
        unsafe {
            (index < (self.api.ggml_backend_reg_dev_count)(self.handle))
                .then(|| (self.api.ggml_backend_reg_dev_get)(self.handle, index))
        }
    }

    /// Each with its value.
    pub fn features(&self) -> Vec<(String, String)> {
        let Some(address) = self.extension(c"ggml_backend_get_features") else { return Vec::new() };
        // SAFETY: the function returns a static array that ends in an entry without a name.
        unsafe {
            let first = function::<unsafe extern "C" fn(Handle) -> *const Feature>(address)(self.handle);
            let features = (0..).map(|index| &*first.add(index)).take_while(|feature| !feature.name.is_null());
            features.map(|feature| (string(feature.name), string(feature.value))).collect()
        }
    }

    fn version(&self) -> Option<String> {
        let version = self.api.library.get(ggml_version).ok()?;
        // SAFETY: it returns a static string, or null in some forks.
        Some(unsafe { string(version()) }).filter(|version| !version.is_empty())
    }

    pub fn devices(&self, source: &Source) -> Vec<Device> {
        let describe = |(index, handle): (usize, Handle)| {
            // SAFETY: the registry and its devices are live, and the strings are theirs.
            let (backend, name, description, kind) = unsafe {
                (
                    string((self.api.ggml_backend_reg_name)(self.handle)),
                    string((self.api.ggml_backend_dev_name)(handle)),
                    string((self.api.ggml_backend_dev_description)(handle)),
                    (self.api.ggml_backend_dev_type)(handle),
                )
            };
            // Type 2 is an integrated GPU in newer builds, and an accelerator such as BLAS in older ones.
            let is_gpu = matches!(kind, 1 | 2) && !HOST_BACKENDS.contains(&backend.as_str());
            let versions = self.version().map(|version| ("ggml".to_owned(), version)).into_iter().collect();
            let mut device = Device {
                source: source.clone(),
                index,
                name,
                backend,
                description,
                is_gpu,
                capability: None,
                peak_bandwidth: None,
                features: self.features().into_iter().filter(|(_, value)| value != "0").map(|(name, _)| name).collect(),
                versions,
                remote_names: None,
            };
            if device.is_cuda() {
                cuda::describe(&mut device);
            } else if device.is_vulkan() {
                device.features.extend(vulkan::features(index));
            }
            device
        };
        (0..).map_while(|index| self.device(index)).enumerate().map(describe).collect()
    }
}
