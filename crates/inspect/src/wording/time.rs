//! Spans of time, in words.

use minikafka_runtime::wall_ms;

/// A span of time, to two or three digits.
pub fn span(millis: i64) -> String {
    let seconds = millis as f64 / 1000.0;
    match millis {
        ..1000 => format!("{millis} ms"),
        1000..10_000 => format!("{seconds:.1} s"),
        10_000..120_000 => format!("{seconds:.0} s"),
        120_000..7_200_000 => format!("{:.0} min", seconds / 60.0),
        7_200_000..172_800_000 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

pub fn ago(time: Option<i64>) -> String {
    time.map_or("never".into(), |time| format!("{} ago", span(wall_ms().saturating_sub(time).max(0))))
}
