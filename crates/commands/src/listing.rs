//! Prints what a search finds, page by page, in any of the four formats.

use std::io::IsTerminal;

use ledger_console::out::{self, JsonList};
use ledger_core::Result;
use ledger_core::render::text::cell;

/// How many of the newest rows a terminal shows unless told otherwise.
const SCREENFUL: u32 = 50;
const TABLE_VALUE_CHARS: u32 = 600;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Jsonl,
    Csv,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Listing {
    /// At most this many [default: all, but the newest 50 in a table on a terminal]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    /// Go on from the next_cursor of an earlier JSON result
    #[arg(long)]
    cursor: Option<String>,
    #[arg(long)]
    newest_first: bool,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Show secrets
    #[arg(long)]
    pub reveal: bool,
}

pub trait Listed: serde::Serialize + Sized {
    const NOUN: &str;
    const PLURAL: &str;
    const CSV_HEADER: &[&str];

    fn csv_row(&self) -> Vec<String>;
    /// `one_job` spares the column for the job, which leaves more of a screen to the rest.
    fn print_table(rows: &[Self], one_job: bool);
}

/// Which page to ask for.
pub struct PageRequest {
    pub newest_first: bool,
    pub max_value_chars: Option<u32>,
    pub limit: Option<u32>,
    pub cursor: Option<String>,
}

impl Listing {
    /// `fetch` gives a page's rows and its `next_cursor`.
    pub fn print<T: Listed>(
        &self,
        one_job: bool,
        fetch: impl Fn(PageRequest) -> Result<(Vec<T>, Option<String>)>,
    ) -> Result<()> {
        let is_table = self.format == Format::Table;
        let screenful = is_table && self.limit.is_none() && self.cursor.is_none() && std::io::stdout().is_terminal();
        let (mut limit, mut cursor) = (if screenful { Some(SCREENFUL) } else { self.limit }, self.cursor.clone());
        let (mut list, mut rows, mut found) = (JsonList::new(T::PLURAL), Vec::new(), false);
        if self.format == Format::Csv {
            print_csv(T::CSV_HEADER);
        }
        loop {
            let (page, next_cursor) = fetch(PageRequest {
                newest_first: self.newest_first || screenful,
                max_value_chars: is_table.then_some(TABLE_VALUE_CHARS),
                limit,
                cursor,
            })?;
            found |= !page.is_empty();
            limit = limit.map(|left| left - page.len() as u32);
            cursor = next_cursor;
            match self.format {
                Format::Json => page.iter().for_each(|row| list.item(row)),
                Format::Jsonl => page.iter().for_each(out::json),
                Format::Csv => page.iter().map(T::csv_row).for_each(print_csv),
                Format::Table if screenful => rows.extend(page),
                Format::Table => T::print_table(&page, one_job),
            }
            out::flush();
            if cursor.is_none() || limit == Some(0) {
                break;
            }
        }
        if !self.newest_first {
            rows.reverse();
        }
        T::print_table(&rows, one_job);
        out::flush();
        match self.format {
            Format::Json => list.end(cursor.as_deref()),
            Format::Table if !found => out::say(format!("no {} fits", T::NOUN)),
            Format::Table if screenful && cursor.is_some() => {
                out::say(format!("these are the newest {SCREENFUL}; for more, add --limit N or a pipe"))
            }
            _ => {}
        }
        Ok(())
    }
}

pub fn print_csv(row: impl IntoIterator<Item = impl AsRef<str>>) {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer
        .write_record(row.into_iter().map(|text| cell(text.as_ref())))
        .and_then(|()| Ok(writer.flush()?))
        .expect("writing to memory succeeds");
    out::put(&String::from_utf8_lossy(writer.get_ref()));
}
