//! What a step changed in the workspace, by whatever means.
//!
//! Snapshots are trees in a git folder of our own, which borrows the objects and the index of the
//! workspace's repository. So that repository is never written to, and its config, where an agent
//! could name commands, is never in force.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bstr::ByteSlice;

use super::record::Artifact;
use crate::error::{Code, Context, Result, joined};
use crate::files;
use crate::git::{Git, GitConfig, Repository, path_from, records};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_NEW_FILES: usize = 20_000;
const MAX_NEW_BYTES: u64 = 256 << 20;
const A_MOMENT: Duration = Duration::from_millis(100);
/// These name no command, and decide what counts as a change.
const COPIED_SETTINGS: [&str; 6] = [
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.symlinks",
    "core.ignorecase",
    "extensions.objectformat",
];

pub struct Snapshots {
    git_folder: PathBuf,
    workspace: PathBuf,
    /// The repository's, or else the workspace. Paths in a patch start here.
    pub top: PathBuf,
    last: Option<String>,
    /// When the last step's end was taken.
    taken: Option<Instant>,
    /// The changed files that the last snapshot left out for their size.
    pub too_large: Vec<PathBuf>,
    /// It also left out a repository inside the workspace.
    has_nested: bool,
    has_submodules: bool,
    /// The repository's config sets up filters. Its index holds their output and ours their input,
    /// so files with a filter cannot be compared.
    has_filters: bool,
    /// The last patch left out a file that goes through one.
    has_filtered: bool,
}

impl Snapshots {
    /// `workspace` is a real path.
    pub fn open(git_folder: PathBuf, workspace: PathBuf) -> Result<Self> {
        let repository =
            Repository::discover(&workspace).ok().filter(|it| workspace.starts_with(&it.top));
        // A folder that its repository ignores is as good as outside it.
        let repository = repository.filter(|it| {
            let ignored =
                || it.git().args(["check-ignore", "--no-index", "--"]).args([&workspace]).answer();
            it.top == workspace || !matches!(ignored(), Ok(Some(_)))
        });
        let top = repository.as_ref().map_or(workspace.clone(), |it| it.top.clone());
        let theirs = repository.as_ref().map(GitConfig::load).transpose()?;
        let mut snapshots = Self {
            git_folder,
            workspace,
            top,
            last: None,
            taken: None,
            too_large: Vec::new(),
            has_nested: false,
            has_submodules: false,
            has_filters: theirs.as_ref().is_some_and(GitConfig::has_own_filters),
            has_filtered: false,
        };
        if !files::exists(&snapshots.git_folder.join("HEAD")) {
            snapshots.prepare(repository.as_ref().zip(theirs))?;
        }
        _ = fs::remove_file(snapshots.git_folder.join("index.lock"));
        if files::exists(&snapshots.top.join(".gitmodules")) {
            let index = snapshots.git().args(["ls-files", "-z", "--stage"]).run()?;
            snapshots.has_submodules = records(&index).any(|entry| entry.starts_with(b"160000"));
        }
        if snapshots.top != snapshots.workspace {
            snapshots.forget_conflicts()?;
        }
        Ok(snapshots)
    }

    /// No tree can be written with one, and a snapshot settles only those in the workspace.
    fn forget_conflicts(&self) -> Result<()> {
        let entries = self.git().args(["ls-files", "-z", "--unmerged", ":/"]).run()?;
        if entries.is_empty() {
            return Ok(());
        }
        let name = |entry: &[u8]| Some([entry.split_once_str("\t")?.1, b"\0"].concat());
        let names = records(&entries).filter_map(name).flatten().collect();
        self.git()
            .args(["update-index", "--force-remove", "-z", "--stdin"])
            .input(names)
            .run()
            .map(drop)
    }

    /// What the last patch may lack, besides files that git ignores.
    pub fn omission(&self) -> Option<&'static str> {
        let nested = (self.has_nested || self.has_submodules)
            .then_some("the repositories inside the workspace");
        self.has_filtered.then_some("files that go through a git filter").or(nested)
    }

    fn prepare(&self, repository: Option<(&Repository, GitConfig)>) -> Result<()> {
        let write = |name: &str, content: &[u8]| {
            let path = self.git_folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&path))
                .and_then(|()| fs::write(path, content))
        };
        // Each snapshot writes the index twice, and nobody checks its checksum.
        let mut config = String::from(
            "[core]\nrepositoryformatversion = 1\nsafecrlf = false\n[index]\nskipHash = true\n",
        );
        let (mut excluded, mut borrowed) = (b"node_modules/\n.venv/\n".to_vec(), Vec::new());
        if let Some((repository, theirs)) = repository {
            for key in COPIED_SETTINGS {
                let value = theirs
                    .get(key)
                    .and_then(Path::to_str)
                    .filter(|it| it.bytes().all(|it| it.is_ascii_alphanumeric()));
                config
                    .extend(value.map(|value| format!("[{} = {value}\n", key.replace('.', "]\n"))));
            }
            excluded = files::read_small(&repository.common_folder.join("info/exclude"))
                .unwrap_or_default();
            borrowed = repository.common_folder.join("objects").as_os_str().as_bytes().to_vec();
            let names = fs::read_dir(&repository.git_folder).into_iter().flatten().flatten();
            let names = names
                .filter(|it| it.file_type().is_ok_and(|kind| kind.is_file()))
                .map(|it| it.file_name());
            for name in
                names.filter(|it| it == "index" || it.as_bytes().starts_with(b"sharedindex."))
            {
                let (from, to) = (repository.git_folder.join(&name), self.git_folder.join(&name));
                _ = fs::remove_file(&to);
                files::copy(&from, &to, |_, target| target).context("copy git's index")?;
            }
        }
        let all = [
            ("config", config.as_bytes()),
            ("info/exclude", &excluded),
            ("objects/info/alternates", &borrowed),
            ("refs/heads/.keep", b""),
            ("HEAD", b"ref: refs/heads/main\n"),
        ];
        all.into_iter()
            .try_for_each(|(name, content)| write(name, content))
            .context("prepare snapshots")
    }

    fn git(&self) -> Git {
        Git::within(&self.workspace)
            .env("GIT_DIR", &self.git_folder)
            .env("GIT_WORK_TREE", &self.top)
    }

    /// Where a step starts from. Straight after another step, that is where that one ended.
    pub fn start(&mut self) -> Result<String> {
        let is_recent = self.taken.take().is_some_and(|time| time.elapsed() < A_MOMENT);
        self.last.clone().filter(|_| is_recent).map_or_else(|| self.take(), Ok)
    }

    /// Not with `git add`, which runs git in each submodule, under that submodule's config.
    fn take(&mut self) -> Result<String> {
        let list = |which: &[&str]| self.git().args(["ls-files", "-z"]).args(which).run();
        // One git would walk the tree for each in turn.
        let listed = std::thread::scope(|scope| {
            let tracked = scope.spawn(|| list(&["--modified"]));
            Result::Ok([list(&["--others", "--exclude-standard"])?, joined(tracked)?].concat())
        })?;
        let (mut paths, mut bytes) = (Vec::new(), 0);
        self.too_large.clear();
        self.has_nested = records(&listed).any(|name| name.ends_with(b"/"));
        for name in records(&listed).filter(|name| !name.ends_with(b"/")) {
            let path = self.workspace.join(path_from(name));
            match path.symlink_metadata().map_or(0, |found| found.len()) {
                size if size > MAX_FILE_BYTES => self.too_large.push(path),
                size => {
                    bytes += size;
                    paths.push(name);
                }
            }
            if paths.len() > MAX_NEW_FILES || bytes > MAX_NEW_BYTES {
                let limits = format!("{MAX_NEW_FILES} files or {} MiB", MAX_NEW_BYTES >> 20);
                return Err(Code::Failed.because(format!("over {limits} are new to git")));
            }
        }
        if !paths.is_empty() {
            self.last = None;
            // Tracked names come last, and a file must go before a folder can take its name.
            paths.reverse();
            let update = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
            self.git().args(update).input([paths.join(&0), vec![0]].concat()).run()?;
        }
        if self.last.is_none() {
            self.last = Some(self.git().args(["write-tree", "--missing-ok"]).text()?);
        }
        Ok(self.last.clone().unwrap_or_default())
    }

    /// Writes the patch from a snapshot to the present, if they differ.
    pub fn compare(&mut self, before: &str, patch: &Path) -> Result<Vec<Artifact>> {
        let after = self.take()?;
        (self.taken, self.has_filtered) = (Some(Instant::now()), false);
        if after == before {
            return Ok(Vec::new());
        }
        let diff = |options: &[&OsStr], magic: &str| {
            let fixed = ["diff-tree", "-r", "-z", "--no-renames", "--no-ext-diff", "--no-textconv"];
            let paths = self.has_filters.then(|| format!(":({magic}attr:!filter)"));
            self.git().args(fixed).args(options).args([before, &after, "--"]).args(paths).run()
        };
        let counts = std::thread::scope(|scope| {
            let counts = scope.spawn(|| diff(&["--numstat".as_ref()], ""));
            diff(&["--binary".as_ref(), "--output".as_ref(), patch.as_ref()], "")?;
            joined(counts)
        })?;
        let filtered =
            if self.has_filters { diff(&["--numstat".as_ref()], "exclude,")? } else { Vec::new() };
        self.has_filtered = !filtered.is_empty();
        let artifact = |record: &[u8]| {
            let mut fields = record.splitn_str(3, "\t").map(|field| field.to_str_lossy());
            let (additions, deletions) = (fields.next()?.parse().ok(), fields.next()?.parse().ok());
            Some(Artifact { path: fields.next()?.into(), additions, deletions })
        };
        let uncounted = |it: Artifact| Artifact { additions: None, deletions: None, ..it };
        let filtered = records(&filtered).filter_map(artifact).map(uncounted);
        Ok(records(&counts).filter_map(artifact).chain(filtered).collect())
    }
}
