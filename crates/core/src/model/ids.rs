//! The numbers by which jobs, and a job's runs, calls and events, are known.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A job's number in one store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub i64);

macro_rules! position {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[schemars(inline)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl $name {
            /// Comes before the first.
            pub const NONE: Self = Self(0);
            pub const FIRST: Self = Self(1);
            pub const MAX: Self = Self(u32::MAX);

            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }

            #[must_use]
            pub fn previous(self) -> Self {
                Self(self.0.saturating_sub(1))
            }
        }

        impl From<u32> for $name {
            fn from(number: u32) -> Self {
                Self(number)
            }
        }

        impl From<$name> for u32 {
            fn from(position: $name) -> Self {
                position.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.0.fmt(to)
            }
        }

        impl std::str::FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

position! {
    /// A run's position among its job's runs, counted from 1.
    RunNo
}
position! {
    /// A call's position among its job's calls, counted from 1.
    CallNo
}
position! {
    /// An event's position among its job's events, counted from 1.
    EventNo
}
