//! Founding a new generation of a cluster that has lost its quorum, from what its survivors have.

mod bucket;
mod generations;
mod inquiry;
mod partitions;
mod plan;
mod witness;

pub use bucket::LatestPoint;
pub use generations::{check_admission, is_of_later_generation};
pub use inquiry::Inquiry;
pub use plan::Plan;
pub use witness::Witness;
