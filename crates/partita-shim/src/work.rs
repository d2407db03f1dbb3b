//! Launches. Each pauses batch work or pauses for urgent work, and goes to the program's SMs.

use cudarc::driver::sys::{CUlaunchConfig, CUstream};
use partita_driver::{Result, error};

use crate::call::{Call, SUCCESS, Status};
use crate::share::{self, Role, twin};
use crate::streams::Stream;

/// Runs `launch`, which gets the stream to really use, as the program's class demands.
#[inline]
fn submit(stream: &Stream, gated: bool, launch: impl FnOnce(CUstream) -> Result<Status>) -> Result<Status> {
    let shared = |handle| match &stream.lane.site.role {
        Some(Role::Urgent(requests)) if requests.has_neighbour() && stream.is_live() => {
            requests.cover(&stream.lane, handle, || launch(handle))
        }
        Some(Role::Batch(gate)) if !gated && gate.is_due(&stream.lane) && stream.is_live() => {
            gate.wait_on(handle)?;
            launch(handle)
        }
        _ => launch(handle),
    };
    match &stream.lane.detour {
        Some(detour) => detour.take(stream.handle, shared),
        None => shared(stream.handle),
    }
}

/// Handles `call` with `launch` if its stream is one that the driver knows.
#[inline]
fn on_stream(call: Call, handle: CUstream, launch: impl FnOnce(&Stream) -> Result<Status>) -> Result<Status> {
    Stream::find(&call, handle)?.as_ref().map_or_else(|| Ok(call.forward()), launch)
}

pub fn kernel<const STREAM: usize>(call: Call) -> Result<Status> {
    if share::is_alone() {
        return Ok(call.forward());
    }
    on_stream(call, call.pointer(STREAM), |stream| submit(stream, false, |real| Ok(call.with(STREAM, real).forward())))
}

pub fn configured_kernel(call: Call) -> Result<Status> {
    // SAFETY: the first argument is null or a configuration.
    let config = unsafe { call.pointer::<CUlaunchConfig>(0).as_ref() };
    let Some(&config) = config.filter(|_| !share::is_alone()) else { return Ok(call.forward()) };
    let launch = |real| Ok(call.with(0, &CUlaunchConfig { hStream: real, ..config }).forward());
    on_stream(call, config.hStream, |stream| submit(stream, false, launch))
}

/// The oldest launches, which use the default stream of the current context.
pub fn streamless_kernel(call: Call) -> Result<Status> {
    on_stream(call, std::ptr::null_mut(), |stream| {
        submit(stream, false, |real| match &stream.lane.detour {
            Some(detour) => detour.take_streamless(real, call),
            None => Ok(call.forward()),
        })
    })
}

pub fn graph(call: Call) -> Result<Status> {
    on_stream(call, call.pointer(1), |stream| {
        let status = twin::choose(call.pointer(0), stream, |executable, gated| {
            submit(stream, gated, |real| Ok(call.with(0, executable).with(1, real).forward()))
        })?;
        let detour = stream.lane.detour.as_ref().filter(|_| status == SUCCESS && stream.is_live());
        detour.map_or(Ok(()), |detour| detour.insist(stream.handle)).map(|()| status)
    })
}

pub fn unknown() -> Result<Status> {
    Err(error!(Unsupported, "the program launches work by a call that Partita cannot follow, so the call fails"))
}
