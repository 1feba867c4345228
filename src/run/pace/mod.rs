//! The throttle at work: readings, live controls and the rate limiter.
