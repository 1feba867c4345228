//! The loop: faults, families, destinations and restore.
