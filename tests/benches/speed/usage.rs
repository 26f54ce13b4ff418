//! The CPU time and memory that a process has used, from `/proc`.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use bootbeacon_sandbox::Process;

pub fn cpu_time(process: &Process) -> Result<Duration> {
    cpu_time_of(process.id())
}

pub fn cpu_time_of(process: u32) -> Result<Duration> {
    let mut nanoseconds = 0;
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        // A thread may end meanwhile.
        let figures = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
        nanoseconds += figures.split(' ').next().and_then(|ns| ns.parse().ok()).unwrap_or(0);
    }
    Ok(Duration::from_nanos(nanoseconds))
}

/// Of the benchmark's child processes that have ended, in steps of 10 ms.
pub fn cpu_time_of_children() -> Result<Duration> {
    // `cutime` and `cstime` in proc(5), counted from the end of the program's name.
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(13).take(2);
    Ok(Duration::from_millis(10 * fields.map(str::parse::<u64>).sum::<Result<u64, _>>()?))
}

pub fn peak_mb(process: &Process) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("no peak in /proc")?.trim().parse::<f64>()? * 1024.0 / 1e6)
}
