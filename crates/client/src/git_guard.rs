//! Keeps `git clean -fdx` and `git stash -a` from deleting a home.
//!
//! Both remove ignored files, but neither enters a nested repository. So the home gets a `.git` file that
//! points to an empty one. Git would then list the home as untracked, so it is also added to `info/exclude`.
//!
//! The empty repository lives beside that list, in the project's own `.git`. If that is deleted or made
//! anew, both go at once, and the home is an ordinary ignored folder again.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::home::NAME;

const EMPTY_REPOSITORY: &str = "tool-ledger";

/// Does nothing outside a work tree, and only reads where the guard is in place.
pub fn install(home: &Path) -> io::Result<()> {
    let home = home.canonicalize()?;
    let link = home.join(".git");
    let old_link = match fs::read(&link) {
        Ok(text) if text.trim_ascii_end().ends_with(EMPTY_REPOSITORY.as_bytes()) => Some(text),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
        // The user keeps a repository of their own there.
        _ => return Ok(()),
    };
    let remove_link = || if old_link.is_some() { fs::remove_file(&link) } else { Ok(()) };
    let Some(work_tree) = home.ancestors().skip(1).find(|folder| folder.join(".git").exists()) else {
        return remove_link();
    };
    let git_dir = common_git_dir(work_tree)?;
    if fs::metadata(&git_dir)?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("the repository belongs to another user"));
    }
    let repository = git_dir.join(EMPTY_REPOSITORY);
    let inside = home.strip_prefix(work_tree).map_err(io::Error::other)?;
    // A relative path stays right when the project is moved, or mounted in a container.
    let target = match repository.strip_prefix(work_tree) {
        Ok(below) => inside.iter().map(|_| "..").collect::<PathBuf>().join(below),
        Err(_) => repository.clone(),
    };
    let new_link = [b"gitdir: ", target.as_os_str().as_bytes(), b"\n"].concat();
    exclude(&git_dir, &pattern_for(inside)?)?;
    if old_link.as_ref() == Some(&new_link) && repository.join("HEAD").exists() {
        return Ok(());
    }
    if is_included_again(work_tree, inside) {
        remove_link()?;
        return Err(io::Error::other("a .gitignore includes it again, so `git add` would fail on it"));
    }
    fs::create_dir_all(repository.join("objects"))?;
    fs::create_dir_all(repository.join("refs"))?;
    write_whole(&repository.join("HEAD"), b"ref: refs/heads/main\n")?;
    write_whole(&link, &new_link)
}

/// The folder that holds `info/exclude`. In a linked work tree or a submodule, `.git` is a file that leads there.
fn common_git_dir(work_tree: &Path) -> io::Result<PathBuf> {
    let mut git_dir = work_tree.join(".git");
    if git_dir.is_file() {
        git_dir = work_tree.join(fs::read_to_string(&git_dir)?.trim_start_matches("gitdir: ").trim_end());
    }
    if let Ok(common) = fs::read_to_string(git_dir.join("commondir")) {
        git_dir.push(common.trim_end());
    }
    fs::metadata(git_dir.join("HEAD"))?;
    git_dir.canonicalize()
}

/// The line of `info/exclude` for a home at that path in the work tree.
fn pattern_for(home: &Path) -> io::Result<String> {
    if home.ends_with(NAME) {
        return Ok(format!("{NAME}/"));
    }
    let path = home.to_str().filter(|path| !path.contains('\n'));
    let path = path.ok_or_else(|| io::Error::other("its name cannot be written in info/exclude"))?;
    let escaped = ['\\', '*', '?', '['].iter().fold(path.to_owned(), |path, c| path.replace(*c, &format!("\\{c}")));
    Ok(format!("/{escaped}/"))
}

fn exclude(git_dir: &Path, pattern: &str) -> io::Result<()> {
    let path = git_dir.join("info/exclude");
    if String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).lines().any(|line| line == pattern) {
        return Ok(());
    }
    fs::create_dir_all(git_dir.join("info"))?;
    let mut file = fs::OpenOptions::new().append(true).create(true).open(path)?;
    file.write_all(format!("\n# tool-ledger's records\n{pattern}\n").as_bytes())
}

/// A line such as `!*/` in a `.gitignore` overrides `info/exclude`.
fn is_included_again(work_tree: &Path, home: &Path) -> bool {
    let mut git = Command::new("git");
    git.args(["check-ignore", "--quiet", "--no-index", "--"]).arg(home).current_dir(work_tree);
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE");
    git.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    git.status().is_ok_and(|status| status.code() == Some(1))
}

/// Git must never meet half of the file.
fn write_whole(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    temporary.write_all(content)?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    Ok(())
}
