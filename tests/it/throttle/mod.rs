//! Lag, locks, load, windows and live control.
