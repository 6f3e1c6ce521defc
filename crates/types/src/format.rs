//! The cluster's format level, which says what its nodes may store and send.
//!
//! A new kind of record or message needs a new level. So does a new field, unless every older release does right by
//! ignoring it and by dropping it.

use crate::internal::{Heartbeat, NodeReport};

/// The version of this build.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The only release that does not say which one it is.
const FIRST_RELEASE: &str = "0.1.0";

/// A set of stored formats and messages. Each level includes the ones below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FormatLevel(u32);

impl FormatLevel {
    pub const FIRST: Self = Self(1);
    /// Topics remember that they asked for the default number of replicas, large batches are copied in parts, and
    /// brokers and groups have settings that change while they run.
    pub const SECOND: Self = Self(2);
    /// Transactions.
    pub const THIRD: Self = Self(3);
    /// Quotas, reading from followers, share and streams groups, and groups whose members mix two protocols.
    pub const FOURTH: Self = Self(4);
    /// Mirrors.
    pub const FIFTH: Self = Self(5);
    /// Mirrors' logins are sealed, more than topics and offsets follows them, and a logout from the console holds on every
    /// node.
    pub const SIXTH: Self = Self(6);
    /// The highest that this release supports.
    pub const NEWEST: Self = Self::SIXTH;

    /// The first level predates the fields that name one, so 0 stands for it too.
    pub fn new(number: u32) -> Self {
        Self(number.max(1))
    }

    pub fn number(self) -> u32 {
        self.0
    }

    /// Refuses `what`, a plural, in a cluster that is below `needed`.
    pub fn allows(self, what: &str, needed: Self) -> crate::Result<()> {
        crate::ensure!(
            self >= needed,
            UnsupportedVersion,
            "{what} need format level {needed}, and this cluster is at level {self}: run `minikafka cluster upgrade --execute`"
        );
        Ok(())
    }
}

impl Default for FormatLevel {
    fn default() -> Self {
        Self::FIRST
    }
}

impl std::fmt::Display for FormatLevel {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl Heartbeat {
    /// What the node says of itself, or would if it were not of the first release.
    pub fn report_or_first(&self) -> NodeReport {
        self.report.clone().unwrap_or_else(|| NodeReport {
            node: self.node,
            release: FIRST_RELEASE.into(),
            max_format_level: FormatLevel::FIRST.number(),
            ..Default::default()
        })
    }

    pub fn max_format_level(&self) -> FormatLevel {
        FormatLevel::new(self.report.as_ref().map_or(0, |report| report.max_format_level))
    }
}
