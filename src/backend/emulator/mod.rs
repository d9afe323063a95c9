//! The emulator backend.
