//! Groups: how far behind they are, and where a reset would put them.

pub mod lag;
pub mod reset;
