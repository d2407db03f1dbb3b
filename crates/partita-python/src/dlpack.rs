//! Arrays to and from other libraries, without copies.

use std::ffi::c_void;

use dlpark::ffi::{DLDevice, DLDeviceType};
use dlpark::metadata::Dynamic;
use dlpark::python::{CudaStreamRequest, DlpackStream, ExportRequest, ImportRequest, ImportedDlpack, StreamArg};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::{Array, HOST, byte_len, home};
use crate::dtype::DType;
use crate::error::{Raise, Result, invalid, require, wrong_type};
use crate::loan::Loan;
use crate::{stream, torch, wait};

/// What DLPack calls `device`.
pub fn place_of(device: &partita::Device) -> Result<DLDevice> {
    match device.platform().backend() {
        "cpu" => Ok(DLDevice::CPU),
        "cuda" => Ok(DLDevice { device_type: DLDeviceType::CUDA, device_id: device.ordinal() as i32 }),
        _ => Err(PyBufferError::new_err(format!("the memory of {device} cannot be shared through DLPack")).into()),
    }
}

/// The id of the device that DLPack calls `place`.
fn id_of(place: DLDevice) -> Result<String> {
    match place.device_type {
        DLDeviceType::CPU | DLDeviceType::CUDAHOST => Ok(HOST.to_owned()),
        DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => Ok(format!("cuda:{}", place.device_id)),
        DLDeviceType(other) => {
            Err(partita_hal::error!(InvalidDevice, "arrays of DLPack device type {other} cannot be used").into())
        }
    }
}

/// The lent stream on which an array is to be ready.
struct Consumer<'py> {
    py: Python<'py>,
    stream: partita::Stream,
    handle: usize,
}

impl<'py> Consumer<'py> {
    fn new(py: Python<'py>, stream: partita::Stream) -> Result<Self> {
        Ok(Self { py, handle: stream::lend(py, &stream)?, stream })
    }
}

// SAFETY: the handle is that of a live stream on the array's device.
unsafe impl DlpackStream for Consumer<'_> {
    fn as_python_arg(&self, _py: Python<'_>, _place: DLDevice) -> PyResult<StreamArg> {
        Ok(dlpark::python::consumer::stream::cuda(self.handle as _))
    }

    unsafe fn wait_for_producer(&self, _place: DLDevice, producer: *mut c_void) -> PyResult<bool> {
        let (stream, producer) = (&self.stream, producer as usize);
        // SAFETY: the caller's promise.
        self.py.detach(|| unsafe { stream.follow(producer) }).map_err(Raise::from)?;
        Ok(true)
    }
}

/// Asks for the array by the Python protocol, ready on the native stream `consumer`.
fn request(given: &Bound<'_, PyAny>, consumer: Option<usize>) -> PyResult<ImportedDlpack> {
    let (py, options) = (given.py(), PyDict::new(given.py()));
    options.set_item(intern!(py, "stream"), consumer)?;
    options.set_item(intern!(py, "max_version"), (1, dlpark::ffi::DLPACK_MINOR_VERSION))?;
    let ask = || given.call_method(intern!(py, "__dlpack__"), (), Some(&options));
    let capsule = match ask() {
        // The protocol's way with a producer from before version 1.
        Err(cause) if cause.is_instance_of::<PyTypeError>(py) => options.del_item("max_version").and_then(|()| ask()),
        outcome => outcome,
    };
    dlpark::python::from_dlpack(capsule?.as_borrowed(), None, None)
}

fn is_contiguous(shape: &[usize], strides: &[i64]) -> bool {
    let mut dense = 1;
    let mut axes = shape.iter().zip(strides).rev().filter(|(extent, _)| **extent != 1);
    shape.contains(&0)
        || axes.all(|(&extent, &stride)| {
            let next = dense * extent as i64;
            stride == std::mem::replace(&mut dense, next)
        })
}

/// Views `given`. Work on it follows its producer's: on `stream` directly, and elsewhere through the core.
pub fn import(given: &Bound<'_, PyAny>, stream: Option<&partita::Stream>) -> Result<Array> {
    let py = given.py();
    if !given.hasattr(intern!(py, "__dlpack__"))? {
        return Err(wrong_type("expected a buffer or an array that offers DLPack", given));
    }
    // The C protocol is several times as quick, but skips the producer's refusals. Only PyTorch's are known.
    let quick = torch::is_plain(given)?.then(|| ImportRequest::new(given.as_borrowed())).transpose()?;
    let id =
        id_of(quick.as_ref().map_or_else(|| dlpark::python::dlpack_device(given.as_borrowed()), |it| it.device())?)?;
    let stream = stream.filter(|stream| stream.device().id() == id);
    let device = home(py, &id, stream)?;
    let consumer = match stream {
        _ if device.facts().host_memory => None,
        Some(stream) => Some(Consumer::new(py, stream.clone())?),
        None => Some(Consumer::new(py, py.detach(|| device.stream())?)?),
    };

    let imported = match quick {
        Some(quick) => quick.import(consumer.as_ref().map(|consumer| consumer as _), None),
        None => request(given, consumer.as_ref().map(|consumer| consumer.handle)),
    }?;
    let consumer = consumer.map(|consumer| consumer.stream);
    let tensor = imported.validate().map_err(invalid)?;
    require!(id_of(tensor.device())? == id, InvalidDevice, "the array says that it is on {id}, but is elsewhere");
    let dtype = DType::from_dlpack(tensor.dtype())?;
    let shape: Vec<_> = tensor.shape().iter().map(|&extent| extent as usize).collect();
    let size = byte_len(&shape, dtype)?;
    if let Some(strides) = tensor.strides().filter(|strides| !is_contiguous(&shape, strides)) {
        return Err(invalid(format!(
            "an array of shape {shape:?} with strides {strides:?} is not contiguous in row-major order; make it so first"
        )));
    }
    let address = (tensor.data_ptr() as u64).wrapping_add(tensor.byte_offset());
    let aligned = size == 0 || address.is_multiple_of(dtype.alignment() as u64);
    require!(aligned, InvalidArgument, "the array is not aligned for {dtype}; copy it first");
    let (read_only, loan) = (imported.flags().contains(DlpackFlags::READ_ONLY), Loan::new(imported, size));
    let bytes = py.detach(|| {
        // SAFETY: DLPack promises the range until the loan is dropped, and the producer has ordered
        // its work before `consumer`, which all ours follows.
        let bytes = unsafe { device.borrow(address, size, loan) }?;
        consumer.iter().try_for_each(|stream| stream.produces(&bytes)).map(|()| bytes)
    })?;
    Ok(Array::new(bytes, shape, dtype, read_only))
}

/// A capsule that keeps `array` alive, once it is ready for the consumer's stream.
pub fn export<'py>(py: Python<'py>, array: &Array, request: ExportRequest<'py>) -> Result<Py<PyAny>> {
    let place = place_of(array.bytes.device())?;
    let flags = if array.read_only { DlpackFlags::READ_ONLY } else { DlpackFlags::empty() };
    request.validate_zero_copy(place, flags)?;
    let consumer = request.cuda_stream()?;
    if consumer != CudaStreamRequest::NoSync {
        let reader = if let CudaStreamRequest::Pointer(handle) = consumer { Some(handle) } else { None };
        wait::interruptible(py, None, |slice| array.bytes.wait_for_uses(reader, slice))?;
    }
    let (legacy, versioned) = (|| Ok(describe(array, place, flags)?), || Ok(describe(array, place, flags)?));
    Ok(request.export_zero_copy(py, place, flags, legacy, versioned)?)
}

fn describe<M: ManagedTensorBase>(array: &Array, place: DLDevice, flags: DlpackFlags) -> Result<Managed<M>> {
    let address = if array.bytes.is_empty() { 0 } else { array.expose()? };
    let mut tensor = Dynamic::compact(&array.shape[..]).initialize_as::<M>(Box::new(array.clone())).map_err(invalid)?;
    tensor
        .set_data(address as _)
        .set_device(place)
        .set_dtype(array.dtype.dlpack())
        .set_flags(flags)
        .map_err(invalid)?;
    // SAFETY: the fields describe `array`, whose clone the tensor owns.
    Ok(unsafe { tensor.finish() })
}
