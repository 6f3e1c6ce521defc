//! The throttle that a link's fetchers share.

use minikafka_replica::Throttle;

#[derive(Default)]
pub struct Pace {
    bytes_per_second: u64,
    throttle: Throttle,
}

impl Pace {
    /// What was owed at another rate is forgiven, so that a new one holds at once.
    pub fn at(&mut self, bytes_per_second: u64) -> &mut Throttle {
        if self.bytes_per_second != bytes_per_second {
            *self = Self { bytes_per_second, throttle: Throttle::default() };
        }
        &mut self.throttle
    }
}
