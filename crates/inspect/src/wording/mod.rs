//! What is found out, in words for people.

mod figure;
mod time;
pub mod words;

pub use figure::Figure;
