//! `ledger checkpoint`.

use ledger_client::{Client, Use};
use ledger_core::protocol::{CheckpointGet, CheckpointList, CheckpointPrune, RunCheckpoint};
use ledger_core::render::text::{counted, one_line};
use ledger_core::{Json, Result};

use ledger_console::args::{Format, Options, json};
use ledger_console::connect::{current_folder, current_run, is_off};
use ledger_console::out::{self, JsonList};
use ledger_console::table::{self, local};

#[derive(clap::Subcommand)]
pub enum CheckpointCommand {
    /// Inside a run: store state that reflects every step so far, and print the checkpoint's id
    #[command(after_help = "A run started with `--from checkpoint` finds the state in the file $LEDGER_STATE.")]
    Save {
        #[arg(value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
        state: Json,
        #[arg(long)]
        label: Option<String>,
        /// A file or folder to store, and to check or restore on a resume
        #[arg(long, value_name = "PATH")]
        output: Vec<String>,
    },
    /// List a job's checkpoints, oldest first
    List {
        job: String,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Show one checkpoint with its state
    Show {
        id: String,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
        /// Show secrets
        #[arg(long)]
        reveal: bool,
    },
    /// Remove a job's older checkpoints; the latest with state always stays
    Prune {
        job: String,
        /// How many of the newest to keep
        #[arg(long, value_name = "N", default_value_t = 1)]
        keep: u32,
    },
}

impl CheckpointCommand {
    pub fn run(self, options: &Options) -> Result<u8> {
        if matches!(self, Self::Save { .. }) && is_off() {
            return Ok(0);
        }
        let client = options.open(Use::Maintaining)?;
        match self {
            Self::Save { state, label, output } => {
                let here = current_folder()?;
                let outputs = output.iter().map(|path| here.join(path).to_string_lossy().into_owned()).collect();
                out::line(
                    client
                        .call(RunCheckpoint { run_id: current_run("checkpoint save")?, state, label, outputs })?
                        .checkpoint_id,
                );
            }
            Self::List { job, format } => list(&client, job, format)?,
            Self::Show { id, format, reveal } => {
                return show(&client, CheckpointGet { checkpoint_id: id, reveal }, format);
            }
            Self::Prune { job, keep } => {
                let pruned = client.call(CheckpointPrune { job, keep })?;
                out::line(format!("Removed {}, kept {}", counted(pruned.removed as u64, "checkpoint"), pruned.kept));
            }
        }
        Ok(0)
    }
}

fn list(client: &Client, job: String, format: Format) -> Result<()> {
    let mut list = JsonList::new("checkpoints");
    for page in client.pages(CheckpointList { job, ..CheckpointList::default() }) {
        let page = page?;
        if format == Format::Json {
            page.checkpoints.iter().for_each(|checkpoint| list.item(checkpoint));
        } else {
            let rows = page.checkpoints.into_iter().map(|checkpoint| {
                let state = if checkpoint.state_hash.is_some() { "yes" } else { "no" }.to_owned();
                [
                    checkpoint.checkpoint_id,
                    local(checkpoint.created_at),
                    checkpoint.position.run.to_string(),
                    state,
                    checkpoint.label.unwrap_or_default(),
                ]
            });
            table::print(["CHECKPOINT", "TAKEN", "RUN", "STATE", "LABEL"], 4, rows);
        }
    }
    if format == Format::Json {
        list.end(None);
    }
    Ok(())
}

fn show(client: &Client, request: CheckpointGet, format: Format) -> Result<u8> {
    let shown = client.call(request)?;
    let checkpoint = &shown.checkpoint;
    if format == Format::Json {
        out::json(&shown);
    } else {
        out::line(format!(
            "Checkpoint  {} {}",
            checkpoint.checkpoint_id,
            one_line(checkpoint.label.as_deref().unwrap_or(""), 200)
        ));
        out::line(format!(
            "Taken       {} in run {}, as event {}",
            local(checkpoint.created_at),
            checkpoint.run_id,
            checkpoint.event
        ));
        out::line(format!("So far      {:.1} s, ${}", checkpoint.elapsed_s, checkpoint.cost_usd));
        checkpoint
            .outputs
            .iter()
            .for_each(|file| out::line(format!("Output      {} {}", file.sha256.short(), one_line(&file.path, 400))));
        shown.state.iter().for_each(|state| out::line(format!("State       {}", state.text())));
        shown.fault.iter().for_each(|fault| out::line(format!("Unsound     {fault}")));
    }
    Ok(shown.fault.is_some().into())
}
