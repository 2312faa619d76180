//! Splits a shell command into the programs that it runs.
//!
//! Whatever is not understood counts as a write.

use std::collections::BTreeSet;

use tree_sitter::{Node, Parser};

use super::harmless;
use super::variables::{self, Variables};
use super::wrappers::{self, Runs};
use crate::json::tokens::{as_text, elements, member};
use crate::limits::SHELL_LINE_BYTES;

/// Tools whose `command` is a shell line.
const SHELL_TOOLS: [&str; 5] = ["bash", "shell", "run_shell_command", "exec_command", "shell_command"];
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
const MAX_NESTED_SHELLS: usize = 4;
/// How many wrappers are taken off one program. The rest counts as unparsed.
const MAX_WRAPPERS: usize = 16;

/// Syntax that by itself changes nothing outside the shell.
const INERT: [&str; 19] = [
    "program",
    "list",
    "pipeline",
    "subshell",
    "compound_statement",
    "negated_command",
    "redirected_statement",
    "command_name",
    "word",
    "number",
    "string",
    "string_content",
    "raw_string",
    "concatenation",
    "comment",
    "file_descriptor",
    "simple_expansion",
    "variable_name",
    "special_variable_name",
];

/// A shell command, taken apart.
#[derive(Debug, Default)]
pub struct Command {
    /// As a person would type it.
    pub line: String,
    /// The line inside `sh -c`.
    inner: Option<String>,
    pub parts: Vec<Part>,
    /// It redirects to a file, or holds syntax that is not known to be inert.
    pub writes_otherwise: bool,
    /// The same, for another reason than its `redirections` and `assigned`.
    pub has_other_syntax: bool,
    /// Those that may write.
    pub redirections: Vec<Redirection>,
    /// The names of the variables that it sets.
    pub assigned: Vec<String>,
    /// Given as an argv, so a glob that fits its line fits all of it.
    pub is_one_program: bool,
    first_program: Option<String>,
    /// Text that a shell will run, in which the programs could not be told apart.
    pub(super) unparsed: Vec<String>,
    /// The variables that its shell lines take from the environment.
    pub variables: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Redirection {
    /// Absent unless it is one plain word, and no device.
    pub file: Option<String>,
    /// It replaces the file's content, as `>` does.
    pub replaces: bool,
}

/// One program with its arguments.
#[derive(Debug)]
pub struct Part {
    pub words: Vec<String>,
    pub line: String,
    pub program: String,
    pub harmless: bool,
    /// The shell expands none of its words.
    pub is_literal: bool,
    /// What it runs behind a path, `sudo`, `timeout` and their like, outermost first.
    pub wrapped: Vec<Wrapped>,
}

/// A program that another one runs.
#[derive(Debug)]
pub struct Wrapped {
    pub words: Vec<String>,
    pub line: String,
    /// It is all that runs, and runs just as it would by itself. If not, its rule can only add caution.
    pub unchanged: bool,
}

/// A word of a command; `None` where the shell would expand it.
pub(super) type Word = Option<String>;

impl Command {
    pub fn of_call(tool: &str, args: &str, exec: bool) -> Option<Self> {
        if !exec && !SHELL_TOOLS.iter().any(|name| name.eq_ignore_ascii_case(tool)) {
            return None;
        }
        let command = member(args, if exec { "argv" } else { "command" })?;
        if let Some(line) = as_text(command) {
            return Some(Self::of_line(&line));
        }
        let argv: Option<Vec<String>> = elements(command)?.map(|word| as_text(word).map(Into::into)).collect();
        Some(Self::of_argv(&argv?))
    }

    pub fn of_line(line: &str) -> Self {
        let mut command = Self { line: line.trim().to_owned(), ..Self::default() };
        command.add_line(line, 0);
        command.summed_up()
    }

    pub fn of_argv(argv: &[String]) -> Self {
        let words: Vec<Word> = argv.iter().cloned().map(Some).collect();
        let mut command = Self {
            line: join(argv),
            inner: inner_line(&words).map(|line| line.trim().to_owned()),
            is_one_program: true,
            first_program: argv.first().map(|program| base_name(program).to_owned()),
            ..Self::default()
        };
        command.add_part(&words, argv, harmless::allows(&words), 0);
        command.summed_up()
    }

    fn summed_up(self) -> Self {
        let writes_otherwise = self.has_other_syntax || !self.redirections.is_empty() || !self.assigned.is_empty();
        Self { writes_otherwise, ..self }
    }

    pub fn is_harmless(&self) -> bool {
        !self.writes_otherwise && !self.parts.is_empty() && self.parts.iter().all(|part| part.harmless)
    }

    /// The program by which it is compared with other commands: in a line, the first that acts.
    pub fn program(&self) -> &str {
        let acting = self.parts.iter().find(|part| !part.harmless).or(self.parts.first());
        self.first_program.as_deref().or(acting.map(|part| &*part.program)).unwrap_or("")
    }

    /// The texts that stand for all of it. The line inside `sh -c` is matched by its parts, so
    /// it counts here only for a glob that spells it out.
    pub(super) fn spellings(&self, compound: bool) -> impl Iterator<Item = &str> {
        let outer = (compound || self.is_one_program).then_some(&*self.line);
        outer.into_iter().chain(self.inner.as_deref().filter(|_| compound))
    }

    fn add_line(&mut self, line: &str, nesting: usize) {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the bundled grammar fits its parser");
        let parsed = (line.len() <= SHELL_LINE_BYTES).then(|| parser.parse(line, None)).flatten();
        let Some(tree) = parsed else {
            self.has_other_syntax = true;
            self.add_unparsed(line);
            return;
        };
        // The grammar can take these for white space, a comment or plain text, where a shell does not.
        let mut unparsed = tree.root_node().has_error()
            || ["\\ #", "\\\t"].iter().any(|odd| line.contains(odd))
            || line.contains(|c: char| c.is_control() && c != '\n' && c != '\t');
        self.has_other_syntax |= unparsed || ["\\\n", "$(", "`"].iter().any(|odd| line.contains(odd));
        let mut variables = Variables::default();
        let mut pending = vec![tree.root_node()];
        while let Some(node) = pending.pop() {
            variables.visit(node, line);
            unparsed = unparsed || hides_words(node, line);
            match node.kind() {
                "command" => unparsed |= self.add_command(node, line, nesting) == Feeds::Shell,
                "file_redirect" => self.redirections.extend(redirection(node, line)),
                "variable_assignment" => {
                    self.assigned.extend(line[node.byte_range()].split('=').next().map(str::to_owned));
                }
                kind => self.has_other_syntax |= !INERT.contains(&kind),
            }
            let first = pending.len();
            pending.extend(node.named_children(&mut node.walk()));
            pending[first..].reverse();
        }
        self.variables.append(&mut variables.read);
        if unparsed {
            self.add_unparsed(line);
        }
    }

    fn add_unparsed(&mut self, text: &str) {
        self.variables.extend(variables::mentioned(text));
        self.unparsed.push(text.to_owned());
    }

    fn add_command(&mut self, node: Node, line: &str, nesting: usize) -> Feeds {
        let mut cursor = node.walk();
        let name = node.child_by_field_name("name");
        let nodes: Vec<Node> = name.into_iter().chain(node.children_by_field_name("argument", &mut cursor)).collect();
        // To the shell, two nodes that touch are one word, and a line break between or in them ends the command.
        let is_blank = |gap: &str| !gap.is_empty() && !gap.contains('\n');
        let is_one_word = |node: &Node| one_word(&line[node.byte_range()]).is_some();
        self.has_other_syntax |= !nodes.iter().all(is_one_word)
            || !nodes.windows(2).all(|pair| is_blank(&line[pair[0].end_byte()..pair[1].start_byte()]));
        let words: Vec<Word> = nodes.iter().map(|node| literal(&line[node.byte_range()])).collect();
        let shown =
            nodes.iter().zip(&words).map(|(node, word)| word.clone().unwrap_or(line[node.byte_range()].to_owned()));
        let or_files = |(node, word): (&Node, &Word)| {
            word.clone().or_else(|| is_file_pattern(&line[node.byte_range()]).then(|| harmless::FILES.to_owned()))
        };
        let is_harmless = harmless::allows(&nodes.iter().zip(&words).map(or_files).collect::<Vec<_>>());
        self.add_part(&words, &shown.collect::<Vec<_>>(), is_harmless, nesting)
    }

    fn add_part(&mut self, words: &[Word], shown: &[String], harmless: bool, nesting: usize) -> Feeds {
        if let Some(line) = inner_line(words).filter(|_| nesting < MAX_NESTED_SHELLS) {
            self.add_line(line, nesting + 1);
            return Feeds::Program;
        }
        let mut part = Part {
            words: shown.to_vec(),
            line: shown.join(" "),
            program: base_name(shown.first().map_or("", String::as_str)).to_owned(),
            harmless,
            is_literal: words.iter().all(Option::is_some),
            wrapped: Vec::new(),
        };
        // A word with an expansion is shown with its quotes, which the wrapper never sees.
        let unquoted = words
            .iter()
            .zip(shown)
            .map(|(word, shown)| word.clone().or_else(|| one_word(shown)).unwrap_or(shown.clone()));
        let feeds = self.unwrap(&mut part, unquoted.collect(), nesting);
        self.parts.push(part);
        feeds
    }

    /// Fills in what the part runs.
    fn unwrap(&mut self, part: &mut Part, words: Vec<String>, nesting: usize) -> Feeds {
        let mut feeds = Feeds::Program;
        let mut pending = vec![(words, true)];
        let mut wrappers = 0;
        while let Some((words, outer_unchanged)) = pending.pop() {
            wrappers += 1;
            if wrappers > MAX_WRAPPERS {
                self.add_unparsed(&words.join(" "));
                continue;
            }
            for inside in wrappers::look_inside(&words) {
                let unchanged = outer_unchanged && inside.unchanged;
                match inside.runs {
                    Runs::Program(words) => {
                        part.wrapped.push(Wrapped { line: words.join(" "), words: words.clone(), unchanged });
                        pending.push((words, unchanged));
                    }
                    Runs::Line(line) if nesting < MAX_NESTED_SHELLS => {
                        self.add_wrapped_line(part, &line, unchanged && part.is_literal, nesting + 1);
                    }
                    Runs::Line(line) => self.add_unparsed(&line),
                    Runs::Input => feeds = Feeds::Shell,
                }
            }
        }
        feeds
    }

    fn add_wrapped_line(&mut self, outer: &mut Part, line: &str, unchanged: bool, nesting: usize) {
        let mut inner = Self::default();
        inner.add_line(line, nesting);
        let mut inner = inner.summed_up();
        let unchanged = unchanged && inner.parts.len() == 1 && !inner.writes_otherwise;
        for part in inner.parts {
            outer.wrapped.push(Wrapped { words: part.words, line: part.line, unchanged });
            for wrapped in part.wrapped {
                outer.wrapped.push(Wrapped { unchanged: unchanged && wrapped.unchanged, ..wrapped });
            }
        }
        self.unparsed.append(&mut inner.unparsed);
        self.variables.append(&mut inner.variables);
    }
}

/// Who reads a part's standard input. A shell runs it, and it may come from anywhere on the line.
#[derive(PartialEq)]
enum Feeds {
    Program,
    Shell,
}

/// Whether the grammar has split or joined words otherwise than a shell does, or missed a substitution.
fn hides_words(node: Node, line: &str) -> bool {
    let text = &line[node.byte_range()];
    match node.kind() {
        "word" => text.contains('\n') || line[node.end_byte()..].strip_prefix("\\\n").is_some_and(starts_word),
        "command" => {
            let children: Vec<Node> = node.children(&mut node.walk()).collect();
            let mut gaps = children.windows(2).map(|pair| &line[pair[0].end_byte()..pair[1].start_byte()]);
            gaps.any(|gap| gap.replace("\\\n", "").contains('\n'))
        }
        "string_content" | "simple_expansion" => text.replace("\\$", "").contains("$(") || text.contains("$ $"),
        "file_redirect" => node.children_by_field_name("destination", &mut node.walk()).count() > 1,
        _ => false,
    }
}

fn starts_word(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_whitespace())
}

fn one_word(source: &str) -> Option<String> {
    shlex::split(source).filter(|words| words.len() == 1)?.pop()
}

fn inner_line(words: &[Word]) -> Option<&str> {
    let [Some(shell), Some(flag), Some(line)] = words else { return None };
    let is_shell = harmless::system_program(shell).is_some_and(|name| SHELLS.contains(&name));
    (is_shell && matches!(&**flag, "-c" | "-ec" | "-lc")).then_some(line)
}

/// A word's value, unless it holds an unquoted expansion or pattern.
fn literal(source: &str) -> Word {
    let (mut quote, mut escaped) = (None, false);
    for character in source.chars() {
        match (character, quote) {
            _ if std::mem::take(&mut escaped) => {}
            ('\\', None | Some('"')) => escaped = true,
            ('\'' | '"', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            ('$' | '`', None | Some('"')) | ('*' | '?' | '[' | '{' | '(', None) => return None,
            _ => {}
        }
    }
    one_word(source)
}

/// A pattern such as `src/*.rs`, of which no match can start with a dash.
fn is_file_pattern(source: &str) -> bool {
    source.starts_with(|c: char| c.is_ascii_alphanumeric() || "./_".contains(c))
        && source.chars().all(|c| c.is_ascii_alphanumeric() || "./_-*?".contains(c))
}

/// Nothing for one that cannot write.
fn redirection(node: Node, line: &str) -> Option<Redirection> {
    let mut cursor = node.walk();
    let operator = node.children(&mut cursor).find(|child| !child.is_named()).map(|child| child.kind());
    // The grammar files the command's later arguments under the redirection, out of sight of the flag check.
    let targets: Vec<Node> = node.children_by_field_name("destination", &mut cursor).collect();
    let file = if let [target] = targets[..] { literal(&line[target.byte_range()]) } else { None };
    match (operator, file.as_deref()) {
        (_, Some("/dev/null")) | (Some(">&" | "<&"), Some("0" | "1" | "2")) => None,
        (Some("<"), Some(path)) if !path.starts_with("/dev/") => None,
        _ => Some(Redirection {
            file: file.filter(|path| !["/dev/", "/proc/", "/sys/"].iter().any(|folder| path.starts_with(folder))),
            replaces: matches!(operator, Some(">" | "&>" | ">|")),
        }),
    }
}

pub fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// One word, quoted for a POSIX shell where it needs to be.
pub fn quote(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./:=@%+,".contains(c));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// An argv as a line that a shell would split back into it.
pub fn join(argv: &[impl AsRef<str>]) -> String {
    argv.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn harmless_lines_are_reads() {
        for line in [
            "sleep 30",
            "ls -la",
            "/bin/ls *.rs",
            "cat a | grep -n \"$X\" | wc -l",
            "git status && git log -3 --oneline",
            "ls > /dev/null 2>&1",
            "(cd src; pwd)",
            "wc -l < list",
            "find . -name '*.rs' -type f",
            "sh -c 'ls; pwd'",
            "git -C sub diff HEAD~1",
            "sort -rn a",
            "echo 'a > b'",
            "git branch --show-current",
            "date +%s",
        ] {
            assert!(Command::of_line(line).is_harmless(), "{line}");
        }
    }

    #[test]
    fn anything_else_is_a_write() {
        for line in [
            "",
            "rm x",
            "ls > out",
            "ls >> out",
            "ls &> out",
            "ls >& out",
            "ls >| out",
            "cat <> f",
            "ls; rm x",
            "ls\nrm x",
            "ls & rm x",
            "ls $(rm x)",
            "ls `rm x`",
            "cat <(rm x)",
            "echo \"$(rm x)\"",
            "ls | tee out",
            "./ls",
            "$X",
            "find . -delete",
            "find . -dele\\te",
            "find . '-exec' rm {} +",
            "find . $X",
            "find . -del*",
            "sort -o x y",
            "sort -ro x y",
            "sort --out=x y",
            "git push",
            "git branch new",
            "git diff --output=x",
            "git log --outp=x",
            "git -c core.pager=x log",
            "PATH=. ls",
            "ls 'open",
            "sh -c 'rm x'",
            "sh job.sh",
            "cat <<E\n$(rm x)\nE",
            "find . 2>/dev/null -delete",
            "find . -del\\\nete",
            "date -s 2020",
            "date 01010000",
            "rg --pre ./x a",
            "uniq a b",
            "sed -i s/a/b/ f",
            "ls() { rm x; }; ls",
            "echo $((x=1))",
            "cat < /dev/tcp/h/1",
            "env rm x",
            "printf -v x y",
            "echo ${x:=$(rm y)}",
            "ls \r# ; rm x",
            "test -v 'a[$(rm x)]'",
            "echo == deploy ==\n./deploy.sh",
            "echo \"paid: $ $(./pay.sh)\"",
            "echo \\ #; touch x",
        ] {
            assert!(!Command::of_line(line).is_harmless(), "{line}");
        }
    }

    #[test]
    fn a_line_names_the_variables_that_it_takes_from_the_environment() {
        for (line, names) in [
            ("deploy $TARGET \"${ZONE:-eu}\" $1 $? '$QUOTED' \\$ESCAPED", "TARGET ZONE"),
            ("echo $((N + 1)) ${#LIST} $(cat $FILE)", "FILE LIST N"),
            ("cat <<E\n$BODY\nE", "BODY"),
            ("X=1; Y=2 && echo $X $Y", ""),
            ("for f in $FILES; do rm $f; done", "FILES"),
            ("echo $X; X=1", "X"),
            ("X=$X:1; echo $X", "X"),
            ("X=1 echo $X", "X"),
            ("test -e f && X=1; echo $X", "X"),
            ("sudo -E bash -euc 'deploy $TARGET'", "TARGET"),
            ("deploy $TARGET 'open", "TARGET"),
        ] {
            assert_eq!(Vec::from_iter(Command::of_line(line).variables).join(" "), names, "{line}");
        }
        assert!(Command::of_argv(&["awk", "{print $NF}"].map(String::from)).variables.is_empty());
    }

    #[test]
    fn a_line_is_known_by_the_first_program_that_acts() {
        assert_eq!(Command::of_line("cd app && /usr/bin/git push | cat").program(), "git");
    }
}
