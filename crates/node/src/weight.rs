//! What working on a request takes in memory, beside its own bytes. Each item of a list gets a result of its own.

use minikafka_types::{Result, ensure};

/// For an item as it is decoded, passed to the node, answered and encoded.
pub const ITEM_BYTES: usize = 512;
/// A name is copied this often for each item that it applies to, as into its result and an error's text.
pub const NAME_COPIES: usize = 4;
const MAX_WEIGHT: usize = 128 << 20;

pub fn check(weight: usize) -> Result<usize> {
    ensure!(weight <= MAX_WEIGHT, MessageTooLarge, "the request names too many things at once; split it up");
    Ok(weight)
}
