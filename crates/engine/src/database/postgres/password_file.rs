//! libpq's `.pgpass`: lines of `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::settings_file::read_settings_file;
use ledger_core::limits::SETTINGS_FILE_BYTES;

/// As libpq does, it passes over a file that cannot be read, or that others can.
pub fn read(path: &Path) -> Option<String> {
    if path.metadata().ok().filter(|file| file.is_file())?.permissions().mode() & 0o077 != 0 {
        tracing::warn!("{} is not used, since others have access to it; chmod 600 mends that", path.display());
        return None;
    }
    read_settings_file(path, SETTINGS_FILE_BYTES).ok()
}

/// That of the first line which fits the host, port, database and user.
pub fn password_in(text: &str, login: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|mut fields| {
        let fits =
            fields.len() > login.len() && fields.iter().zip(login).all(|(field, it)| field == "*" || field == it);
        fits.then(|| fields.swap_remove(login.len()))
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_fits_gives_the_password() {
        let text = "#a:*:*:*:no\na:1:db\na:1:db:me:p\\:w\\\\:rest\n\\:\\:1:*:*:me:six\n*:*:*:me:any";
        let found = |host, user| password_in(text, [host, "1", "db", user]);
        assert_eq!(
            [found("a", "me"), found("::1", "me"), found("b", "me")].map(Option::unwrap),
            [r"p:w\", "six", "any"]
        );
        assert_eq!(found("a", "you"), None);
    }
}
