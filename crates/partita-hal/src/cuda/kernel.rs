//! Loading code, and describing a launch to the driver.

use std::ffi::{CStr, CString};
use std::fmt;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::{
    CUdevice_attribute as DeviceAttribute, CUfunction, CUfunction_attribute as Attribute, CUjit_option, CUkernel,
    CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUlibrary, CUstream,
};
use smallvec::SmallVec;

use super::api::{Fault, INVALID_VALUE, NOT_FOUND, cu};
use super::nvrtc;
use super::primary::{Primary, attribute};
use super::session::CudaSession;
use crate::sync::Mutex;
use crate::vendor::{Handle, c_text, output};
use crate::{Error, Kernel, KernelFacts, LaunchLimits, Module, Param, Result, Shape, Source, error};

struct Loaded {
    handle: Handle<CUlibrary>,
    primary: Arc<Primary>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: its kernels are gone, and with them their launches.
        self.primary.clean_up(|| unsafe { cu().cuLibraryUnload(self.handle.0) });
    }
}

/// Code that is no longer used. Unloading waits for every kernel on the device, so it is left to
/// the next load, which has to wait for them anyway.
#[derive(Default)]
pub(super) struct Retired(Mutex<Vec<Loaded>>);

pub(super) struct Library {
    /// Empty only while being dropped.
    loaded: Option<Loaded>,
    handle: Handle<CUlibrary>,
    session: Arc<CudaSession>,
}

impl Library {
    /// # Safety
    /// A binary is well formed: the driver takes no length.
    pub unsafe fn load(session: Arc<CudaSession>, source: Source<'_>) -> Result<Self> {
        let primary = session.primary.clone();
        let mut code = match source {
            Source::Binary(code) => code.to_vec(),
            Source::Text(text) => nvrtc::compile(text, primary.device())?,
            other => {
                return Err(error!(Unsupported, "an NVIDIA GPU runs PTX, cubins and CUDA C, not {}", other.describe()));
            }
        };
        code.push(0);
        session.prints.fetch_or(memchr::memmem::find(&code, b"vprintf").is_some(), Relaxed);
        drop(std::mem::take(&mut *session.retired.0.lock()));

        let _entered = primary.enter()?;
        // SAFETY: the code is well formed and ends in a zero; the driver copies it.
        unsafe {
            let explain = |fault| with_log(fault, &code);
            let handle =
                output(|library| cu().cuLibraryLoadData(library, code.as_ptr(), null(), null(), 0, null(), null(), 0));
            let handle = Handle(handle.map_err(explain)?);
            let library = Self { loaded: Some(Loaded { handle, primary: primary.clone() }), handle, session };
            // The driver would put off compiling and loading until the first launch.
            output(|module| cu().cuLibraryGetModule(module, handle.0)).map_err(explain)?;
            Ok(library)
        }
    }
}

/// Adds the JIT compiler's log, which only loading the code as a module yields reliably.
unsafe fn with_log(fault: Fault, code: &[u8]) -> Error {
    let mut log = vec![0; 16 << 10];
    let options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr() as usize, log.len()];
    // SAFETY: the caller vouches for the code, and the driver writes at most `log.len()` bytes.
    unsafe {
        let module =
            output(|module| cu().cuModuleLoadDataEx(module, code.as_ptr(), 2, options.as_ptr(), values.as_mut_ptr()));
        let _ = module.map(|module| cu().cuModuleUnload(module));
    }
    let cause = Error::from(fault);
    Error::new(cause.kind(), format!("the code did not load: {cause}\n{}", c_text(&log)).trim_end())
}

impl Drop for Library {
    fn drop(&mut self) {
        self.session.retired.0.lock().extend(self.loaded.take());
    }
}

impl Module for Library {
    fn kernel(self: Arc<Self>, name: &str) -> Result<Arc<dyn Kernel>> {
        let missing =
            || error!(InvalidArgument, "the code has no kernel called `{name}`; in CUDA C, declare it extern \"C\"");
        let c_name = CString::new(name).map_err(|_| missing())?;
        let _entered = self.session.primary.enter()?;
        // SAFETY: the library is loaded, and each call writes plain values.
        unsafe {
            let kernel = match output(|kernel| cu().cuLibraryGetKernel(kernel, self.handle.0, c_name.as_ptr())) {
                Err(Fault { code: Some(NOT_FOUND), .. }) => return Err(missing()),
                found => found?,
            };
            Ok(Arc::new(CudaKernel::new(self.session.clone(), kernel, name, Some(self.clone()))?))
        }
    }
}

impl CudaKernel {
    /// # Safety
    /// Other code keeps `kernel` loaded.
    pub unsafe fn borrow(session: Arc<CudaSession>, kernel: CUkernel) -> Result<Self> {
        // Its code cannot be searched for calls of `printf`.
        session.prints.store(true, Relaxed);
        // SAFETY: the caller's promise; the call writes a pointer to text that lives as long as the kernel.
        unsafe {
            let name = CStr::from_ptr(output(|name| cu().cuKernelGetName(name, kernel))?);
            Self::new(session, kernel, &name.to_string_lossy(), None)
        }
    }

    /// # Safety
    /// `library`, or else other code, keeps `kernel` loaded.
    unsafe fn new(
        session: Arc<CudaSession>,
        kernel: CUkernel,
        name: &str,
        library: Option<Arc<Library>>,
    ) -> Result<Self> {
        let device = session.primary.device();
        let _entered = session.primary.enter()?;
        // SAFETY: the caller's promise, and each call writes plain values.
        unsafe {
            let function = output(|function| cu().cuKernelGetFunction(function, kernel))?;
            match cu().cuFuncLoad(function) {
                // Drivers without this call have loaded the function already.
                Err(Fault { code: None, .. }) => {}
                loaded => loaded?,
            }
            let get = |which| output(|value| cu().cuFuncGetAttribute(value, which, function));
            let shared = attribute(device, DeviceAttribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                - get(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            cu().cuKernelSetAttribute(
                Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                shared,
                kernel,
                device,
            )?;
            let cluster = [
                Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
                Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
                Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
            ];
            let (offsets, params) = params(kernel)?.unzip();
            let facts = KernelFacts {
                name: name.to_owned(),
                params,
                safe: false,
                max_threads: get(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u32,
                max_shared_bytes: shared as u32,
                cluster: Some(cluster.map(|which| get(which).unwrap_or(0) as u32)).filter(|cluster| cluster[0] > 0),
            };
            Ok(Self {
                facts,
                offsets,
                kernel: Handle(kernel),
                function: Handle(function),
                _library: library,
                _session: session,
            })
        }
    }
}

/// The offsets of a kernel's parameters, and the parameters.
unsafe fn params(kernel: CUkernel) -> Result<Option<(Vec<usize>, Vec<Param>)>> {
    let mut found: (Vec<_>, Vec<_>) = Default::default();
    loop {
        let mut offset = 0;
        // SAFETY: the caller's kernel is loaded, and the call writes two numbers.
        match unsafe { output(|size| cu().cuKernelGetParamInfo(kernel, found.0.len(), &mut offset, size)) } {
            Ok(size) => found.extend([(offset, Param::Native(size))]),
            Err(Fault { code: Some(INVALID_VALUE), .. }) => return Ok(Some(found)),
            Err(Fault { code: None, .. }) => return Ok(None),
            Err(fault) => return Err(fault.into()),
        }
    }
}

pub(super) struct CudaKernel {
    facts: KernelFacts,
    /// For graph nodes and launches, which bind it to a context.
    pub kernel: Handle<CUkernel>,
    /// For limits, and launches with older drivers. Green contexts share their primary context's functions.
    pub function: Handle<CUfunction>,
    offsets: Option<Vec<usize>>,
    _library: Option<Arc<Library>>,
    _session: Arc<CudaSession>,
}

/// What `function` can be launched with on `units` SMs, to which `stream` is confined.
pub(super) fn limits(
    primary: &Primary,
    function: CUfunction,
    shape: &Shape,
    units: u32,
    stream: CUstream,
) -> Result<LaunchLimits> {
    let _entered = primary.enter()?;
    let (threads, shared) = (Shape::volume(shape.block) as i32, shape.shared_bytes as usize);
    let has = |which| attribute(primary.device(), which).is_ok_and(|value| value != 0);
    let mut limits = LaunchLimits::SINGLE;
    // SAFETY: the function is loaded, and each call writes one integer.
    unsafe {
        if has(DeviceAttribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) {
            let per_unit =
                output(|groups| cu().cuOccupancyMaxActiveBlocksPerMultiprocessor(groups, function, threads, shared))?;
            limits.cooperative_groups = per_unit as u64 * u64::from(units);
        }
        if has(DeviceAttribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) {
            // A grid that any cluster size divides, so that only the hardware bounds the answer.
            let [x, y, z] = shape.cluster.unwrap_or([1; 3]);
            let config = config(&Shape { grid: [x.saturating_mul(1024), y, z], ..*shape }, stream, &mut []);
            let largest = output(|size| cu().cuOccupancyMaxPotentialClusterSize(size, function, &config))?;
            limits.cluster_groups = (largest as u32).max(1);
        }
    }
    Ok(limits)
}

impl Kernel for CudaKernel {
    fn facts(&self) -> &KernelFacts {
        &self.facts
    }

    fn param_offsets(&self) -> Option<&[usize]> {
        self.offsets.as_deref()
    }
}

impl fmt::Debug for CudaKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.facts.fmt(f)
    }
}

/// The parts of `shape` that the driver takes as attributes.
#[inline]
pub(super) fn attributes(shape: &Shape) -> SmallVec<[CUlaunchAttribute; 2]> {
    // SAFETY: zero is valid for every attribute's value.
    let blank = |id| CUlaunchAttribute { id, pad: [0; 4], value: unsafe { std::mem::zeroed() } };
    let mut attributes = SmallVec::new();
    if shape.cooperative {
        let mut cooperative = blank(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
        cooperative.value.cooperative = 1;
        attributes.push(cooperative);
    }
    if let Some([x, y, z]) = shape.cluster {
        let mut cluster = blank(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
        (cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z) = (x, y, z);
        attributes.push(cluster);
    }
    attributes
}

/// The driver's description of a launch, which points into `attributes`.
#[inline]
pub(super) fn config(shape: &Shape, stream: CUstream, attributes: &mut [CUlaunchAttribute]) -> CUlaunchConfig {
    CUlaunchConfig {
        gridDimX: shape.grid[0],
        gridDimY: shape.grid[1],
        gridDimZ: shape.grid[2],
        blockDimX: shape.block[0],
        blockDimY: shape.block[1],
        blockDimZ: shape.block[2],
        sharedMemBytes: shape.shared_bytes,
        hStream: stream,
        attrs: if attributes.is_empty() { null_mut() } else { attributes.as_mut_ptr() },
        numAttrs: attributes.len() as u32,
    }
}
