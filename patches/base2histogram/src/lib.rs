//! openraft keeps histograms of its own batch sizes, which minikafka never reads. The real crate fills 25 MB of
//! lookup tables on first use, more than the rest of an idle node, so this one keeps nothing.

use std::marker::PhantomData;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram<T = ()>(PhantomData<T>);

impl<T> Histogram<T> {
    pub fn new() -> Self {
        Self(PhantomData)
    }

    pub fn record(&mut self, _: u64) {}

    pub fn record_n(&mut self, _: u64, _: u64) {}

    pub fn percentile_stats(&self) -> PercentileStats {
        PercentileStats::default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PercentileStats {
    pub samples: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p99_9: u64,
}

impl std::fmt::Display for PercentileStats {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("not kept")
    }
}

#[derive(Default)]
pub struct AsciiChart;

impl AsciiChart {
    pub fn new() -> Self {
        Self
    }

    #[allow(clippy::should_implement_trait)]
    pub fn add(self, _: &str, _: Histogram) -> Self {
        self
    }
}
