//! Readings of how the database and its replicas are doing.
