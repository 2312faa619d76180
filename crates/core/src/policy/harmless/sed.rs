//! sed writes with `-i`, and with the commands `w`, `W` and `e`, also as flags of `s`. So its script is read whole.

use super::lists;

const NEUTRAL_OPTIONS: &str = "--quiet --silent --regexp-extended --null-data --separate --unbuffered --posix";

/// A command line, taken apart.
#[derive(Default)]
pub struct Invocation<'a> {
    scripts: Vec<&'a str>,
    pub files: Vec<&'a str>,
    /// It has an option that is not known to change nothing.
    has_other_options: bool,
}

impl<'a> Invocation<'a> {
    pub fn of(args: &[&'a str]) -> Self {
        let (mut found, mut args) = (Self::default(), args.iter().copied());
        while let Some(arg) = args.next() {
            match arg.strip_prefix('-').map(|bundle| bundle.trim_start_matches(['n', 'E', 'r', 's', 'u', 'z'])) {
                None => found.files.push(arg),
                // BSD's sed takes no option after an operand, so that operand would be its script.
                Some("e") if found.files.is_empty() => found.scripts.extend(args.next()),
                Some("") if arg != "-" => {}
                Some(_) => found.has_other_options |= !lists(NEUTRAL_OPTIONS, arg),
            }
        }
        if found.scripts.is_empty() && !found.files.is_empty() {
            found.scripts.push(found.files.remove(0));
        }
        found
    }
}

pub fn only_reads(args: &[&str]) -> bool {
    let Invocation { scripts, has_other_options, .. } = Invocation::of(args);
    !has_other_options && !scripts.is_empty() && scripts.iter().all(|script| read_script(script).is_some())
}

/// `None` at the first command that is not known to be harmless.
fn read_script(mut script: &str) -> Option<()> {
    loop {
        script = script.trim_start_matches([' ', '\t', '\n', ';', '}']);
        if script.is_empty() {
            return Some(());
        }
        script = after_address(script)?;
        if let Some(second) = script.strip_prefix(',') {
            script = after_address(second)?;
        }
        let (command, rest) = script.trim_start_matches([' ', '!']).split_at_checked(1)?;
        script = match command {
            "{" => rest,
            "s" => at_end_of_command(after_substitution(rest)?)?,
            _ if "=DGHNPQdghlnpqxz".contains(command) => at_end_of_command(rest)?,
            _ => return None,
        };
    }
}

fn at_end_of_command(text: &str) -> Option<&str> {
    Some(text.trim_start_matches(' ')).filter(|rest| rest.is_empty() || rest.starts_with([';', '\n', '}']))
}

fn after_address(text: &str) -> Option<&str> {
    match text.strip_prefix('/') {
        Some(pattern) => Some(after_delimiter(pattern, '/', true)?.trim_start_matches(['I', 'M'])),
        None => Some(text.trim_start_matches(|c: char| c.is_ascii_digit() || "$+~".contains(c))),
    }
}

fn after_substitution(text: &str) -> Option<&str> {
    let delimiter = text.chars().next().filter(|&delimiter| "/|#,@!%".contains(delimiter))?;
    let flags = after_delimiter(after_delimiter(&text[1..], delimiter, true)?, delimiter, false)?;
    Some(flags.trim_start_matches(|c: char| c.is_ascii_digit() || "gpiImM".contains(c)))
}

fn after_delimiter(mut text: &str, delimiter: char, is_pattern: bool) -> Option<&str> {
    loop {
        let mut characters = text.chars();
        match characters.next()? {
            '\n' => return None,
            '\\' => _ = characters.next()?,
            '[' if is_pattern => {
                let rest = after_brackets(characters.as_str())?;
                // The seds differ on whether a delimiter in brackets ends the pattern.
                if text[..text.len() - rest.len()].contains([delimiter, '\n']) {
                    return None;
                }
                characters = rest.chars();
            }
            character if character == delimiter => return Some(characters.as_str()),
            _ => {}
        }
        text = characters.as_str();
    }
}

/// A `]` is a member where it comes first, and a class such as `[:space:]` has its own.
fn after_brackets(text: &str) -> Option<&str> {
    let text = text.strip_prefix('^').unwrap_or(text);
    let mut text = text.strip_prefix(']').unwrap_or(text);
    loop {
        let (bracket, rest) = text[text.find(['[', ']'])?..].split_at(1);
        text = match (bracket, rest.chars().next()) {
            ("]", _) => return Some(rest),
            (_, Some(':')) => rest[1..].trim_start_matches(|c: char| c.is_ascii_lowercase()).strip_prefix(":]")?,
            (_, Some('.' | '=')) => return None,
            _ => rest,
        };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_script_that_only_prints_is_a_read() {
        super::super::check(
            &[
                "sed -n 1,40p a.py",
                "sed -n '10,+5p;$p' src/*.rs",
                "sed -ne '/^fn new/,/^}/p' -e '/write/I!d' f",
                "sed -E 's/^[[:space:]]*(w+)\\/e/\\1/g; s|a|w|2' f",
                "sed '1,5{s/[]a]/b/;p};40q' f",
            ],
            &[
                "sed -i s/a/b/ f",
                "sed -ni p f",
                "sed -n p f -i",
                "sed -I '' p f",
                "sed --in-place=.bak p f",
                "sed --i p f",
                "sed 'w out' f",
                "sed -n '1p;/a/W out' f",
                "sed -n -e p -e '$w out' f",
                "sed 'w out' -e p",
                "sed --expression='w out' p",
                "sed 's/a/b/w out' f",
                "sed 's/a/b/gw out' f",
                "sed 's/a/b/ w out' f",
                "sed 's/.*/rm x/e' f",
                "sed '1e rm x' f",
                "sed 's/[/]/g;s/w out/p/' f",
                "sed '1{p\nw out\n}' f",
                "sed -f script f",
                "sed -n p *",
                "sed -n p*",
                "sed -n \"$LINES\" f",
            ],
        );
    }
}
