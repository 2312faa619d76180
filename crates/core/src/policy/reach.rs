//! Whether a write stays in the workspace, where its effect can be seen. What is not known to stay reaches beyond.

use std::path::{Component, Path};

use super::harmless::{lists, sed, system_program};
use super::shell::{Command, Part};

/// They change only the files that their arguments name.
const FILE_PROGRAMS: &str = "chmod cp gofmt ln mkdir mv patch rm rmdir rustfmt tee touch truncate unzip";
const LOCAL_GIT: &str = "add am apply branch checkout cherry-pick clean commit fetch init merge mv pull rebase reset \
    restore revert rm stash switch tag";
/// They read, and nothing is lost if a model forgets that it called them.
const READING_VERBS: &str = "describe fetch find get list read search view";

/// A relative path counts from a folder in the workspace. Scratch files in `/tmp` count as inside.
pub fn is_inside(path: &str, workspace: &Path) -> bool {
    let is_scratch = Path::new(path).starts_with("/tmp") && !workspace.starts_with("/tmp");
    !path.starts_with('~')
        && !path.contains(['$', '`'])
        && !Path::new(path).components().any(|component| component == Component::ParentDir)
        && (!path.starts_with('/') || Path::new(path).starts_with(workspace) || is_scratch)
}

/// `is_local` knows further programs that stay, such as builds.
pub fn stays_inside(command: &Command, workspace: &Path, is_local: impl Fn(&Part) -> bool) -> bool {
    let inside = |word: &str| is_inside(word.split_once('=').map_or(word, |(_, value)| value), workspace);
    let stays = |part: &Part| {
        let words: Vec<&str> = part.words.iter().map(String::as_str).collect();
        match (words.first().and_then(|program| system_program(program)), words.get(1..).unwrap_or_default()) {
            (Some("cd"), [folder]) => inside(folder),
            (Some("cd"), _) => false,
            _ if part.harmless || is_local(part) => true,
            (Some("sed"), args) => sed::Invocation::of(args).files.into_iter().all(inside),
            (Some("git"), ["-C", folder, verb, ..]) => inside(folder) && lists(LOCAL_GIT, verb),
            (Some("git"), [verb, ..]) => lists(LOCAL_GIT, verb),
            (Some(program), args) => lists(FILE_PROGRAMS, program) && args.iter().all(|arg| inside(arg)),
            (None, _) => false,
        }
    };
    command.unparsed.is_empty()
        && command.parts.iter().all(stays)
        && command.redirections.iter().all(|to| to.file.as_ref().is_some_and(|file| is_inside(file, workspace)))
}

/// Whether the name of an MCP tool, such as `mcp__github__get_issue`, says that it reads.
pub fn is_named_as_read(tool: &str) -> bool {
    // Gemini CLI joins the server's name and the tool's with one underscore.
    let name = tool.rsplit_once("__").or_else(|| tool.strip_prefix("mcp_")?.split_once('_'));
    let mut words = name.map_or("", |(_, name)| name).split(['_', '-']);
    words.next().is_some_and(|verb| lists(READING_VERBS, verb)) && !words.any(|word| word == "or" || word == "and")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_programs_on_the_workspaces_files_stay_inside() {
        let stays = |line| stays_inside(&Command::of_line(line), Path::new("/home/ana/app"), |_| false);
        for line in [
            "mkdir -p src/a && touch /home/ana/app/src/a/b",
            "sed -i '/old/d' src/*.rs",
            "cat /etc/hosts >> notes",
            "cat > /tmp/try.py <<'E'\nprint(1)\nE",
            "git add -A && git commit -m \"$(cat <<'E'\nFix /usr\nE\n)\"",
        ] {
            assert!(stays(line), "{line}");
        }
        for line in [
            "git commit -m a && git push",
            "./notify.sh",
            "cp a /srv/www",
            "cp --target-directory=/srv a",
            "rm ../other",
            "rm $FILE",
            "cd /srv && rm a",
            "cd; rm a",
            "echo a >> ~/.profile",
            "echo a > /dev/tcp/h/25",
            "touch $(./pay.sh)",
            "sed -i s/a/b/ /home/ana/app2/f",
        ] {
            assert!(!stays(line), "{line}");
        }
    }

    #[test]
    fn a_tools_first_word_says_whether_it_reads() {
        assert!(["mcp__gh__get_issue", "mcp_gh_list_prs"].into_iter().all(is_named_as_read));
        assert!(!["mcp__list__send", "mcp_search_send", "mcp__s__get_or_create"].into_iter().any(is_named_as_read));
    }
}
