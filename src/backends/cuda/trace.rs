//! What ran on the GPU, from CUPTI's callbacks on the calls that launch kernels and graphs.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::kernel_names;
use super::libraries::CUPTI;
use crate::util::platform;

/// What one call ran on the GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub kernels: Vec<String>,
    pub cublas: bool,
    pub replayed: bool,
}

/// How much a tracer tells.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Detail {
    /// Kernels have short names, and those that cuBLAS launched are told apart.
    Full,
    /// Kernels keep their symbols, which is faster, and enough to compare two calls.
    Symbols,
}

static DETAIL: OnceLock<Detail> = OnceLock::new();

fn has_full_detail() -> bool {
    DETAIL.get() != Some(&Detail::Symbols)
}

#[derive(Clone, Default)]
struct Launches {
    /// Distinct, in order.
    symbols: Vec<String>,
    cublas: bool,
}

impl Launches {
    fn add(&mut self, symbol: &str, by_cublas: bool) {
        self.cublas |= by_cublas;
        if self.symbols.iter().all(|known| known != symbol) {
            self.symbols.push(symbol.to_owned());
        }
    }
}

/// A graph launch names no kernels, so it is taken to run those of the latest capture.
#[derive(Default)]
struct Record {
    ran: Launches,
    captured: Launches,
    is_capturing: bool,
    has_captured: bool,
    has_launched_graph: bool,
}

impl Record {
    fn kernel(&mut self, symbol: &str, by_cublas: bool) {
        if self.is_capturing { &mut self.captured } else { &mut self.ran }.add(symbol, by_cublas);
    }

    /// Notes any other call of the driver or the runtime. Seeing one twice changes nothing.
    fn call(&mut self, function: &str) {
        if function.contains("StreamBeginCapture") {
            (self.captured, self.is_capturing, self.has_captured) = (Launches::default(), true, true);
        } else if function.contains("StreamEndCapture") {
            self.is_capturing = false;
        } else if function.contains("GraphLaunch") {
            self.has_launched_graph = true;
            self.captured.symbols.iter().for_each(|symbol| self.ran.add(symbol, self.captured.cublas));
        }
    }

    fn take(&mut self) -> Trace {
        let (ran, mut short) = (std::mem::take(&mut self.ran), Launches::default());
        let name = if has_full_detail() { kernel_names::shorten } else { str::to_owned };
        ran.symbols.iter().for_each(|symbol| short.add(&name(symbol), false));
        let replayed = self.has_launched_graph && !self.has_captured;
        (self.has_launched_graph, self.has_captured) = (false, false);
        Trace { kernels: short.symbols, cublas: ran.cublas, replayed }
    }
}

fn record() -> MutexGuard<'static, Record> {
    static RECORD: LazyLock<Mutex<Record>> = LazyLock::new(Mutex::default);
    RECORD.lock().unwrap_or_else(PoisonError::into_inner)
}

// From cupti_callbacks.h.
const DRIVER_DOMAIN: c_int = 1;
const RUNTIME_DOMAIN: c_int = 2;
const SITE_ENTER: c_int = 0;

/// The leading fields of `CUpti_CallbackData`.
#[repr(C)]
struct CallbackData {
    site: c_int,
    function: *const c_char,
    _parameters: *const c_void,
    _return_value: *mut c_void,
    /// Valid only in the launch of a kernel.
    symbol: *const c_char,
}

type Callback = unsafe extern "C" fn(*mut c_void, c_int, u32, *const CallbackData);
type Subscribe = unsafe extern "C" fn(*mut *mut c_void, Callback, *mut c_void) -> c_int;
type EnableDomain = unsafe extern "C" fn(u32, *mut c_void, c_int) -> c_int;
type ResultString = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;

thread_local! {
    /// Whether the driver has named the kernel of the runtime launch that is under way.
    static IS_NAMED: Cell<bool> = const { Cell::new(false) };
}

/// # Safety
///
/// `pointer` is null, or a C string that lives for `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a str> {
    // SAFETY: by the caller's word.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str().ok()).flatten()
}

unsafe extern "C" fn on_call(_: *mut c_void, domain: c_int, _: u32, data: *const CallbackData) {
    if domain != DRIVER_DOMAIN && domain != RUNTIME_DOMAIN {
        return;
    }
    // SAFETY: in these two domains CUPTI passes a `CUpti_CallbackData`, which lasts for the callback.
    let Some((data, function)) = (unsafe { data.as_ref().and_then(|data| Some((data, text(data.function)?))) }) else {
        return;
    };
    if !function.contains("LaunchKernel") && !function.contains("LaunchCooperativeKernel") {
        return record().call(function);
    }
    // The runtime launches through the driver. Its own callback counts only where the driver's did not come.
    if domain == RUNTIME_DOMAIN && (IS_NAMED.replace(false) || data.site == SITE_ENTER) {
        return;
    }
    // SAFETY: this is the launch of a kernel.
    if let Some(symbol) = unsafe { text(data.symbol) } {
        IS_NAMED.set(domain == DRIVER_DOMAIN);
        let by_cublas = has_full_detail() && (kernel_names::is_from_cublas(symbol) || is_inside_cublas());
        record().kernel(symbol, by_cublas);
    }
}

/// Whether cuBLAS or cuBLASLt is on this thread's stack. Where they are linked statically, only names tell.
fn is_inside_cublas() -> bool {
    let mut modules = platform::callers().into_iter().filter_map(|frame| platform::module_at(frame));
    modules.any(|module| platform::library_stem(&module.path).is_some_and(|stem| stem.starts_with("cublas")))
}

/// A process can start one, and it traces until the process ends.
pub struct Tracer(());

impl Tracer {
    pub fn start(detail: Detail) -> Result<Self> {
        DETAIL.get_or_init(|| detail);
        let cupti = CUPTI.require().context("--trace needs CUPTI")?;
        // SAFETY: the signatures are those of CUPTI's headers, and the library is never unloaded.
        unsafe {
            let describe = cupti.get::<ResultString>(b"cuptiGetResultString")?;
            let check = |status| {
                if status == 0 {
                    return Ok(());
                }
                let mut name = null();
                describe(status, &mut name);
                bail!("CUPTI cannot trace this process: {} ({status})", text(name).unwrap_or("unknown error"))
            };
            let mut subscriber = null_mut();
            check(cupti.get::<Subscribe>(b"cuptiSubscribe")?(&mut subscriber, on_call, null_mut()))?;
            for domain in [DRIVER_DOMAIN, RUNTIME_DOMAIN] {
                check(cupti.get::<EnableDomain>(b"cuptiEnableDomain")?(1, subscriber, domain))?;
            }
        }
        Ok(Self(()))
    }

    pub fn has_full_detail(&self) -> bool {
        has_full_detail()
    }

    /// What ran since the last call.
    pub fn take(&mut self) -> Trace {
        record().take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(kernels: &[&str], cublas: bool, replayed: bool) -> Trace {
        Trace { kernels: kernels.iter().map(ToString::to_string).collect(), cublas, replayed }
    }

    #[test]
    fn kernels_are_listed_once_and_in_order() {
        let mut record = Record::default();
        ["mul", "add", "mul"].iter().for_each(|symbol| record.kernel(symbol, false));
        assert_eq!(record.take(), trace(&["mul", "add"], false, false));
        assert_eq!(record.take(), Trace::default());
    }

    #[test]
    fn only_a_launch_without_a_capture_is_a_replay() {
        let mut record = Record::default();
        for (kernel, by_cublas) in [("gemm", true), ("add", false)] {
            record.call("cuStreamBeginCapture_v2");
            record.kernel(kernel, by_cublas);
            record.call("cuStreamEndCapture");
            record.call("cuGraphLaunch");
            assert_eq!(record.take(), trace(&[kernel], by_cublas, false));
            record.call("cudaGraphLaunch_ptsz");
            assert_eq!(record.take(), trace(&[kernel], by_cublas, true));
        }
    }
}
