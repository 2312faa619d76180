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
//! every operation in [`ops`]. In async code, start from `Ledger::builder().open_async()`.

mod api;

#[cfg(feature = "async")]
pub use api::{AsyncLedger, AsyncRun};
pub use api::{Builder, CallError, Executing, Ledger, Probe, Receipt, Run, Tool, ToolError};
pub use ledger_core::model::{Action, CallStatus, Effect, Observed};
pub use ledger_core::protocol::{self as ops, RunStart};
pub use ledger_core::{Code, Error, Json, Result, limits, model, policy};
