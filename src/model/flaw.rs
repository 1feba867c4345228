//! Rules that the simulation takes out, to show that it would notice. Only tests can set one.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    IgnoresDigests,
    TrustsReusedKey,
    TrustsWarnedRollback,
    TrustsCopies,
    IgnoresHolds,
    AcknowledgesEarly,
    ForgetsErasures,
    TrustsListedKeys,
}

#[cfg(test)]
thread_local! {
    pub static ACTIVE: std::cell::Cell<Option<Flaw>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
pub fn is(flaw: Flaw) -> bool {
    ACTIVE.get() == Some(flaw)
}

#[cfg(not(test))]
pub fn is(_flaw: Flaw) -> bool {
    false
}
