//! The local record of how far each run has come.
