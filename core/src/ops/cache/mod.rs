//! The calls that write into a K/V cache, in place.

mod fill;
mod paged_update;
mod rows;
mod update;
mod write;

pub use fill::PromptFill;
pub use paged_update::PagedUpdate;
pub use rows::CacheUpdate;
pub use update::TokenUpdate;
pub use write::CacheWrite;

pub type FillCache = CacheWrite<PromptFill>;
pub type UpdateCache = CacheWrite<TokenUpdate>;
pub type PagedUpdateCache = CacheWrite<PagedUpdate>;
