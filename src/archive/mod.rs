//! The store, its Parquet files and the log that names them.
