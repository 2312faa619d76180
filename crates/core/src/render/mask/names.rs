//! What a name says of the value that stands under it.

use super::lists::{List, is_among, list};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// Chosen by a person, so it may read like any word.
    Password,
    /// Issued by a program: a token, a key or a code.
    Credential,
    /// A scheme, then credentials.
    Authorization,
    /// Pairs, of which any may be a session.
    Cookie,
    /// Names a secret in one place and an id in the next, as `STRIPE_KEY` and `jira_key` do. The value must tell.
    Doubtful,
}

const LONGEST_NAME: usize = 40;

/// These also count inside a word, as in `PGPASSWORD`.
const ENDINGS: [(&str, Kind); 20] = [
    ("password", Kind::Password),
    ("passwords", Kind::Password),
    ("passwd", Kind::Password),
    ("passphrase", Kind::Password),
    ("passcode", Kind::Password),
    ("sshpass", Kind::Password),
    ("secret", Kind::Credential),
    ("secrets", Kind::Credential),
    ("credential", Kind::Credential),
    ("credentials", Kind::Credential),
    ("cardnumber", Kind::Credential),
    ("amzsignature", Kind::Credential),
    ("googsignature", Kind::Credential),
    ("githubpat", Kind::Credential),
    ("secretid", Kind::Doubtful),
    ("webhook", Kind::Doubtful),
    ("webhookurl", Kind::Doubtful),
    ("authorization", Kind::Authorization),
    ("cookie", Kind::Cookie),
    ("cookies", Kind::Cookie),
];
const SECRET_KEYS: List =
    list!("api access secret sec private priv signing encryption master auth hmac subscription preshared");
const PLAIN_KEYS: List = list!(
    "idempotency downstream reply sort primary foreign partition range hash row cache dedupe dedup \
                          public pub publishable host object s3 file path issue project routing group shard lookup unique"
);
const PLAIN_TOKENS: List = list!(
    "max min next page continuation pagination cursor sync cancellation cancel idempotency \
                            eos bos pad unk sep cls mask stop start end first last per lock change sequence starting update"
);
/// Last words that only say how a secret is written, or which one it is.
const FORMS: List = list!(
    "base string str value val text plain plaintext raw binary data b base64 hex encoded enc hash \
                     prod production staging dev test live old new confirm confirmation"
);

/// The name's last letters and digits in lower case, and where each of its words starts.
struct Words {
    letters: [u8; LONGEST_NAME],
    starts: u64,
    length: usize,
}

impl Words {
    fn of(name: &[u8]) -> Self {
        let name = &name[name.len().saturating_sub(LONGEST_NAME)..];
        let mut words = Self { letters: [0; LONGEST_NAME], starts: 0, length: 0 };
        let mut before = b' ';
        for (at, &byte) in name.iter().enumerate() {
            if byte.is_ascii_alphanumeric() {
                let opens_word = !before.is_ascii_uppercase() || name.get(at + 1).is_some_and(u8::is_ascii_lowercase);
                let starts = !before.is_ascii_alphanumeric() || byte.is_ascii_uppercase() && opens_word;
                words.starts |= u64::from(starts) << words.length;
                words.letters[words.length] = byte.to_ascii_lowercase();
                words.length += 1;
            }
            before = byte;
        }
        words
    }

    /// The word that ends there.
    fn before(&self, end: usize) -> &[u8] {
        let starts = self.starts & ((1 << end) - 1);
        &self.letters[starts.checked_ilog2().unwrap_or(0) as usize..end]
    }
}

/// Every secret name holds one of these runs of three letters, or `pw`. Nearly all other names are done with here.
fn has_clue(name: &[u8]) -> bool {
    const CLUES: List = list!("pas cre key tok aut coo car sig ses bea pin otp jwt psk cvv cvc pat mne sal hoo");
    /// By the low five bits of two letters, those of the letters that complete a clue.
    static THIRD_LETTERS: [u32; 1024] = {
        let (mut table, mut at) = ([0; 1024], 0);
        while at < 32 {
            table[at << 5 | (b'p' & 31) as usize] |= 1 << (b'w' & 31);
            if at < CLUES.len() {
                table[((CLUES[at][0] & 31) as usize) << 5 | (CLUES[at][1] & 31) as usize] |= 1 << (CLUES[at][2] & 31);
            }
            at += 1;
        }
        table
    };
    let mut two = 0;
    name.iter().any(|&byte| {
        let is_clue = THIRD_LETTERS[two] >> (byte & 31) & 1 == 1;
        two = (two << 5 | usize::from(byte & 31)) & 1023;
        is_clue
    })
}

pub fn kind(name: &[u8]) -> Option<Kind> {
    if !has_clue(name) {
        return None;
    }
    let words = Words::of(name);
    let mut end = words.length;
    loop {
        end -= words.letters[..end].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let (all, last) = (&words.letters[..end], words.before(end));
        if let Some(&(_, kind)) = ENDINGS.iter().find(|(ending, _)| all.ends_with(ending.as_bytes())) {
            return Some(kind);
        }
        if let Some(rest) = all.strip_suffix(b"token") {
            return Some(Kind::Credential).filter(|_| !is_among(words.before(rest.len()), PLAIN_TOKENS));
        }
        if let Some(rest) = all.strip_suffix(b"key").or(all.strip_suffix(b"keys")) {
            if SECRET_KEYS.iter().any(|secret| rest.ends_with(secret)) {
                return Some(Kind::Credential);
            }
            let is_qualified = !rest.is_empty() && last.starts_with(b"key");
            return Some(Kind::Doubtful).filter(|_| is_qualified && !is_among(words.before(rest.len()), PLAIN_KEYS));
        }
        match last {
            b"pass" | b"pwd" | b"pw" | b"dbpass" | b"dbpwd" | b"userpass" | b"requirepass" | b"masterauth"
            | b"rootpw" | b"bindpw" | b"storepass" | b"keypass" | b"mnemonic" => return Some(Kind::Password),
            b"auth" | b"pin" | b"otp" | b"totp" | b"jwt" | b"psk" | b"cvv" | b"cvc" | b"creds" => {
                return Some(Kind::Credential);
            }
            b"sig" | b"signature" | b"pat" | b"bearer" | b"salt" | b"phpsessid" | b"jsessionid" | b"sessionid" => {
                return Some(Kind::Doubtful);
            }
            _ if last.len() < end && is_among(last, FORMS) => end -= last.len(),
            _ => return None,
        }
    }
}

/// Whether a value under a [`Kind::Doubtful`] name was made by a program: it has a run of letters and digits that
/// no word or number has.
pub fn looks_random(value: &[u8]) -> bool {
    let is_random = |run: &[u8]| {
        let changes = |is: fn(&u8) -> bool| run.windows(2).filter(|pair| is(&pair[0]) != is(&pair[1])).count();
        run.len() >= 8 && changes(u8::is_ascii_digit) >= 2
            || run.len() >= 16 && 5 * changes(u8::is_ascii_uppercase) >= 2 * run.len()
    };
    !value.contains(&b' ') && value.split(|byte| !byte.is_ascii_alphanumeric()).any(is_random)
}

/// Whether the value only says where the secret is: `$TOKEN`, `${{ secrets.X }}`, `$(cat file)`, `<password>`.
pub fn is_reference(value: &[u8]) -> bool {
    let is_variable = |name: &[u8]| {
        name.iter().all(|&byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
            && name.first().is_some_and(|first| !first.is_ascii_digit())
            || name.iter().all(|&byte| byte.is_ascii_lowercase() || byte == b'_')
    };
    match value {
        []
        | [b'$', b'{' | b'(', ..]
        | [b'%', b'(', .., b')', b's']
        | [b'f', b'i', b'l', b'e', b':', b'/', b'/', ..]
        | [b'{', b'{', ..] => true,
        [b'$', name @ ..] => !name.iter().any(u8::is_ascii_lowercase) && is_variable(name),
        [b'%', name @ .., b'%'] | [b'<', name @ .., b'>'] | [b'{', name @ .., b'}'] => is_variable(name),
        _ => value.starts_with(super::MASK.as_bytes()) && value.len() <= super::MASK.len() + 1,
    }
}

impl Kind {
    /// Whether that text is a secret, under a name of this kind.
    pub fn hides(self, name: &[u8], value: &[u8]) -> bool {
        let is_folder = matches!(name, b"PWD" | b"pwd") && value.starts_with(b"/");
        !is_folder && !is_reference(value) && (self != Self::Doubtful || looks_random(value))
    }
}
