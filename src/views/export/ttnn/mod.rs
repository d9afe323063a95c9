//! A report's winners as a Python module for ttnn.

mod entry;
mod module;
mod python;
mod shapes;
mod stages;

pub use self::module::render;
pub use self::python::snippet;
