//! Policies on their schedules, with metrics and systemd.
