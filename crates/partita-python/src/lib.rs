//! `partita._native`: translates between Python and the `partita` crate.
//!
//! Doc comments on exported items are their Python docstrings. Every call that can block runs
//! detached from the interpreter, and every wait for queued work goes through the `wait` module.

mod array;
mod buffer;
mod device;
mod dlpack;
mod dtype;
mod error;
mod graph;
mod group;
mod kernel;
mod loan;
mod machine;
mod numpy;
mod operators;
mod partition;
mod share;
mod stream;
mod timeline;
mod torch;
mod transfer;
mod tune;
mod wait;

/// The native part of Partita. Import its names from `partita`.
#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{
        buffer::{Buffer, from_dlpack},
        device::{Device, device, devices, diagnostics},
        graph::Graph,
        group::{DeviceGroup, Edge},
        kernel::{Kernel, Module},
        machine::{Machine, Placement},
        operators::Operators,
        partition::Partition,
        share::{Counters, Plan, Request, Sharing},
        stream::Stream,
        timeline::{Event, Point, Timeline, wait_all, wait_any},
        tune::{Measurement, Report, measure, run, tune},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
