//! Who has logged in, and until when.

use minikafka_types::Millis;

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub user: String,
    /// Absent for a password.
    pub token: Option<Lifetime>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifetime {
    /// Milliseconds since 1970.
    pub expires_at: i64,
    /// For clocks that differ.
    pub grace_ms: Millis,
}

impl Lifetime {
    pub fn left_ms(self) -> Millis {
        self.expires_at.saturating_sub(minikafka_runtime::wall_ms()).max(0) as Millis
    }

    pub fn left_with_grace_ms(self) -> Millis {
        Self { expires_at: self.expires_at.saturating_add_unsigned(self.grace_ms), ..self }.left_ms()
    }
}
