//! Times Partita beside the best peer for each job, in one run.

mod peers;
mod process;
mod report;
mod rows;
mod timing;

use anyhow::{Context, ensure};
use clap::Parser;
use partita::Device;

use crate::report::Row;

/// A benchmark gives no rows on a device that it does not apply to.
type Benchmark = fn(&Device) -> anyhow::Result<Vec<Row>>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("launch-wait", rows::launch::wait),
    ("launch-burst", rows::launch::burst),
    ("list-replay", rows::launch::replay),
    ("vector-add", rows::vector_add::run),
    ("upload", rows::transfer::upload),
    ("download", rows::transfer::download),
    ("opencl-copy", rows::copy::opencl),
    ("hip/launch-wait", rows::hip::launch_wait),
    ("hip/launch-burst", rows::hip::launch_burst),
    ("hip/copy", rows::hip::copy),
    ("hip/handles", rows::hip::handles),
    ("layer/start", rows::layer::start),
    ("repartition", rows::repartition::run),
    ("share", rows::share::run),
    ("place", rows::place::run),
    ("topo", rows::topo::run),
    ("run", rows::run::run),
    ("sweep/bytes", rows::sweep::bytes),
    ("sweep/streams", rows::sweep::streams),
    ("sweep/lists", rows::sweep::lists),
    ("sweep/partitions", rows::sweep::partitions),
    ("sweep/busy", rows::sweep::busy),
    ("sweep/growth", rows::sweep::growth),
    ("sweep/hip/bytes", rows::sweep::hip::bytes),
    ("sweep/hip/streams", rows::sweep::hip::streams),
    ("sweep/hip/contexts", rows::sweep::hip::contexts),
    ("sweep/hip/growth", rows::sweep::hip::growth),
    ("sweep/layer/threads", rows::sweep::layer::threads),
    ("sweep/layer/growth", rows::sweep::layer::growth),
    ("sweep/shim", rows::sweep::shim::run),
];

/// Time Partita beside its peers. A speedup above 1 means that Partita is ahead.
#[derive(Parser)]
struct Cli {
    /// The device, such as cpu:0 [default: the first GPU, else cpu:0]
    #[arg(long, value_name = "ID")]
    device: Option<String>,
    /// The rows to run [default: all but the sweeps, which take minutes]
    #[arg(value_name = "ROW", value_parser = BENCHMARKS.iter().map(|(name, _)| *name).collect::<Vec<_>>())]
    rows: Vec<String>,
    /// Print JSON.
    #[arg(long)]
    json: bool,
    /// Be one side of the layer's sweeps.
    #[arg(long, hide = true, num_args = 2, value_names = ["PLATFORM", "DEVICE"])]
    serve_opencl: Vec<String>,
    /// Be one side of the shim's sweep.
    #[arg(long, hide = true, value_name = "ORDINAL")]
    serve_cuda: Option<i32>,
}

fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    if let [platform, device] = &cli.serve_opencl[..] {
        return rows::sweep::layer::serve(platform, device);
    }
    if let Some(ordinal) = cli.serve_cuda {
        return rows::sweep::shim::serve(ordinal);
    }
    let device = cli.device.as_deref().map_or_else(Device::default_device, Device::open)?;
    let (mut rows, mut failed) = (Vec::new(), 0);
    let wanted =
        |name: &str| cli.rows.iter().any(|row| row == name) || cli.rows.is_empty() && !name.starts_with("sweep/");
    for &(name, benchmark) in BENCHMARKS.iter().filter(|(name, _)| wanted(name)) {
        eprintln!("{name} on {device}");
        match benchmark(&device).with_context(|| format!("{name} failed")) {
            Ok(found) => rows.extend(found.into_iter().map(|row| report::Named { name, device: device.id(), row })),
            Err(error) => {
                eprintln!("{error:#}");
                failed += 1;
            }
        }
        if !cli.json && !rows.is_empty() {
            report::print_table(&std::mem::take(&mut rows))?;
        }
    }
    if cli.json {
        report::print_json(&rows)?;
    }
    ensure!(failed == 0, "{failed} of the benchmarks failed");
    Ok(())
}
