//! Who may use the page. Nothing here is ever written to disk.
//!
//! A link's token opens the page once, and is exchanged for two things. A cookie lets a reload
//! fetch the page's files. Since a cookie also goes to every other port of this host, the API
//! takes only a secret, which the page itself sends.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use crate::error::{Context, Result};

const LINK_LIFETIME: Duration = Duration::from_secs(600);
const MAX_KEYS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Link,
    Cookie,
    Secret,
}

/// Only digests are compared, so that timing tells nothing.
#[derive(Default)]
pub struct Keys(VecDeque<(Key, [u8; 32], Instant)>);

impl Keys {
    pub fn make(&mut self, kind: Key) -> Result<String> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).context("make a token")?;
        let text = hex::encode(random);
        self.0.truncate(MAX_KEYS - 1);
        self.0.push_front((kind, Sha256::digest(&text).into(), Instant::now()));
        Ok(text)
    }

    /// A link is used up by this.
    pub fn accept(&mut self, kind: Key, text: &str) -> bool {
        let digest: [u8; 32] = Sha256::digest(text).into();
        let found = self.0.iter().position(|key| key.0 == kind && key.1 == digest);
        match found.and_then(|index| self.0.remove(index)) {
            Some((Key::Link, _, made)) => made.elapsed() < LINK_LIFETIME,
            Some(key) => {
                self.0.push_front(key);
                true
            }
            None => false,
        }
    }
}
