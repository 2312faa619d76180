//! A durable ledger of an agent's tool calls. A job that is killed and resumed repeats no write,
//! and every call that was cut off gets a recorded decision.
//!
//! ```
//! use tool_ledger::{CallError, Ledger};
//!
//! let ledger = Ledger::in_memory()?; // or Ledger::open(".ledger")?
//! let mut sent = 0;
//! let mut job = || -> Result<String, CallError> {
//!     let run = ledger.start("report-2027-w01")?;
//!     run.call("send_mail", &("ana@example.com", "Q3"), |_call| {
//!         sent += 1;
//!         Ok(format!("message-{sent}"))
//!     })
//!     // The run is dropped without `succeed`, as in a crash.
//! };
//! assert_eq!(job()?, "message-1");
//! assert_eq!(job()?, "message-1"); // Resumed: the receipt comes back, and no mail is sent.
//! # Ok::<(), CallError>(())
//! ```
//!
//! [`Ledger`], [`Run`] and [`Tool`] are all that most harnesses need. [`Ledger::request`] reaches
//! every operation in [`ops`]. The hidden modules serve the `ledger` binary and may change.

mod api;
#[doc(hidden)]
pub mod client;
mod decide;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod error;
#[doc(hidden)]
pub mod identity;
#[doc(hidden)]
pub mod json;
pub mod limits;
pub mod model;
pub mod ops;
pub mod policy;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod store;

pub use api::{CallError, Executing, Ledger, Probe, Receipt, Run, Tool, ToolError};
pub use error::{Code, Error, Result};
pub use json::Json;
pub use model::{Action, CallStatus, Effect};
pub use ops::RunStart;
