//! Handing a log over to its copy on another disk.

use super::Log;
use crate::durability::Changing;

impl Log {
    /// Keeps its batches as they are, unless a change to its files is under way. Says whether it does.
    pub fn freeze(&mut self) -> bool {
        let is_free = !self.is_changing();
        self.durability.changing.get_or_insert(Changing::TheEnd);
        is_free
    }

    pub fn thaw(&mut self) {
        self.durability.changing = None;
    }

    /// Takes the place of `original`, which has the same batches. Jobs that were planned on that one are void here.
    pub fn succeed(&mut self, original: &Self) {
        assert_eq!(self.end(), original.end(), "a copy is complete before it takes over");
        self.limits = original.limits;
        self.commit(original.high_watermark);
        self.advance_start(original.start);
        self.durability.succeed(&original.durability);
    }
}
