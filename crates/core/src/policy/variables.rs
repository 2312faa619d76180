//! Finds the variables that a shell line takes from its environment.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use tree_sitter::Node;

/// Is shown a line's nodes in the order of the text.
#[derive(Default)]
pub(super) struct Variables<'a> {
    pub read: BTreeSet<String>,
    /// The stretch of the line in which it has surely set each name itself.
    assigned: HashMap<&'a str, Range<usize>>,
    /// The nodes that are the name in an assignment or a loop's head.
    targets: BTreeSet<usize>,
}

impl<'a> Variables<'a> {
    pub fn visit(&mut self, node: Node, line: &'a str) {
        match node.kind() {
            "program" => {
                for mut statement in node.named_children(&mut node.walk()) {
                    // Only the start of `a && b` is sure to run.
                    while let Some(first) = statement.named_child(0).filter(|_| statement.kind() == "list") {
                        statement = first;
                    }
                    let name = statement.child_by_field_name("name");
                    if let Some(name) = name.filter(|_| statement.kind() == "variable_assignment") {
                        self.assigned.entry(&line[name.byte_range()]).or_insert(statement.end_byte()..line.len());
                    }
                }
            }
            "for_statement" => {
                if let Some((name, body)) = node.child_by_field_name("variable").zip(node.child_by_field_name("body")) {
                    self.targets.insert(name.id());
                    self.assigned.entry(&line[name.byte_range()]).or_insert(body.byte_range());
                }
            }
            "variable_assignment" => {
                // `X+=1` reads the old value.
                let name = node.child_by_field_name("name").filter(|name| line[name.end_byte()..].starts_with('='));
                self.targets.extend(name.map(|name| name.id()));
            }
            "variable_name" if !self.targets.contains(&node.id()) => {
                let name = &line[node.byte_range()];
                let is_own = self.assigned.get(name).is_some_and(|stretch| stretch.contains(&node.start_byte()));
                if !is_own && is_name(name) {
                    self.read.insert(name.to_owned());
                }
            }
            _ => {}
        }
    }
}

/// Every `$NAME` and `${NAME` of a text that could not be parsed.
pub(super) fn mentioned(text: &str) -> impl Iterator<Item = String> {
    let starts = text.split('$').skip(1).map(|rest| rest.trim_start_matches(['{', '#', '!']));
    let names = starts.filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next());
    names.filter(|name| is_name(name)).map(str::to_owned)
}

/// `$1` is an argument, not a variable.
fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}
