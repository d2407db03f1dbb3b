//! A device's primary context, and the guard under which the driver is called.

use std::ffi::{c_int, c_uint};
use std::marker::PhantomData;

use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUstreamCaptureMode};

use super::api::cu;
use crate::Result;
use crate::fork::Origin;
use crate::vendor::{Handle, output};

/// One of a device's attributes.
pub fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<c_int> {
    numbered_attribute(device, which as u32)
}

/// The attribute with the number `which`, which may be newer than our types.
pub fn numbered_attribute(device: CUdevice, which: u32) -> Result<c_int> {
    // SAFETY: the call writes one integer.
    Ok(unsafe { output(|value| cu().cuDeviceGetAttribute(value, which, device)) }?)
}

/// A hold on a device's primary context.
#[derive(Debug)]
pub struct Primary {
    device: CUdevice,
    context: Handle<CUcontext>,
    origin: Origin,
}

impl Primary {
    /// Starts the context, unless it has started.
    pub fn retain(device: CUdevice) -> Result<Self> {
        super::api::load()?;
        // SAFETY: the call writes one handle.
        let context = unsafe { output(|context| cu().cuDevicePrimaryCtxRetain(context, device)) }?;
        Ok(Self { device, context: Handle(context), origin: Origin::here() })
    }

    /// The device.
    #[inline]
    pub fn device(&self) -> CUdevice {
        self.device
    }

    /// Its primary context.
    #[inline]
    pub fn context(&self) -> Handle<CUcontext> {
        self.context
    }

    /// Fails in a forked child, which may not call the driver.
    #[inline]
    pub fn check_origin(&self) -> Result<()> {
        self.origin.check("the NVIDIA driver")
    }

    /// Makes the context current until the guard is dropped, which restores what the thread had.
    /// Meanwhile our calls cannot spoil a graph capture that other code has under way.
    #[inline]
    pub fn enter(&self) -> Result<Entered> {
        self.check_origin()?;
        // SAFETY: the context is retained.
        unsafe { Entered::new(self.context.0) }
    }

    /// As [`enter`](Self::enter), for calls that only queue work, which no capture objects to.
    #[inline]
    pub fn enter_to_queue(&self) -> Result<Option<Entered>> {
        self.check_origin()?;
        // SAFETY: the first call writes one handle. The context is retained, and the guard pops it on this thread.
        unsafe {
            if output(|current| cu().cuCtxGetCurrent(current))? == self.context.0 {
                return Ok(None);
            }
            cu().cuCtxPushCurrent_v2(self.context.0)?;
        }
        Ok(Some(Entered { mode: None, thread: PhantomData }))
    }

    /// Runs a destructor's driver calls. They fail only where there is nothing left to free: after
    /// a fault, in a forked child, or while the process exits.
    pub fn clean_up<E>(&self, calls: impl FnOnce() -> Result<(), E>) {
        if let Ok(_entered) = self.enter() {
            let _ = calls();
        }
    }
}

impl Drop for Primary {
    fn drop(&mut self) {
        if self.origin.is_here() {
            // SAFETY: pairs with the retain; everything made in the context holds `self`.
            let _ = unsafe { cu().cuDevicePrimaryCtxRelease_v2(self.device) };
        }
    }
}

/// Restores the thread's context and capture mode when it is dropped.
pub struct Entered {
    mode: Option<c_uint>,
    thread: PhantomData<*const ()>,
}

impl Entered {
    /// As [`Primary::enter`], for any context.
    ///
    /// # Safety
    /// `context` is live.
    #[inline]
    pub unsafe fn new(context: CUcontext) -> Result<Self> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as c_uint;
        // SAFETY: the caller's promise, and the guard undoes both calls on this thread.
        unsafe {
            cu().cuCtxPushCurrent_v2(context)?;
            let mode = cu().cuThreadExchangeStreamCaptureMode(&mut mode).ok().map(|()| mode);
            Ok(Self { mode, thread: PhantomData })
        }
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: undoes `enter`, on the same thread.
        unsafe {
            if let Some(mode) = &mut self.mode {
                let _ = cu().cuThreadExchangeStreamCaptureMode(mode);
            }
            let _ = cu().cuCtxPopCurrent_v2(&mut std::ptr::null_mut());
        }
    }
}
