//! The results, as a table or as JSON.

use std::io::Write;
use std::time::Duration;

use comfy_table::{Table, presets};
use serde::Serialize;

/// One figure beside its baseline.
#[derive(Serialize)]
pub struct Row {
    case: String,
    unit: &'static str,
    value: f64,
    baseline: String,
    baseline_value: f64,
    speedup: f64,
    /// The speedup that the project aims for.
    target: Option<f64>,
}

impl Row {
    /// A figure of which less is better. It is shown at once, since a table can be minutes away.
    pub fn cost(case: impl Into<String>, unit: &'static str, baseline: &str, [ours, theirs]: [f64; 2]) -> Self {
        let (case, baseline) = (case.into(), baseline.to_owned());
        eprintln!("  {case}: {ours:.3} {unit}; {baseline}: {theirs:.3}");
        Self { case, unit, value: ours, baseline, baseline_value: theirs, speedup: theirs / ours, target: None }
    }

    /// A figure of which more is better.
    pub fn rate(case: impl Into<String>, unit: &'static str, baseline: &str, [ours, theirs]: [f64; 2]) -> Self {
        Self { speedup: ours / theirs, ..Self::cost(case, unit, baseline, [ours, theirs]) }
    }

    /// Our time and the baseline's, for each of `count` items.
    pub fn time(case: impl Into<String>, baseline: &str, times: [Duration; 2], count: usize) -> Self {
        Self::cost(case, "us", baseline, times.map(|time| time.as_secs_f64() * 1e6 / count as f64))
    }

    pub fn target(self, speedup: f64) -> Self {
        Self { target: Some(speedup), ..self }
    }
}

#[derive(Serialize)]
pub struct Named<'a> {
    pub name: &'a str,
    pub device: &'a str,
    #[serde(flatten)]
    pub row: Row,
}

pub fn print_json(rows: &[Named<'_>]) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{:#}", serde_json::json!({ "rows": rows }))
}

pub fn print_table(rows: &[Named<'_>]) -> std::io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["ROW", "CASE", "PARTITA", "BASELINE", "", "SPEEDUP", "TARGET"]);
    for Named { name, row, .. } in rows {
        let figure = |value: f64| format!("{value:.*} {}", if value < 10.0 { 3 } else { 1 }, row.unit);
        let target =
            row.target.map(|target| format!("{target:.2} {}", if row.speedup >= target { "met" } else { "MISSED" }));
        let speedup = format!("{:.2}", row.speedup);
        table.add_row([
            name,
            &*row.case,
            &figure(row.value),
            &figure(row.baseline_value),
            &row.baseline,
            &speedup,
            &target.unwrap_or_default(),
        ]);
    }
    writeln!(std::io::stdout(), "{}", table.trim_fmt())
}
