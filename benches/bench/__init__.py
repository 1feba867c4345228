"""The scenarios of benches/run, and what they share."""
