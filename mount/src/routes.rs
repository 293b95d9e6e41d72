//! A folder whose entries are each served by a provider of their own.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;

use crate::provider::read_only;
use crate::{Admission, Change, Entry, Kind, Provider, Result};

/// Sends each path to the provider that is registered under its first name.
#[derive(Default)]
pub struct Routes {
    providers: Vec<(&'static str, Arc<dyn Provider>)>,
}

impl Routes {
    /// Registers a provider.
    pub fn with(mut self, name: &'static str, provider: Arc<dyn Provider>) -> Self {
        self.providers.push((name, provider));
        self
    }

    fn route<'a>(&self, path: &'a Path) -> Option<(&dyn Provider, &'a Path)> {
        self.providers
            .iter()
            .find_map(|(name, provider)| Some((&**provider, path.strip_prefix(name).ok()?)))
    }
}

fn is_top(path: &Path) -> bool {
    path.as_os_str().is_empty()
}

impl Provider for Routes {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        match self.route(path) {
            Some((provider, rest)) => provider.lookup(rest),
            None if is_top(path) => Ok(Entry::Folder),
            None => Err(Errno::NOENT.into()),
        }
    }

    fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        match self.route(path) {
            Some((provider, rest)) => provider.list(rest),
            None => Ok(self.providers.iter().map(|(name, _)| OsStr::new(name).into()).collect()),
        }
    }

    fn admit(&self, path: &Path, kind: Kind) -> Result<Admission> {
        let (provider, rest) = self.route(path).ok_or_else(read_only)?;
        provider.admit(rest, kind)
    }

    fn apply(&self, path: &Path, change: Change<'_>) -> Result<()> {
        let (provider, rest) = self.route(path).ok_or_else(read_only)?;
        let Change::Rename(to) = change else { return provider.apply(rest, change) };
        let (_, to_rest) = self.route(to).ok_or_else(read_only)?;
        if path.iter().next() != to.iter().next() {
            return Err(Errno::XDEV.into());
        }
        provider.apply(rest, Change::Rename(to_rest))
    }
}
