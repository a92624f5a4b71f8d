//! Gives each compute pipeline of ggml-vulkan a `VkPipelineCache` on disk, so that one worker compiles it for all.
//!
//! Compiling takes nearly all the time of a run, and NVIDIA's driver gives each of several processes a cache of its own.
//! The driver looks a pipeline up by its own key, and ours only chooses the file, so a wrong key costs no more than time.
//!
//! `build.rs` exports `vkGetInstanceProcAddr` from this program, so the plugin finds that before the loader's.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::ggml::api::{Handle, Library, function};
use crate::util::cache;

/// `full` under all variants leaves some hundred MiB.
const KEPT_BYTES: u64 = 2 << 30;
const SUCCESS: i32 = 0;
const STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO: i32 = 17;

type Address = *const c_void;
type GetProcAddr = unsafe extern "C" fn(Handle, *const c_char) -> Address;
type Create = unsafe extern "C" fn(Handle, *const BytesInfo, Address, *mut u64) -> i32;
type CreatePipelines = unsafe extern "C" fn(Handle, u64, u32, *const PipelineInfo, Address, *mut u64) -> i32;
type GetCacheData = unsafe extern "C" fn(Handle, u64, *mut usize, *mut u8) -> i32;
type Destroy = unsafe extern "C" fn(Handle, u64, Address);

/// `VkShaderModuleCreateInfo` and `VkPipelineCacheCreateInfo`.
#[repr(C)]
struct BytesInfo {
    kind: i32,
    next: Address,
    flags: u32,
    size: usize,
    bytes: *const u8,
}

/// The start of `VkComputePipelineCreateInfo`.
#[repr(C)]
struct PipelineInfo {
    kind: i32,
    next: Address,
    flags: u32,
    stage: StageInfo,
}

/// `VkPipelineShaderStageCreateInfo`.
#[repr(C)]
struct StageInfo {
    kind: i32,
    next: Address,
    flags: u32,
    stage: u32,
    module: u64,
    name: *const c_char,
    specialization: *const SpecializationInfo,
}

/// `VkSpecializationInfo`.
#[repr(C)]
struct SpecializationInfo {
    entry_count: u32,
    entries: Address,
    size: usize,
    bytes: *const u8,
}

static LOADER: OnceLock<Option<GetProcAddr>> = OnceLock::new();
static INSTANCE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
/// The hash of each shader module's code.
static MODULES: Mutex<BTreeMap<u64, u128>> = Mutex::new(BTreeMap::new());

fn folder() -> Option<PathBuf> {
    Some(cache::folder()?.join("vulkan"))
}

/// Drops the pipelines that were not used for longest, if a backend has asked for Vulkan.
pub fn trim() {
    LOADER.get().and_then(|_| folder()).inspect(|folder| cache::trim(folder, KEPT_BYTES));
}

#[unsafe(export_name = "vkGetInstanceProcAddr")]
unsafe extern "C" fn get_instance_proc_addr(instance: Handle, name: *const c_char) -> Address {
    let find = || Library::load("libvulkan.so.1".as_ref()).ok()?.find_named("vkGetInstanceProcAddr");
    // SAFETY: this is the signature of that function.
    let Some(loader) = LOADER.get_or_init(|| find().map(|address| unsafe { function(address) })) else { return null() };
    // SAFETY: these are the caller's arguments for this very function.
    let (address, name) = unsafe { (loader(instance, name), CStr::from_ptr(name)) };
    let ours = match name.to_bytes() {
        _ if address.is_null() || instance.is_null() => return address,
        b"vkCreateShaderModule" => create_shader_module as Create as Address,
        b"vkCreateComputePipelines" => create_compute_pipelines as CreatePipelines as Address,
        _ => return address,
    };
    INSTANCE.store(instance, Relaxed);
    ours
}

/// # Safety
/// `F` must be the type of `name`, a function of Vulkan 1.0, and the instance must be live.
unsafe fn real<F: Copy>(name: &CStr) -> F {
    let loader = LOADER.get().copied().flatten().expect("it has given out the function that asks");
    // SAFETY: the caller's promise.
    unsafe { function(loader(INSTANCE.load(Relaxed), name.as_ptr())) }
}

/// # Safety
/// `start` must point to `size` bytes, unless there are none.
unsafe fn bytes<'a>(start: *const u8, size: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if size == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, size) } }
}

unsafe extern "C" fn create_shader_module(
    device: Handle,
    info: *const BytesInfo,
    allocator: Address,
    module: *mut u64,
) -> i32 {
    // SAFETY: the arguments are valid for the real function, which gives a module if it succeeds.
    unsafe {
        let status = real::<Create>(c"vkCreateShaderModule")(device, info, allocator, module);
        if status == SUCCESS {
            let hash = xxh3_128(bytes((*info).bytes, (*info).size));
            MODULES.lock().expect("no holder panics").insert(*module, hash);
        }
        status
    }
}

/// A `VkPipelineCache` of a live device.
struct PipelineCache {
    device: Handle,
    handle: u64,
}

impl PipelineCache {
    /// # Safety
    /// `device` must outlive it, and `data` be empty or what [`Self::data`] has given.
    unsafe fn new(device: Handle, data: &[u8]) -> Option<Self> {
        let (kind, mut handle) = (STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, 0);
        let info = BytesInfo { kind, next: null(), flags: 0, size: data.len(), bytes: data.as_ptr() };
        // SAFETY: the caller's promise.
        let status = unsafe { real::<Create>(c"vkCreatePipelineCache")(device, &info, null(), &mut handle) };
        (status == SUCCESS).then(|| Self { device, handle })
    }

    fn data(&self) -> Option<Vec<u8>> {
        // SAFETY: the cache is live, and the second call gets as much room as the first asks for.
        unsafe {
            let (get, mut size) = (real::<GetCacheData>(c"vkGetPipelineCacheData"), 0);
            let mut data = (get(self.device, self.handle, &mut size, null_mut()) == SUCCESS).then(|| vec![0; size])?;
            let status = get(self.device, self.handle, &mut size, data.as_mut_ptr());
            data.truncate(size);
            (status == SUCCESS).then_some(data)
        }
    }
}

impl Drop for PipelineCache {
    fn drop(&mut self) {
        // SAFETY: nothing else has the cache.
        unsafe { real::<Destroy>(c"vkDestroyPipelineCache")(self.device, self.handle, null()) }
    }
}

/// # Safety
/// The arguments must be valid for `vkCreateComputePipelines`.
unsafe fn entry_of(device: Handle, info: &PipelineInfo) -> Option<cache::Entry> {
    let mut key = Xxh3::new();
    key.update(&MODULES.lock().expect("no holder panics").get(&info.stage.module)?.to_le_bytes());
    // SAFETY: the caller's promise.
    unsafe {
        // The data of an empty cache name the card and the driver's version.
        key.update(&PipelineCache::new(device, &[])?.data()?);
        key.update(info.stage.specialization.as_ref().map_or(&[], |constants| bytes(constants.bytes, constants.size)));
    }
    cache::Entry::open(&folder()?.join(format!("{:032x}", key.digest128())))
}

unsafe extern "C" fn create_compute_pipelines(
    device: Handle,
    own_cache: u64,
    count: u32,
    infos: *const PipelineInfo,
    allocator: Address,
    pipelines: *mut u64,
) -> i32 {
    // SAFETY: the arguments are valid for the real function, and an entry holds only what this device has given.
    unsafe {
        let real = real::<CreatePipelines>(c"vkCreateComputePipelines");
        let create = |cache| real(device, cache, count, infos, allocator, pipelines);
        let entry = (own_cache == 0 && count == 1).then(|| entry_of(device, &*infos)).flatten();
        let Some(mut entry) = entry else { return create(own_cache) };
        let stored = entry.read().unwrap_or_default();
        let Some(cache) = PipelineCache::new(device, &stored) else { return create(own_cache) };
        let status = create(cache.handle);
        if let Some(data) = cache.data().filter(|data| status == SUCCESS && data.len() > stored.len()) {
            entry.write(&data);
        }
        status
    }
}
