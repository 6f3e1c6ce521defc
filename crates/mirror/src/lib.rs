//! The rules for copying another cluster at the same offsets. There is no clock or I/O here.

mod commits;
mod committed;
pub mod comparison;
mod copier;
mod currency;
pub mod defaults;
mod fit;
mod last_batch;
mod open;
pub mod plan;
mod progress;
pub mod promotion;
mod selection;
pub mod settings;
pub mod sight;
mod snapshot;
mod source;
#[cfg(test)]
mod tests;

pub use commits::RecentCommits;
pub use copier::{Copier, Held, Next, Outcome};
pub use currency::Currency;
pub use last_batch::LastBatch;
pub use open::OpenTransactions;
pub use progress::CopyProgress;
pub use selection::Selection;
pub use snapshot::Snapshot;
pub use source::*;
