//! Versioned JSON files that are replaced whole, and never over something we cannot read.

use std::fs::File;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Context, Error, Result};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads a text file that a user may have edited. `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    Ok(read_with_bom(path)?.map(|text| text.trim_start_matches('\u{feff}').to_owned()))
}

/// The same, for a file that is to be written back as it was.
pub fn read_with_bom(path: &Path) -> Result<Option<String>> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(length) if length as u64 > MAX_FILE_BYTES => Err(Code::Invalid.because(format!(
            "{} is larger than {} MiB",
            path.display(),
            MAX_FILE_BYTES >> 20
        ))),
        read => read.map(|_| Some(text)).context(format_args!("read {}", path.display())),
    }
}

/// Replaces a private file whole, and syncs it.
pub fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut staged = tempfile::NamedTempFile::new_in(folder)?;
    staged.write_all(bytes)?;
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    File::open(folder)?.sync_all()
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

#[derive(Deserialize)]
struct Version {
    version: u64,
}

pub struct Store<T> {
    path: PathBuf,
    version: u64,
    content: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Store<T> {
    pub fn new(path: PathBuf, version: u64) -> Self {
        Self { path, version, content: PhantomData }
    }

    pub fn load(&self) -> Result<T>
    where
        T: Default,
    {
        self.load_if_present().map(Option::unwrap_or_default)
    }

    pub fn load_if_present(&self) -> Result<Option<T>> {
        let Some(text) = read_text(&self.path)? else { return Ok(None) };
        let Version { version } =
            serde_json::from_str(&text).map_err(|cause| self.damaged(cause))?;
        if version != self.version {
            let message = format!(
                "{} has format version {version}, and this dsh-vfs reads version {}",
                self.path.display(),
                self.version
            );
            return Err(Code::Failed
                .because(message)
                .hint("Upgrade dsh-vfs. The file is unchanged."));
        }
        let stored: Versioned<T> =
            serde_json::from_str(&text).map_err(|cause| self.damaged(cause))?;
        Ok(Some(stored.content))
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Code::Failed
            .because(format!("{} is damaged: {cause}", self.path.display()))
            .hint("Repair the file, or move it away to start afresh. It is unchanged.")
    }

    /// Callers load first, so that a damaged file stops them before they get here.
    pub fn save(&self, content: &T) -> Result<()> {
        self.replace(content).context(format_args!("write {}", self.path.display()))
    }

    fn replace(&self, content: &T) -> io::Result<()> {
        let mut bytes = serde_json::to_vec_pretty(&Versioned { version: self.version, content })?;
        bytes.push(b'\n');
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        write_durably(&self.path, &bytes)
    }
}
