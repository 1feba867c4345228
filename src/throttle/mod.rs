//! Batch size, rate and pause, as a pure function of settings, readings and time.
