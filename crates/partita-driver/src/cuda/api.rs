//! The driver's functions, and what their status codes mean.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    CUDA_BATCH_MEM_OP_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUcontext,
    CUdevResource, CUdevResourceDesc, CUdevResourceType, CUdevice, CUdevice_P2PAttribute, CUdeviceptr, CUevent,
    CUfunction, CUfunction_attribute, CUgraph, CUgraphEdgeData, CUgraphExec, CUgraphExecUpdateResultInfo, CUgraphNode,
    CUgreenCtx, CUjit_option, CUkernel, CUlaunchAttributeID, CUlaunchAttributeValue, CUlaunchConfig, CUlibrary,
    CUmemAccessDesc, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool, CUmodule, CUpointer_attribute, CUstream,
};

use crate::fork::Origin;
use crate::vendor::{self, function_table, output};
use crate::{Error, ErrorKind, Result, error};

function_table! { Api, Fault;
    11000 fn cuInit(flags: c_uint);
    11000 fn cuDriverGetVersion(version: *mut c_int);
    11000 fn cuGetErrorString(code: u32, text: *mut *const c_char);
    11000 fn cuDeviceGetCount(count: *mut c_int);
    11000 fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    11000 fn cuDeviceGetName(name: *mut u8, len: c_int, device: CUdevice);
    11040 fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: CUdevice);
    11000 fn cuDeviceGetUuid(uuid: *mut [u8; 16], device: CUdevice);
    11000 fn cuDeviceGetAttribute(value: *mut c_int, which: u32, device: CUdevice);
    11000 fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    11000 fn cuDeviceGetP2PAttribute(value: *mut c_int, which: CUdevice_P2PAttribute, from: CUdevice, to: CUdevice);
    11000 fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    11000 fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    11000 fn cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, active: *mut c_int);
    11000 fn cuDevicePrimaryCtxSetFlags_v2(device: CUdevice, flags: c_uint);
    11000 fn cuCtxGetDevice(device: *mut CUdevice);
    11000 fn cuCtxGetCurrent(context: *mut CUcontext);
    11000 fn cuCtxPushCurrent_v2(context: CUcontext);
    11000 fn cuCtxPopCurrent_v2(context: *mut CUcontext);
    11000 fn cuCtxSynchronize();
    12050 fn cuCtxRecordEvent(context: CUcontext, event: CUevent);
    11000 fn cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
    11000 fn cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);

    12040 fn cuDeviceGetDevResource(device: CUdevice, resource: *mut CUdevResource, kind: CUdevResourceType);
    12040 fn cuDevSmResourceSplitByCount(groups: *mut CUdevResource, count: *mut c_uint, input: *const CUdevResource, rest: *mut CUdevResource, flags: c_uint, size: c_uint);
    12040 fn cuDevResourceGenerateDesc(descriptor: *mut CUdevResourceDesc, resources: *mut CUdevResource, count: c_uint);
    12040 fn cuGreenCtxCreate(green: *mut CUgreenCtx, descriptor: CUdevResourceDesc, device: CUdevice, flags: c_uint);
    12040 fn cuGreenCtxDestroy(green: CUgreenCtx);
    12040 fn cuGreenCtxGetDevResource(green: CUgreenCtx, resource: *mut CUdevResource, kind: CUdevResourceType);
    12040 fn cuCtxFromGreenCtx(context: *mut CUcontext, green: CUgreenCtx);
    12050 fn cuGreenCtxStreamCreate(stream: *mut CUstream, green: CUgreenCtx, flags: c_uint, priority: c_int);

    11000 fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    11000 fn cuStreamDestroy_v2(stream: CUstream);
    11000 fn cuStreamSynchronize(stream: CUstream);
    12050 fn cuStreamGetCtx_v2(stream: CUstream, context: *mut CUcontext, green: *mut CUgreenCtx);
    11000 fn cuStreamGetPriority(stream: CUstream, priority: *mut c_int);
    11000 fn cuStreamQuery(stream: CUstream);
    11000 fn cuStreamIsCapturing(stream: CUstream, status: *mut c_uint);
    12030 fn cuStreamGetCaptureInfo_v3(stream: CUstream, status: *mut c_uint, id: *mut u64, graph: *mut CUgraph, nodes: *mut *const CUgraphNode, edges: *mut *const CUgraphEdgeData, count: *mut usize);
    12030 fn cuStreamUpdateCaptureDependencies_v2(stream: CUstream, nodes: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize, flags: c_uint);
    11000 fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    11070 fn cuStreamWriteValue32_v2(stream: CUstream, address: CUdeviceptr, value: u32, flags: c_uint);
    11070 fn cuStreamWaitValue32_v2(stream: CUstream, address: CUdeviceptr, value: u32, flags: c_uint);
    11000 fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    11000 fn cuEventDestroy_v2(event: CUevent);
    11000 fn cuEventRecord(event: CUevent, stream: CUstream);
    11000 fn cuEventQuery(event: CUevent);
    11000 fn cuEventSynchronize(event: CUevent);
    11000 fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);

    11000 fn cuMemAlloc_v2(address: *mut CUdeviceptr, len: usize);
    11000 fn cuMemFree_v2(address: CUdeviceptr);
    11020 fn cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    11020 fn cuMemPoolDestroy(pool: CUmemoryPool);
    11020 fn cuMemPoolSetAttribute(pool: CUmemoryPool, which: CUmemPool_attribute, value: *const u64);
    11020 fn cuMemPoolSetAccess(pool: CUmemoryPool, access: *const CUmemAccessDesc, count: usize);
    11020 fn cuMemAllocFromPoolAsync(address: *mut CUdeviceptr, len: usize, pool: CUmemoryPool, stream: CUstream);
    11020 fn cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    11000 fn cuMemHostAlloc(address: *mut *mut u8, len: usize, flags: c_uint);
    11000 fn cuMemFreeHost(address: *mut u8);
    11000 fn cuMemHostRegister_v2(address: *mut u8, len: usize, flags: c_uint);
    11000 fn cuMemHostUnregister(address: *mut u8);
    11000 fn cuMemHostGetDevicePointer_v2(on_device: *mut CUdeviceptr, address: *mut u8, flags: c_uint);
    11000 fn cuPointerGetAttribute(value: *mut u64, which: CUpointer_attribute, address: CUdeviceptr);
    11000 fn cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, len: usize, stream: CUstream);
    11000 fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const u8, len: usize, stream: CUstream);
    11000 fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: CUdeviceptr, len: usize, stream: CUstream);
    11000 fn cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: CUstream);
    11000 fn cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: CUstream);
    11000 fn cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: CUstream);

    12000 fn cuLibraryLoadData(library: *mut CUlibrary, code: *const u8, jit: *const c_void, jit_values: *const c_void, jit_count: c_uint, options: *const c_void, values: *const c_void, count: c_uint);
    12000 fn cuLibraryUnload(library: CUlibrary);
    12000 fn cuLibraryGetKernel(kernel: *mut CUkernel, library: CUlibrary, name: *const c_char);
    12000 fn cuLibraryGetModule(module: *mut CUmodule, library: CUlibrary);
    12000 fn cuKernelGetFunction(function: *mut CUfunction, kernel: CUkernel);
    12000 fn cuKernelSetAttribute(which: CUfunction_attribute, value: c_int, kernel: CUkernel, device: CUdevice);
    12040 fn cuKernelGetParamInfo(kernel: CUkernel, index: usize, offset: *mut usize, size: *mut usize);
    12030 fn cuKernelGetName(name: *mut *const c_char, kernel: CUkernel);
    12030 fn cuFuncGetName(name: *mut *const c_char, function: CUfunction);
    12040 fn cuFuncLoad(function: CUfunction);
    11000 fn cuFuncGetAttribute(value: *mut c_int, which: CUfunction_attribute, function: CUfunction);
    11000 fn cuModuleLoadDataEx(module: *mut CUmodule, code: *const u8, count: c_uint, options: *const CUjit_option, values: *mut usize);
    11000 fn cuModuleUnload(module: CUmodule);
    11000 fn cuLaunchKernel(function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint, shared: c_uint, stream: CUstream, args: *mut *mut c_void, extra: *mut *mut c_void);
    11080 fn cuLaunchKernelEx(config: *const CUlaunchConfig, function: CUfunction, args: *mut *mut c_void, extra: *mut *mut c_void);
    11000 fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut c_int, function: CUfunction, threads: c_int, shared: usize);
    11080 fn cuOccupancyMaxPotentialClusterSize(size: *mut c_int, function: CUfunction, config: *const CUlaunchConfig);

    11000 fn cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    11000 fn cuGraphDestroy(graph: CUgraph);
    12000 fn cuGraphAddKernelNode_v2(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, params: *const CUDA_KERNEL_NODE_PARAMS);
    11000 fn cuGraphKernelNodeSetAttribute(node: CUgraphNode, which: CUlaunchAttributeID, value: *const CUlaunchAttributeValue);
    11000 fn cuGraphAddMemsetNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, params: *const CUDA_MEMSET_NODE_PARAMS, context: CUcontext);
    11000 fn cuGraphAddMemcpyNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, params: *const CUDA_MEMCPY3D, context: CUcontext);
    11000 fn cuGraphClone(copy: *mut CUgraph, graph: CUgraph);
    11000 fn cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
    11000 fn cuGraphNodeFindInClone(copy: *mut CUgraphNode, node: CUgraphNode, clone: CUgraph);
    11000 fn cuGraphNodeGetType(node: CUgraphNode, kind: *mut u32);
    11000 fn cuGraphDestroyNode(node: CUgraphNode);
    11000 fn cuGraphChildGraphNodeGetGraph(node: CUgraphNode, child: *mut CUgraph);
    12000 fn cuGraphKernelNodeGetParams_v2(node: CUgraphNode, params: *mut CUDA_KERNEL_NODE_PARAMS);
    12000 fn cuGraphKernelNodeSetParams_v2(node: CUgraphNode, params: *const CUDA_KERNEL_NODE_PARAMS);
    11000 fn cuGraphKernelNodeGetAttribute(node: CUgraphNode, which: CUlaunchAttributeID, value: *mut CUlaunchAttributeValue);
    11000 fn cuGraphMemsetNodeGetParams(node: CUgraphNode, params: *mut CUDA_MEMSET_NODE_PARAMS);
    11000 fn cuGraphMemcpyNodeGetParams(node: CUgraphNode, params: *mut CUDA_MEMCPY3D);
    11070 fn cuGraphAddBatchMemOpNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, params: *const CUDA_BATCH_MEM_OP_NODE_PARAMS);
    12030 fn cuGraphNodeGetDependencies_v2(node: CUgraphNode, nodes: *mut CUgraphNode, edges: *mut CUgraphEdgeData, count: *mut usize);
    12030 fn cuGraphNodeGetDependentNodes_v2(node: CUgraphNode, nodes: *mut CUgraphNode, edges: *mut CUgraphEdgeData, count: *mut usize);
    12030 fn cuGraphAddDependencies_v2(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize);
    12030 fn cuGraphRemoveDependencies_v2(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, edges: *const CUgraphEdgeData, count: usize);
    11040 fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    12000 fn cuGraphExecGetFlags(executable: CUgraphExec, flags: *mut u64);
    12000 fn cuGraphExecUpdate_v2(executable: CUgraphExec, graph: CUgraph, outcome: *mut CUgraphExecUpdateResultInfo);
    11000 fn cuGraphExecDestroy(executable: CUgraphExec);
    11000 fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
}

/// `CUDA_ERROR_INVALID_VALUE`.
pub const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const NOT_INITIALIZED: u32 = 3;
/// `CUDA_ERROR_NO_DEVICE`.
pub const NO_DEVICE: u32 = 100;
/// `CUDA_ERROR_NOT_FOUND`.
pub const NOT_FOUND: u32 = 500;
const NOT_READY: u32 = 600;

struct Loaded {
    api: Api,
    /// As 13000 for CUDA 13.0.
    version: u32,
}

static LOADED: OnceLock<Result<Loaded>> = OnceLock::new();
/// The process that first put the driver to use.
static USER: OnceLock<Origin> = OnceLock::new();

/// Finds the driver's functions, once. That starts nothing, so a forked child can still use them.
pub fn bind() -> Result<()> {
    let loaded = LOADED.get_or_init(|| {
        let api = Api::load(vendor::open("the NVIDIA driver", &["libcuda.so.1"])?);
        // SAFETY: the call writes one integer, and may come before `cuInit`.
        let version = unsafe { output(|version| api.cuDriverGetVersion(version)) }.unwrap_or(0) as u32;
        Ok(Loaded { api, version })
    });
    loaded.as_ref().map(drop).map_err(Error::clone)
}

/// As [`bind`], for a caller that puts the driver to use. From then on it fails in a forked child.
pub fn load() -> Result<()> {
    bind()?;
    USER.get_or_init(Origin::here).check("the NVIDIA driver")
}

/// Whether this process was forked after a [`load`].
#[inline]
pub fn is_inherited() -> bool {
    USER.get().is_some_and(|user| !user.is_here())
}

#[inline]
fn loaded() -> &'static Loaded {
    match LOADED.get() {
        Some(Ok(loaded)) => loaded,
        _ => unreachable!("every CUDA object comes from a loaded driver"),
    }
}

/// The driver's functions.
#[inline]
pub fn cu() -> &'static Api {
    &loaded().api
}

/// The CUDA version that the driver offers, as 13000 for 13.0.
#[inline]
pub fn version() -> u32 {
    loaded().version
}

/// `13.0` for 13000.
pub fn release(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

/// Fails unless the driver offers CUDA `needed`, which `feature` takes.
pub fn require(feature: &str, needed: u32) -> Result<()> {
    if version() >= needed { Ok(()) } else { Err(too_old(feature, needed)) }
}

fn too_old(feature: &str, needed: u32) -> Error {
    let (needed, found) = (release(needed), release(version()));
    error!(
        Unsupported,
        "{feature} needs a driver with CUDA {needed}, and this one has {found}; update the NVIDIA driver"
    )
}

/// The answer of a query, or `None` while the work is still running.
pub fn ready(status: Result<(), Fault>) -> Option<Result<()>> {
    match status {
        Err(Fault { code: Some(NOT_READY), .. }) => None,
        settled => Some(settled.map_err(Error::from)),
    }
}

impl From<Fault> for Error {
    #[cold]
    fn from(Fault { call, code, since }: Fault) -> Self {
        let Some(code) = code else { return too_old(call, since) };
        // SAFETY: the call writes a pointer to static text, or fails.
        let text = unsafe {
            let text = output(|text| cu().cuGetErrorString(code, text)).ok().filter(|text| !text.is_null());
            text.map_or("unknown error".into(), |text| CStr::from_ptr(text).to_string_lossy())
        };
        let (kind, advice) = match code {
            // The codes after which the driver documents the context as unusable.
            214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 911 => {
                (ErrorKind::DeviceLost, "; the GPU cannot be used again until the process restarts")
            }
            OUT_OF_MEMORY => (ErrorKind::ResourceExhausted, "; free some buffers"),
            NOT_INITIALIZED => {
                (ErrorKind::Forked, "; the driver cannot start in a process forked after its parent started it")
            }
            INVALID_VALUE | 701 | 720 | 912 => (ErrorKind::InvalidArgument, ""),
            200 | 209 | 218 | 221..=224 | 300 | 302 | 303 => (ErrorKind::Compile, ""),
            801 => (ErrorKind::Unsupported, ""),
            900..=910 => (ErrorKind::FailedPrecondition, ""),
            914 | 915 => (ErrorKind::InvalidConfiguration, ""),
            _ => (ErrorKind::Driver, ""),
        };
        Error::new(kind, format!("{text} (CUDA error {code} from {call}){advice}"))
    }
}
