//! Places in a partition, as people name them.

/// Where to begin in each partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At the oldest record.
    #[default]
    Beginning,
    /// After the newest.
    End,
    /// At this offset.
    Offset(i64),
    /// This many offsets before the end.
    BeforeEnd(u64),
    /// At the first record with this timestamp, in milliseconds since 1970, or a later one.
    Time(i64),
}
