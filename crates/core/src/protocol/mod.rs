//! Requests and their answers. One table serves the library, the command line, `ledger rpc` and the service.

mod audit;
mod blob;
mod call;
mod checkpoint;
mod context;
mod exact_read;
mod fleet;
mod inspect;
mod model;
mod notice;
mod paging;
mod permission;
mod preview;
mod run;
mod search;
mod table;
mod transcript;
mod version;

pub use audit::*;
pub use blob::*;
pub use call::*;
pub use checkpoint::*;
pub use context::*;
pub use exact_read::*;
pub use fleet::*;
pub use inspect::*;
pub use model::*;
pub use notice::*;
pub use paging::*;
pub use permission::*;
pub use preview::*;
pub use run::*;
pub use search::*;
pub use table::*;
pub use transcript::*;
pub use version::*;
