//! The one place that decides where output goes, and what it may replace.
//!
//! A command claims each path before it does the work, and says what kind of file it will write
//! there. A path that is not claimed cannot be written.

mod guard;
mod kind;
mod lock;
mod target;
mod write;

pub use guard::{Guard, check, claim, claim_all, reading, takes_stdout, unguarded};
pub use kind::FileKind;
pub use target::is_stream;
pub use write::{write_atomically, write_atomically_with};
