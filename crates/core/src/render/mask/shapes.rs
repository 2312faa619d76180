//! Tokens that say what they are. Issuers give them a prefix so that they can be found.

use super::lists::{List, list};

/// Prefixes, and the least length of what follows.
const PREFIXES: [(List, usize); 4] = [
    (list!("sk_live_ sk_test_ rk_live_ rk_test_ sk-ant- sk-proj- sk-svcacct- sk-admin- sk-or- xapp-"), 10),
    (list!("xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xoxe. xoxc- xoxd- xoxo-"), 10),
    (
        list!(
            "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- gldt- glrt- glptt- gloas- glcbt- glagent- glsa_ glc_ ldg_ whsec_ \
         shpat_ shpss_ shpca_ shppa_ dop_v1_ doo_v1_ dor_v1_ dckr_pat_ dckr_oat_ lin_api_ pypi-Ag rubygems_ hvs. hvb. \
         GOCSPX- ya29. sq0atp- sq0csp- sntrys_ sntryu_ sbp_ sb_secret_ pscale_tkn_ pscale_pw_ pscale_oauth_ tskey- \
         xkeysib- xsmtpsib- PMAK- NRAK- NRII- dp.pt. dp.st. dp.ct. dp.sa. lsv2_pt_ lsv2_sk_ pplx- nvapi- tvly- pcsk_ \
         figd_ nfp_ fo1_ fm2_ bkua_ CFPAT- CCIPAT_ HRKU- AGE-SECRET-KEY- ops_eyJ dt0c01. sgp_ squ_ sqp_ sqa_ cmVmdGtuO \
         AIK_CI_ AIK_SECRET_ apify_api_ bedrock-api-key- BBDC- bkaa_ CLOJARS_ CCDB1_ dvc_server_ apk_user_ SWMTKN-1- \
         SWMKEY-1- duffel_live_ duffel_test_ FLWSECK- FLWSECK_TEST- fio-u- glffct- glft- glimt- glsoat- GR1348941 sk-lf- \
         sk-api- sk_car_ mlsn. mdb_sa_sk_ os_v2_ pdl_live_apikey_ pdl_sdbx_apikey_ polar_oat_ polar_pat_ ramp_sec_ \
         samsara_api_ tk-us- shippo_live_ shippo_test_ tgp_v1_ wandb_v1_ xnd_production_ xnd_development_ zpka_ \
         AQ.Ab8RN6 dt0s02. RGAPI- APP_USR- eyJrIjoi"
        ),
        20,
    ),
    (list!("AIza ATATT ATCTT ATBB AKCp ABSK EZAK EZTK ZXlKaGJHY2 SG."), 30),
];
/// Prefixes that ordinary names have too, so that what follows must have an unbroken run of that length.
const COMMON_PREFIXES: [(List, usize); 2] = [
    (list!("sk- sk_ rk- rk_ npm_ pypi- hf_"), 16),
    (
        list!(
            "gsk_ xai- r8_ re_ ntn_ secret_ key- pul- rnd_ pat-na1- pat-eu1- api_org_ key_ secret- p8e- csk- cog_ ddp_ essu_ \
      ico- ion_ llx- napi_ nyk_ phx_ pnu_ rdme_ rpa_ rootly_ unkey_ vck_ vca_ vcr_ vci_ vcp_"
        ),
        24,
    ),
];

/// By the first two bytes, whether any prefix may start there.
static OPENINGS: [u128; 128] = {
    let (mut openings, mut row) = ([0; 128], 0);
    while row < PREFIXES.len() + COMMON_PREFIXES.len() {
        let list = if row < PREFIXES.len() { PREFIXES[row].0 } else { COMMON_PREFIXES[row - PREFIXES.len()].0 };
        let mut at = 0;
        while at < list.len() {
            openings[list[at][0] as usize] |= 1 << list[at][1];
            at += 1;
        }
        row += 1;
    }
    openings
};

/// A table, since in a long random word the processor keeps mispredicting whether a digit or a letter comes next.
static IS_ALPHANUMERIC: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < table.len() {
        table[byte] = (byte as u8).is_ascii_alphanumeric();
        byte += 1;
    }
    table
};

pub const SHORTEST: usize = 15;
/// A shape is judged by its start, so that a long word is not read again from each of its parts.
const JUDGED: usize = 160;

/// Where in a word a token starts. It reaches to the word's end.
pub fn start_in(word: &[u8]) -> Option<usize> {
    (0..=word.len().checked_sub(SHORTEST)?)
        .filter(|&at| at == 0 || !IS_ALPHANUMERIC[usize::from(word[at - 1])])
        .find(|&at| is_token(&word[at..word.len().min(at + JUDGED)]))
}

fn runs(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphanumeric())
}

fn is_token(word: &[u8]) -> bool {
    let is_hex = |text: &[u8], length| {
        runs(text).next().is_some_and(|run| run.len() == length && run.iter().all(u8::is_ascii_hexdigit))
    };
    match word {
        // An AWS key's id.
        [b'A', b'K' | b'S', b'I', b'A', rest @ ..] => {
            return rest.len() >= 16
                && rest[..16].iter().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
        }
        // A JWT.
        [b'e', b'y', b'J', rest @ ..] if !rest.starts_with(b"rIjoi") => {
            let mut parts = rest.split(|&byte| byte == b'.').take(2);
            return parts.clone().count() == 2 && parts.all(|part| part.len() >= 8) || word.len() == JUDGED;
        }
        // Databricks and Twilio.
        [b'd', b'a', b'p', b'i', rest @ ..] | [b'S', b'K', rest @ ..] if is_hex(rest, 32) => return true,
        // Mailchimp.
        _ if matches!(word.get(32..), Some([b'-', b'u', b's', b'0'..=b'9', ..])) && is_hex(word, 32) => return true,
        _ => {}
    }
    // Microsoft Entra's client secrets.
    if word.len() >= 37 && word[3].is_ascii_digit() && word[4..].starts_with(b"Q~") {
        return true;
    }
    if has_short_prefix_and_long_random_body(word) {
        return true;
    }
    if OPENINGS[usize::from(word[0] & 127)] >> (word[1] & 127) & 1 == 0 {
        return false;
    }
    let after =
        |list: List| list.iter().filter(|prefix| prefix[0] == word[0]).find_map(|&prefix| word.strip_prefix(prefix));
    PREFIXES.iter().any(|&(list, least)| after(list).is_some_and(|rest| rest.len() >= least))
        || COMMON_PREFIXES
            .iter()
            .any(|&(list, least)| after(list).is_some_and(|rest| runs(rest).any(|run| run.len() >= least)))
}

/// The form that most issuers have settled on. The ids that share it are shorter, or are hex.
fn has_short_prefix_and_long_random_body(word: &[u8]) -> bool {
    let prefix = word.iter().take(9).take_while(|byte| byte.is_ascii_lowercase()).count();
    let body = word[prefix..].strip_prefix(b"_").and_then(|rest| runs(rest).next()).unwrap_or_default();
    prefix >= 2
        && body.len() >= 32
        && [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase].iter().all(|is| body.iter().any(is))
}

/// The length of the password hash with which the text starts, after its first `$`.
pub fn password_hash(text: &[u8]) -> Option<usize> {
    let scheme = text.iter().take(9).position(|&byte| byte == b'$')?;
    let is_known = matches!(&text[..scheme], b"1" | b"2a" | b"2b" | b"2y" | b"5" | b"6" | b"y" | b"apr1" | b"argon2id");
    let hash = || text.iter().take(JUDGED).take_while(|byte| byte.is_ascii_alphanumeric() || b"$./+=,".contains(byte));
    is_known.then(|| hash().count()).filter(|&length| length >= 28)
}

/// The length of the private key block with which the text starts: PEM, OpenSSH or PGP.
pub fn key_block(text: &str) -> Option<usize> {
    let title = text.strip_prefix("-----BEGIN")?.as_bytes();
    let title = &title[..title.iter().take(60).position(|&byte| byte == b'-')?];
    if !title.windows(7).any(|word| word == b"PRIVATE" || word == b" SECRET") {
        return None;
    }
    let end = text.find("-----END").map(|at| at + "-----END".len());
    Some(end.and_then(|end| Some(end + text[end..].find("-----")? + 5)).unwrap_or(text.len()))
}
