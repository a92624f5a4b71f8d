//! The ops and types of a build, by the numbers that it gives them.
//!
//! ggml exports no counts, and its name functions check no bounds. So each table is read up to the first entry that
//! cannot be its own, and no pointer is followed unless it leads into the library.

use std::ffi::{c_char, c_void};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::api::{Library, Symbol, function, string, symbol};
use crate::ggml::Source;
use crate::util::platform::module_at;

/// Forks number their own types from some hundreds on.
const MAX_ENTRIES: usize = 1024;
const MAX_BLOCK: usize = 1 << 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub ops: Vec<String>,
    pub unary_ops: Vec<String>,
    pub glu_ops: Vec<String>,
    pub types: Vec<TypeEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeEntry {
    pub id: i32,
    pub name: String,
    pub block_len: usize,
    pub block_bytes: usize,
}

/// The start of `struct ggml_type_traits`, as it has been since July 2024.
#[derive(Clone, Copy)]
#[repr(C)]
struct Traits {
    name: *const c_char,
    block_len: usize,
    interleave: usize,
    block_bytes: usize,
    is_quantised: u8,
    to_float: *const c_void,
}

/// The name at `text`, if that lies in the same library as `neighbour` and is a C identifier.
fn name_at(text: *const c_char, neighbour: *const c_void) -> Option<String> {
    (module_at(text.cast())? == module_at(neighbour)?).then_some(())?;
    // SAFETY: the library's memory is readable, and at worst a worker ends.
    let name = unsafe { string(text) };
    let is_identifier = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_identifier.then_some(name)
}

/// The names of an enum from 0 on, and perhaps those of a table that follows it in memory.
fn names(library: Library, namer: Symbol) -> impl Iterator<Item = String> {
    let address = library.find(namer);
    (0..MAX_ENTRIES as i32).map_while(move |number| {
        // SAFETY: the function takes an enum and returns the entry of a static array, at most one past a table's end.
        let text = unsafe { function::<unsafe extern "C" fn(i32) -> *const c_char>(address?)(number) };
        name_at(text, address?).filter(|name| !name.bytes().any(|byte| byte.is_ascii_lowercase()))
    })
}

/// Each live type, with its `to_float`, which is null if it has none.
pub fn types(library: Library) -> Result<Vec<(TypeEntry, *const c_void)>> {
    let address = library.find(symbol!(ggml_get_type_traits)).context("the build lacks ggml_get_type_traits")?;
    // SAFETY: every build has the types 0 and 1. Asking for no others keeps clear of the asserts of a debug build.
    let [first, second] = [0, 1].map(|id| unsafe { function::<unsafe extern "C" fn(i32) -> *const u8>(address)(id) });
    let (stride, home) = (second.addr().wrapping_sub(first.addr()), module_at(address));
    ensure!((size_of::<Traits>()..=256).contains(&stride), "the build's type traits have an unknown form");

    let mut types = Vec::new();
    for id in 0..MAX_ENTRIES {
        let entry = first.wrapping_add(id * stride);
        if module_at(entry.wrapping_add(stride - 1).cast()) != home {
            break;
        }
        // SAFETY: the entry lies in the library, and any bits are a `Traits`.
        let traits = unsafe { entry.cast::<Traits>().read_unaligned() };
        let Traits { block_len, block_bytes, to_float, .. } = traits;
        if (block_len, block_bytes) == (0, 0) {
            // A type that was removed, or a number that was never given.
            continue;
        }
        let is_plausible = [block_len, block_bytes].iter().all(|size| (1..=MAX_BLOCK).contains(size))
            && traits.interleave <= MAX_BLOCK
            && traits.is_quantised <= 1
            && (to_float.is_null() || module_at(to_float).is_some());
        let Some(name) = is_plausible.then(|| name_at(traits.name, address)).flatten() else { break };
        types.push((TypeEntry { id: id as i32, name, block_len, block_bytes }, to_float));
    }
    let starts_with_f32 = types.first().is_some_and(|(entry, _)| entry.name == "f32" && entry.block_bytes == 4);
    ensure!(starts_with_f32, "the build's type traits have an unknown form");
    Ok(types)
}

impl Inventory {
    /// The ops that `op` stands for, if its first parameter says which it is, and what they are called.
    pub fn members_of(&self, op: &str) -> Option<(&'static str, &[String])> {
        match op {
            "UNARY" => Some(("unary op", &self.unary_ops)),
            "GLU" => Some(("GLU op", &self.glu_ops)),
            _ => None,
        }
    }

    /// Loads only the base library, so no device starts.
    pub fn of(source: &Source) -> Result<Self> {
        let library = match source {
            Source::Libraries(libraries) => Library::load(&libraries.base)?,
            _ => Library::Bundled,
        };
        let namers = [symbol!(ggml_op_name), symbol!(ggml_unary_op_name), symbol!(ggml_glu_op_name)];
        let heads: Vec<String> = namers.iter().filter_map(|namer| names(library, *namer).next()).collect();
        let [ops, unary_ops, glu_ops] = namers.map(|namer| {
            let own = names(library, namer).enumerate().take_while(|(at, name)| *at == 0 || !heads.contains(name));
            own.map(|(_, name)| name).collect::<Vec<_>>()
        });
        ensure!(!ops.is_empty(), "the build does not name its ops");
        Ok(Self { ops, unary_ops, glu_ops, types: types(library)?.into_iter().map(|(entry, _)| entry).collect() })
    }
}
