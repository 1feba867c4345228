//! Values, keys, ages, preflight and connections, on each engine.
