//! Readings of replica lag, lock waits and load.
