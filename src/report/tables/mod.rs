//! The tables that a run prints, and that `report` prints again.
