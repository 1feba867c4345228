//! One named check for each hazard, and the only maker of a plan.
