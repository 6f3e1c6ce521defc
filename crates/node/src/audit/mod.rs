//! The audit trail: who changed what, and who was refused. Each node appends its entries to one topic.

mod changes;
mod watched;
mod witness;
mod writer;

pub use witness::Witness;
pub use writer::write_trail;
