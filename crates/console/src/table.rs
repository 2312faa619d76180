//! Tables for people.

use comfy_table::{ColumnConstraint, ContentArrangement, Row, Table, presets};
use ledger_core::model::Time;
use ledger_core::render::text::one_line;

use crate::out;

/// Each row takes one line. On a terminal, the columns from `loose` on are cut to fit it.
pub fn print<const N: usize>(header: [&str; N], loose: usize, rows: impl IntoIterator<Item = [String; N]>) {
    print_rows(header.map(String::from).into(), loose, rows.into_iter().map(Vec::from));
}

/// As [`print`], for columns that are not known in advance.
pub fn print_rows(header: Vec<String>, loose: usize, rows: impl Iterator<Item = Vec<String>>) {
    let columns = header.len();
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_truncation_indicator("…");
    let single = |mut row: Row| {
        row.max_height(1);
        row
    };
    table.set_header(single(header.into()));
    table.add_rows(rows.map(|cells| single(cells.iter().map(|cell| one_line(cell, 200)).into())));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, if index + 1 == columns { 0 } else { 2 }));
        if index < loose {
            column.set_constraint(ColumnConstraint::ContentWidth);
        } else {
            // Cut at the edge, not at the last space before it.
            column.set_delimiter('\0');
        }
    }
    out::line(table.trim_fmt());
}

/// In the local zone, as `--since` reads it.
pub fn local(time: Time) -> String {
    let moment = jiff::Timestamp::from_millisecond(time.0).unwrap_or_default();
    moment.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}
