//! The nouns of the ledger and their states. Nothing here does I/O.

mod call;
mod checkpoint;
mod decision;
mod digest;
mod event;
mod evidence;
mod ids;
mod job;
mod marks;
mod notice;
mod observed;
mod output;
mod period;
mod run;
mod state;
mod time;
mod turn;
mod typed_time;
mod usage;
mod view;

pub use call::*;
pub use checkpoint::*;
pub use decision::*;
pub use digest::*;
pub use event::*;
pub use evidence::*;
pub use ids::*;
pub use job::*;
pub use marks::*;
pub use notice::*;
pub use observed::*;
pub use output::*;
pub use period::*;
pub use run::*;
pub use state::*;
pub use time::*;
pub use turn::*;
pub use typed_time::*;
pub use usage::*;
pub use view::*;

/// An enum that is one word on the wire, in the database and on the command line.
#[macro_export]
macro_rules! word_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$inner:meta])* $variant:ident $(= $word:literal)?),* $(,)? }) => {
        $(#[$meta])*
        #[derive(
            Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
            schemars::JsonSchema, strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantNames,
            strum::VariantArray,
        )]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name {
            $($(#[$inner])* $(#[serde(rename = $word)] #[strum(serialize = $word)])? $variant),*
        }
    };
}
pub use word_enum;

/// For `deserialize_with`, on a word that people type into a file.
pub fn in_any_case<'de, D, T>(from: D) -> Result<Option<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de>,
{
    use serde::de::IntoDeserializer;
    let word = <Option<String> as serde::Deserialize>::deserialize(from)?;
    word.map(|word| T::deserialize(word.trim().to_lowercase().into_deserializer())).transpose()
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Gives a type with `Display` and `FromStr` that text as its JSON form.
macro_rules! text_in_json {
    ($name:ident, $schema:tt) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use text_in_json;
