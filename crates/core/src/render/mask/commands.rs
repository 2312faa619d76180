//! The words of a command line that are secrets. `-p` is a password to `mysql`, and not to `mkdir`.

use std::ops::Range;

use super::names::{self, Kind, is_reference};

/// How a program takes a secret.
#[derive(Clone, Copy)]
enum Takes {
    /// As the value of one of these options: `-p X`, `-pX`, `-p=X`.
    Option(&'static str),
    /// Only as `-pX`, since a lone `-p` makes it ask.
    Joined(&'static str),
    /// As `user:password`, with that separator, in one of these options.
    Login(&'static str, char),
    /// The same, as its first operand.
    LoginOperand(char),
    /// As its nth operand.
    Operand(u8),
}
use Takes::{Joined, Login, LoginOperand, Operand};

/// The word after which it holds, if there is one, and how the secret is given.
type Way = (&'static str, Takes);

const fn option(after: &'static str, options: &'static str) -> Way {
    (after, Takes::Option(options))
}

/// Options that are named for what they are, such as `--password`, need no entry.
fn ways_of(program: &[u8]) -> Option<&'static [Way]> {
    Some(match program.strip_suffix(b".exe").unwrap_or(program) {
        b"mysql" | b"mysqldump" | b"mysqlimport" | b"mysqlcheck" | b"mysqlshow" | b"mysqlpump" | b"mysqlbinlog"
        | b"mysqlsh" | b"mariadb" | b"mariadb-dump" | b"mariadb-admin" | b"7z" | b"7za" | b"7zz" | b"rar"
        | b"unrar" => &[("", Joined("-p"))],
        b"mysqladmin" => &[("", Joined("-p")), ("password", Operand(1))],
        b"docker" | b"podman" | b"buildah" | b"nerdctl" | b"skopeo" | b"helm" | b"oras" | b"crane" | b"oc" | b"az"
        | b"cf" | b"argocd" | b"fly" => const { &[option("login", "-p"), option("auth", "-p")] },
        b"sshpass" | b"mongo" | b"mongosh" | b"mongodump" | b"mongorestore" | b"mongoexport" | b"mongoimport"
        | b"cqlsh" | b"cypher-shell" | b"twine" | b"useradd" | b"usermod" | b"rabbitmqadmin" | b"beeline"
        | b"mycli" | b"evil-winrm" | b"psexec" | b"PsExec" | b"PSEXEC" => const { &[option("", "-p")] },
        b"sqlcmd" | b"bcp" | b"osql" | b"tsql" | b"mosquitto_pub" | b"mosquitto_sub" | b"ipmitool" | b"zip"
        | b"unzip" => const { &[option("", "-P")] },
        b"redis-cli" | b"valkey-cli" | b"redis-benchmark" => const { &[option("", "-a AUTH auth")] },
        b"ldapsearch" | b"ldapadd" | b"ldapmodify" | b"ldapdelete" | b"ldapwhoami" | b"ldappasswd" | b"vsql" => {
            const { &[option("", "-w")] }
        }
        b"curl" => {
            const {
                &[
                    ("", Login("-u --user -U --proxy-user -E --cert", ':')),
                    ("", Login("-b", '=')),
                    option("", "--oauth2-bearer"),
                ]
            }
        }
        b"http" | b"https" | b"xh" => &[("", Login("-a", ':'))],
        b"ab" => &[("", Login("-A -P", ':'))],
        b"sqlplus" | b"sqlldr" | b"expdp" | b"impdp" => &[("", LoginOperand('/'))],
        b"lftp" => &[("", Login("-u", ','))],
        b"smbclient" | b"rpcclient" => &[("", Login("-U --user", '%'))],
        b"openssl" => const { &[option("", "-k -K -passin -passout -hmac")] },
        b"ssh-keygen" => const { &[option("", "-N -P")] },
        b"snmpwalk" | b"snmpget" | b"snmpset" => const { &[option("", "-c -A -X")] },
        b"gh" | b"glab" => const { &[option("secret", "-b --body")] },
        b"security" => const { &[option("add-generic-password", "-w"), option("unlock-keychain", "-p")] },
        b"nuget" => const { &[option("push", "-k"), ("setapikey", Operand(1))] },
        b"htpasswd" => &[("-b", Operand(3)), ("-bc", Operand(3)), ("-cb", Operand(3)), ("-nb", Operand(2))],
        b"rabbitmqctl" => &[("add_user", Operand(2)), ("change_password", Operand(2))],
        b"ConvertTo-SecureString" => &[("", Operand(1))],
        b"vault" | b"cargo" => &[("login", Operand(1))],
        _ => return None,
    })
}

pub fn is_program(word: &[u8]) -> bool {
    ways_of(word).is_some()
}

/// What the previous word makes of the next.
#[derive(Clone, Copy)]
enum Announced {
    Value(Kind),
    Login(char),
}

/// A command line, read word by word. A command may run another, as in `docker exec db mysql`, so the ways of every
/// program that it has named hold.
#[derive(Default)]
pub struct Command {
    /// Each with the operands since it began to hold, if it has.
    ways: Vec<(Way, Option<u8>)>,
    announced: Option<Announced>,
    /// The previous word was `set` or its like, so that this one may name a setting.
    sets: bool,
}

impl Command {
    const MAX_WAYS: usize = 12;

    /// The part of the next word that is secret.
    pub fn next(&mut self, word: &str) -> Option<Range<usize>> {
        let secret = self.secret_in(word)?;
        Some(secret..word.len()).filter(|_| !is_reference(&word.as_bytes()[secret..]))
    }

    fn secret_in(&mut self, word: &str) -> Option<usize> {
        let is_option = word.starts_with('-');
        match self.announced.take().filter(|_| !word.starts_with("--") && (!is_option || word.len() > 4)) {
            // As in "set password to …".
            Some(Announced::Value(_)) if word == "to" => return None,
            Some(Announced::Value(kind)) => return kind.hides(b"", word.as_bytes()).then_some(0),
            Some(Announced::Login(separator)) => return word.find(separator).map(|at| at + 1),
            None => {}
        }
        let sets = std::mem::replace(&mut self.sets, is_setter(word.as_bytes()));
        if let Some(secret) = self.by_program(word) {
            return Some(secret);
        }
        if is_option || sets {
            self.announced = announcement(word.as_bytes()).map(Announced::Value).or(self.announced);
        }
        let program = word.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if matches!(program, b"ssh" | b"scp" | b"sftp" | b"rsync") {
            self.ways.clear();
        } else if let Some(ways) = ways_of(program).filter(|_| self.ways.len() < Self::MAX_WAYS) {
            self.ways.extend(ways.iter().map(|&way| (way, way.0.is_empty().then_some(0))));
        }
        None
    }

    fn by_program(&mut self, word: &str) -> Option<usize> {
        for ((after, takes), operands) in &mut self.ways {
            let Some(operands) = operands else {
                *operands = (word == *after).then_some(0);
                continue;
            };
            *operands = operands.saturating_add((!word.starts_with('-')).into());
            match *takes {
                Operand(nth) if *operands == nth && !word.starts_with('-') && !word.contains('=') => return Some(0),
                LoginOperand(separator) if *operands == 1 => return word.find(separator).map(|at| at + 1),
                Operand(_) | LoginOperand(_) => {}
                _ if !word.starts_with('-') && !word.eq_ignore_ascii_case("auth") => {}
                // `-p3306:3306` is meant for the `docker run` around it.
                Joined(_) if word.contains(':') && word.bytes().skip(2).all(|byte| b"0123456789:.".contains(&byte)) => {
                }
                Joined(options) => match value_at(word, options) {
                    Some(at) if at < word.len() => return Some(at),
                    _ => {}
                },
                Takes::Option(options) => match value_at(word, options) {
                    Some(at) if at < word.len() => return Some(at),
                    Some(_) => self.announced = Some(Announced::Value(Kind::Password)),
                    None => {}
                },
                Login(options, separator) => match value_at(word, options).or(bundled(word, options)) {
                    Some(at) if at < word.len() => return word[at..].find(separator).map(|found| at + found + 1),
                    Some(_) => self.announced = Some(Announced::Login(separator)),
                    None => {}
                },
            }
        }
        None
    }
}

fn each(options: &str) -> impl Iterator<Item = &[u8]> {
    options.as_bytes().split(|&byte| byte == b' ')
}

/// Where the value starts, if the word is one of those options.
fn value_at(word: &str, options: &str) -> Option<usize> {
    each(options).find_map(|option| match word.as_bytes().strip_prefix(option)? {
        [] => Some(word.len()),
        [b'=', ..] => Some(option.len() + 1),
        _ => (option.len() == 2).then_some(2),
    })
}

/// The end of a bundle such as `-sSu`, whose last option is one of those.
fn bundled(word: &str, options: &str) -> Option<usize> {
    let letters = word.strip_prefix('-').filter(|letters| letters.bytes().all(|byte| byte.is_ascii_alphabetic()))?;
    each(options).any(|option| option.len() == 2 && letters.as_bytes().ends_with(&option[1..])).then_some(word.len())
}

/// A word that a setting's name and value follow, as in `aws configure set NAME VALUE`.
pub fn is_setter(word: &[u8]) -> bool {
    matches!(word, b"set" | b"SET" | b"setenv" | b"setx" | b"ENV" | b"config" | b"--global")
}

/// What an option or a setting's name says of the word after it.
pub fn announcement(word: &[u8]) -> Option<Kind> {
    let is_switch = ["--no-", "--ask-", "--with-", "--show-", "--use-", "--skip-", "--prompt-", "--reset-"];
    names::kind(word).filter(|_| {
        !word.contains(&b'=')
            && !word.contains(&b' ')
            && !is_switch.iter().any(|start| word.starts_with(start.as_bytes()))
    })
}
