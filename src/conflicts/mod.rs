//! Merge conflicts as files. They come from git's index, and are resolved in the working file.

mod base;
mod board;
mod discovery;
mod file;
mod index;
mod markers;
mod numbers;
mod render;
mod resolution;
mod splice;
mod staged;
mod tree;
mod urls;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::{Boundary, Changes, Document};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use self::board::Board;
use crate::checkouts::{Checkout, Checkouts};
use crate::error::{Code, Result};
use crate::git::{Repository, Trust};
use crate::state::{StateFolder, Store, create_private_folder};

/// The folder in the tree that holds the conflicts.
pub const FOLDER: &str = crate::checkouts::CONFLICTS_FOLDER;

pub struct Conflicts {
    folder: PathBuf,
    checkouts: Arc<Checkouts>,
    trust: Arc<Trust>,
    boundary: Arc<Boundary>,
    changes: Changes,
    /// By the real path of the checkout.
    boards: Mutex<HashMap<PathBuf, Arc<Mutex<Board>>>>,
    writing: Mutex<()>,
    overview: Mutex<Document>,
}

impl Conflicts {
    pub fn open(
        state: &StateFolder,
        checkouts: Arc<Checkouts>,
        trust: Arc<Trust>,
        boundary: Arc<Boundary>,
        changes: Changes,
    ) -> Result<Self> {
        let (folder, overview) = (state.join("conflicts"), Mutex::new(Document::new("")));
        create_private_folder(&folder)?;
        Ok(Self {
            folder,
            checkouts,
            trust,
            boundary,
            changes,
            boards: Mutex::default(),
            writing: Mutex::default(),
            overview,
        })
    }

    fn board(&self, checkout: &Checkout) -> Result<Arc<Mutex<Board>>> {
        let (real, mut boards) = (checkout.view.real(), self.boards.lock());
        if let Some(board) = boards.get(real) {
            return Ok(board.clone());
        }
        let live: Vec<_> = self.checkouts.all();
        boards.retain(|real, _| live.iter().any(|checkout| checkout.view.real() == real));
        let name = hex::encode(&Sha256::digest(real.as_os_str().as_encoded_bytes())[..16]);
        let board = Arc::new(Mutex::new(Board::open(
            real.to_owned(),
            Store::new(self.folder.join(format!("{name}.json")), 1),
        )?));
        boards.insert(real.to_owned(), board.clone());
        Ok(board)
    }

    /// Works on a checkout's conflicts as they are now.
    fn current<T>(&self, checkout: &Checkout, work: impl FnOnce(&mut Board) -> T) -> Result<T> {
        let board = self.board(checkout)?;
        let mut board = board.lock();
        board.refresh(self)?;
        Ok(work(&mut board))
    }

    /// The checkouts that have unmerged files, each with its counts or with what went wrong.
    fn unmerged_checkouts(&self) -> Vec<(Checkout, Result<String>)> {
        let present =
            self.checkouts.all().into_iter().filter(|checkout| checkout.view.is_present());
        let counts = |checkout: &Checkout| {
            self.current(checkout, |board| (!board.files.is_empty()).then(|| render::counts(board)))
        };
        present
            .filter_map(|checkout| counts(&checkout).transpose().map(|counts| (checkout, counts)))
            .collect()
    }

    fn has_failures(&self, checkout: &Checkout) -> bool {
        self.board(checkout).is_ok_and(|board| !board.lock().failures.is_empty())
    }

    /// The repository whose `.git` is in `holder`, if that leads to one that is ours to read.
    fn open_repository(&self, folder: &Path, holder: &Path) -> Result<Repository> {
        let repository = Repository::discover(folder)?;
        let is_shown = |path: &PathBuf| self.boundary.shows(path);
        if repository.top != holder
            || !([&repository.top, &repository.common_folder].into_iter().all(is_shown)
                || self.trust.knows(&repository)?)
        {
            return Err(Code::Forbidden
                .because("its .git or core.worktree leads to a repository outside every root"));
        }
        Ok(repository)
    }
}
