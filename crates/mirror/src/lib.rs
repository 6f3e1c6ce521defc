//! The rules for copying another cluster at the same offsets. There is no clock or I/O here.

mod copier;
mod fit;
mod last_batch;
mod open;
pub mod plan;
mod progress;
pub mod promotion;
mod settings;
mod source;
#[cfg(test)]
mod tests;

pub use copier::{Copier, Held, Next, Outcome};
pub use last_batch::LastBatch;
pub use open::OpenTransactions;
pub use progress::Progress;
pub use source::*;
