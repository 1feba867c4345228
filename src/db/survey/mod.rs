//! A look over a whole database, for `init`.
