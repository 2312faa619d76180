//! The stored format: rows, their JSON columns, and a bundle's records.
//!
//! These types are frozen, since seals are digests of their JSON. A new member must be left out while
//! it has its default. The core's types are converted to and from them here, and are free to change.

mod call;
mod checkpoint;
mod decision;
mod job;
mod run;

pub use call::{CallRecord, UnsealedCallFields};
pub use checkpoint::CheckpointRecord;
pub use decision::DecisionRecord;
pub use job::{JobRecord, JobStateRecord};
pub use run::{RunRecord, SealedRunFields, UnsealedRunFields};

/// Converts both ways between a record and a type of the core that has the same fields today.
macro_rules! same_fields {
    ($record:ty, $core:ty: $($field:ident),*) => {
        impl From<$core> for $record {
            fn from(from: $core) -> Self {
                Self { $($field: from.$field.into()),* }
            }
        }

        impl From<$record> for $core {
            fn from(from: $record) -> Self {
                Self { $($field: from.$field.into()),* }
            }
        }
    };
}
use same_fields;
