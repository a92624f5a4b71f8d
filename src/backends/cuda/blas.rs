//! Matrix products by cuBLAS.

use std::ffi::c_int;
use std::ptr::{self, null_mut};

use anyhow::{Context, Result, bail};
use cudarc::cublas::sys::{self, cublasComputeType_t as Compute, cublasStatus_t as Status, cudaDataType_t as Data};
use libloading::Library;

use super::driver::{Address, Buffer, Check, Gpu};
use super::libraries::{self, CUBLAS};
use super::plan::Format;
use crate::backends::OutOfMemory;

/// What cuBLAS recommends for the largest cards.
const WORKSPACE_BYTES: usize = 32 << 20;

impl Check for Status {
    fn check(self, call: &str) -> Result<()> {
        match self {
            Self::CUBLAS_STATUS_SUCCESS => Ok(()),
            Self::CUBLAS_STATUS_ALLOC_FAILED => bail!(OutOfMemory),
            _ => bail!("{call} failed with {self:?}"),
        }
    }
}

fn version_of(library: &Library) -> Option<String> {
    // SAFETY: this is the signature of cublasGetProperty, whose properties 0 to 2 are the parts of the version.
    let get = unsafe { library.get::<unsafe extern "C" fn(c_int, *mut c_int) -> c_int>(b"cublasGetProperty") }.ok()?;
    let part = |property| {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        (unsafe { get(property, &mut value) } == 0).then_some(value)
    };
    Some(format!("{}.{}.{}", part(0)?, part(1)?, part(2)?))
}

pub fn version() -> Result<String> {
    version_of(CUBLAS.require()?).context("cuBLAS does not tell its version")
}

/// The version of the cuBLAS that something else in this process has loaded.
pub fn loaded_version() -> Option<String> {
    // SAFETY: the library is loaded already, so none of its code runs.
    version_of(&unsafe { Library::new(libraries::mapped("cublas")?.as_str()) }.ok()?)
}

/// `batch` products of dense, consecutive matrices: `result[i, j] = Σ_k weights[k, i] · activations[k, j]`.
pub struct Gemm {
    pub weights: Address,
    pub activations: Address,
    /// Of both operands. Sums and the result are always f32.
    pub format: Format,
    pub result: Address,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
}

pub struct Blas {
    handle: sys::cublasHandle_t,
    /// With a workspace of its own, cuBLAS allocates nothing during a capture.
    _workspace: Buffer,
}

impl Blas {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        CUBLAS.require()?;
        let (mut handle, workspace) = (null_mut(), gpu.allocate(WORKSPACE_BYTES)?);
        gpu.fill(workspace.start(), workspace.bytes, 0)?;
        // SAFETY: the context is current, and the stream and the workspace last as long as the handle is used.
        unsafe {
            sys::cublasCreate_v2(&mut handle).check("cublasCreate")?;
            // Setting the stream resets the workspace, so it comes first.
            sys::cublasSetStream_v2(handle, gpu.stream.cast()).check("cublasSetStream")?;
            sys::cublasSetWorkspace_v2(handle, workspace.start().0 as _, workspace.bytes)
                .check("cublasSetWorkspace")?;
        }
        Ok(Self { handle, _workspace: workspace })
    }

    pub fn multiply(&self, gemm: &Gemm) -> Result<()> {
        let (operands, compute) = match gemm.format {
            // Pedantic rules out TF32 and emulation, whatever the environment asks for.
            Format::F32 => (Data::CUDA_R_32F, Compute::CUBLAS_COMPUTE_32F_PEDANTIC),
            Format::F16 => (Data::CUDA_R_16F, Compute::CUBLAS_COMPUTE_32F),
            Format::Bf16 => (Data::CUDA_R_16BF, Compute::CUBLAS_COMPUTE_32F),
        };
        let (m, n, k) = (c_int::try_from(gemm.m)?, c_int::try_from(gemm.n)?, c_int::try_from(gemm.k)?);
        let stride = |rows: c_int, columns: c_int| i64::from(rows) * i64::from(columns);
        let (alpha, beta) = (1f32, 0f32);
        // SAFETY: the handle is live, the two factors are read during the call, and the rest is device memory.
        let status = unsafe {
            sys::cublasGemmStridedBatchedEx(
                self.handle,
                sys::cublasOperation_t::CUBLAS_OP_T,
                sys::cublasOperation_t::CUBLAS_OP_N,
                m,
                n,
                k,
                ptr::from_ref(&alpha).cast(),
                gemm.weights.0 as _,
                operands,
                k,
                stride(k, m),
                gemm.activations.0 as _,
                operands,
                k,
                stride(k, n),
                ptr::from_ref(&beta).cast(),
                gemm.result.0 as _,
                Data::CUDA_R_32F,
                m,
                stride(m, n),
                gemm.batch.try_into()?,
                compute,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        status.check("cublasGemmStridedBatchedEx")
    }
}
