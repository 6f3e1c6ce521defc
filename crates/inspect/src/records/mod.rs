//! Records as people write and read them.

pub mod record_json;
pub mod retention;
