//! The metrics that every Prometheus client gives of its process, where the system has `/proc`.

use prometheus_client::metrics::{counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Registry;
use std::fs::{read_dir, read_to_string};

/// Linux shows this to programs, whatever its own clock does.
const TICKS_PER_SECOND: f64 = 100.0;

fn number_after(path: &str, name: &str) -> Option<f64> {
    read_to_string(path).ok()?.split_once(name)?.1.split_whitespace().next()?.parse().ok()
}

/// `field` counts as in proc(5).
fn seconds_in_stat(field: usize) -> Option<f64> {
    let stat = read_to_string("/proc/self/stat").ok()?;
    let ticks: f64 = stat.rsplit_once(") ")?.1.split(' ').nth(field - 3)?.parse().ok()?;
    Some(ticks / TICKS_PER_SECOND)
}

pub fn register(page: &mut Registry) {
    if let Some((user, system)) = seconds_in_stat(14).zip(seconds_in_stat(15)) {
        page.register("process_cpu_seconds", "User and system time", ConstCounter::new(user + system));
    }
    let started = number_after("/proc/stat", "btime").zip(seconds_in_stat(22)).map(|(booted, later)| booted + later);
    let resident = number_after("/proc/self/status", "VmRSS:").map(|kib| kib * 1024.0);
    let open_files = read_dir("/proc/self/fd").ok().map(|files| files.count() as f64);
    for (name, help, value) in [
        ("process_start_time_seconds", "Since 1970", started),
        ("process_resident_memory_bytes", "Without the page cache", resident),
        ("process_open_fds", "Open files and sockets", open_files),
        ("process_max_fds", "The limit on those", number_after("/proc/self/limits", "Max open files")),
    ] {
        if let Some(value) = value {
            page.register(name, help, ConstGauge::new(value));
        }
    }
}
