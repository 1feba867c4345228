//! How much is read at a time.

/// The bounds on segments and reads. The simulation shrinks them.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Segments start small and double, so that deleting starts early and overlaps the copying.
    pub first_segment: usize,
    pub max_segment: usize,
    pub first_window: usize,
    /// The most rows that one reading statement passes over.
    pub max_window: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { first_segment: 25_000, max_segment: 500_000, first_window: 64, max_window: 50_000 }
    }
}
