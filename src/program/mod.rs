//! Program configs: candidates, automatic choice, legality and timing.
