//! Tensix arithmetic, bit for bit.
