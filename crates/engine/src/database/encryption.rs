//! A ledger's keys: AES-256-GCM under a data key for each job, all derived from the key file and the ledger's own salt.

use std::collections::BTreeMap;
use std::sync::Arc;

use aes_gcm::aead::{Aead, AeadInOut, Payload};
use aes_gcm::aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt};
use aes_gcm::aes::{Aes256, Block};
use aes_gcm::{Aes256Gcm, KeyInit};
use hmac::{Hmac, Mac};
use parking_lot::Mutex;
use sha2::Sha256;

use super::{Chore, Engine};
use crate::store::cipher::{Cipher, wrong_key};
use ledger_core::model::{Digest, JobId};
use ledger_core::protocol::Access;
use ledger_core::{Code, Error, Result};

/// An encrypted value begins with the id of the ledger's key, and with the job whose data key it is under.
const KEY_ID_BYTES: usize = 4;
const HEADER_BYTES: usize = KEY_ID_BYTES + 8;
const NONCE_BYTES: usize = 12;
const TAG_BYTES: usize = 16;
/// Past this many, the data keys are derived afresh.
const KEPT_KEYS: usize = 256;

struct Keys {
    root: Hmac<Sha256>,
    digests: Aes256,
    id: [u8; KEY_ID_BYTES],
    check: String,
    /// By the header of their values.
    data_keys: Mutex<BTreeMap<[u8; HEADER_BYTES], Arc<Aes256Gcm>>>,
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

/// No purpose is the start of another, so no two inputs read alike.
fn derive(from: &Hmac<Sha256>, purpose: &str, input: &[u8]) -> [u8; 32] {
    from.clone().chain_update(purpose).chain_update(input).finalize().into_bytes().into()
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::new(Code::Io, format!("the system gave no random bytes: {cause}")))?;
    Ok(bytes)
}

impl Keys {
    fn derive(secret: &[u8], salt: Digest) -> Arc<dyn Cipher> {
        let root = keyed(&derive(&keyed(&salt.0), "tool-ledger", secret));
        let check = Digest(derive(&root, "check", &[]));
        Arc::new(Self {
            digests: Aes256::new(&derive(&root, "digests", &[]).into()),
            id: std::array::from_fn(|index| check.0[index]),
            check: format!("{salt} {check}"),
            data_keys: Mutex::default(),
            root,
        })
    }

    fn data_key(&self, header: &[u8; HEADER_BYTES]) -> Arc<Aes256Gcm> {
        let mut kept = self.data_keys.lock();
        if kept.len() > KEPT_KEYS {
            kept.clear();
        }
        let derived = || Aes256Gcm::new(&derive(&self.root, "job", header).into()).into();
        Arc::clone(kept.entry(*header).or_insert_with(derived))
    }
}

impl Cipher for Keys {
    fn key_check(&self) -> &str {
        &self.check
    }

    fn encrypt(&self, job: Option<JobId>, clear: &[u8], prefix: &[u8]) -> Result<Vec<u8>> {
        // A nonce that follows from the value repeats only with it. Those values have a data key of their own.
        let nonce: [u8; NONCE_BYTES] = match job {
            Some(_) => random()?,
            None => *derive(&self.root, "nonce", clear).first_chunk().expect("a digest is longer than a nonce"),
        };
        let mut header = [0; HEADER_BYTES];
        header[..KEY_ID_BYTES].copy_from_slice(&self.id);
        header[KEY_ID_BYTES..].copy_from_slice(&job.map_or(-1, |job| job.0).to_be_bytes());
        let start = prefix.len() + HEADER_BYTES + NONCE_BYTES;
        let mut stored = [prefix, &header, &nonce, clear, &[0; TAG_BYTES]].concat();
        let (body, tag) = stored[start..].split_at_mut(clear.len());
        let made = self.data_key(&header).encrypt_inout_detached(&nonce.into(), &header, body.into());
        tag.copy_from_slice(&made.map_err(|_| Error::new(Code::TooLarge, "a value is too large to encrypt"))?);
        Ok(stored)
    }

    fn decrypt(&self, stored: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some((header, rest)) = stored.split_first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let Some((nonce, encrypted)) = rest.split_first_chunk::<NONCE_BYTES>() else { return Ok(None) };
        if !header.starts_with(&self.id) {
            return Err(wrong_key());
        }
        Ok(self.data_key(header).decrypt(&(*nonce).into(), Payload { msg: encrypted, aad: header }).ok())
    }

    // A digest is as good as random, so its blocks need no chaining.
    fn permute(&self, digest: &mut [u8]) {
        self.digests.encrypt_blocks(Block::slice_as_chunks_mut(digest).0);
    }

    fn permute_back(&self, digest: &mut [u8]) {
        self.digests.decrypt_blocks(Block::slice_as_chunks_mut(digest).0);
    }
}

impl Engine {
    /// Uses the ledger under that key. One that has no jobs yet is encrypted with it.
    pub fn unlock(&mut self, secret: &[u8]) -> Result<()> {
        let mut check = None;
        self.read_at_open(|mut store| store.key_check().map(|stored| check = stored))?;
        if check.is_none() {
            let new = Keys::derive(secret, Digest(random()?));
            check = self.transact(Access::Administer, |mut store| {
                store.exclude_writers()?;
                if store.key_check()?.is_none() && !store.has_jobs()? {
                    store.rekey(&new)?;
                }
                store.key_check()
            })?;
        }
        let check = check.ok_or_else(|| {
            Error::new(Code::WrongKey, "a key was given, but the ledger is not encrypted")
                .hint("encrypt it with `ledger key encrypt`, or unset LEDGER_KEY_FILE; nothing was changed")
        })?;
        let salt = check.split(' ').next().and_then(|salt| salt.parse().ok());
        let keys = Keys::derive(secret, salt.ok_or_else(|| Error::damaged("its key check is unreadable"))?);
        if keys.key_check() != check {
            return Err(wrong_key());
        }
        self.use_cipher(keys);
        Ok(())
    }

    /// Rewrites the ledger under that key, all of it or nothing, and leaves no earlier form in its files.
    pub fn rekey(&mut self, secret: &[u8]) -> Result<()> {
        let new = Keys::derive(secret, Digest(random()?));
        self.transact(Access::Administer, |mut store| {
            store.exclude_writers()?;
            store.require_own_key()?;
            store.rekey(&new)
        })?;
        self.use_cipher(new);
        let rewritten = self.database.maintain(&Chore::Rewrite);
        rewritten
            .map(drop)
            .map_err(|error| error.context("the ledger needs the new key now, but its earlier form is not wiped yet"))
    }

    fn use_cipher(&mut self, cipher: Arc<dyn Cipher>) {
        self.database.use_cipher(&cipher);
        self.cipher = Some(cipher);
    }
}
