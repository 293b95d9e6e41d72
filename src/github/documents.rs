//! A repository's files: each is revalidated as far as its reader warrants, and then rendered.

use std::sync::Arc;
use std::time::Duration;

use dsh_vfs_mount::{Document, Entry, Errno, Error, Result};
use jiff::Timestamp;

use super::GitHub;
use super::account::Source;
use super::address::{Filter, INDEX, Part};
use super::diff::Diff;
use super::failure::{self, Cause, Failure};
use super::jobs::Task;
use super::names::{Kind, Repo};
use super::readers::{self, Need};
use super::render::item::Whole;
use super::render::{self, index};
use super::store::Standing;
use crate::markdown::code;
use crate::markdown::document;
use crate::urls::number;

pub type Rendering = (Repo, Kind, Part);

/// For how long a copy may be used, or why it could not be checked.
type Check = failure::Result<Duration>;

/// A listed file must open, so it tells its own failure.
pub fn apology(failure: &Failure) -> Entry {
    Entry::File(document(format!("> This cannot be shown: {failure}.\n"), Timestamp::UNIX_EPOCH))
}

/// Puts the reason for a failed check at the top, behind `prefix`.
fn marked(plain: Document, check: Check, prefix: &str) -> Result<Entry> {
    match check {
        Ok(time_left) => Ok(Entry::SteadyFile(plain, time_left)),
        Err(failure) if failure.cause == Cause::Interrupted => Err(failure.into()),
        Err(failure) => {
            let content = [format!("{prefix}: {failure}.\n\n").as_bytes(), &plain.content].concat();
            Ok(Entry::SteadyFile(Document { content: content.into(), ..plain }, Duration::ZERO))
        }
    }
}

/// However short `max_age` is, a search does not check its folder for each file.
const JUST_CHECKED: Duration = Duration::from_secs(1);
const OLD: &str = "> Old copy, not checked";

impl GitHub {
    /// Has a task done unless `time_left` finds that there is no need.
    fn check(
        &self,
        source: &Source,
        task: Task,
        need: Need,
        time_left: impl Fn() -> Option<Duration>,
    ) -> Check {
        if let Some(time_left) = time_left() {
            return Ok(time_left);
        }
        match source.account.jobs.latest(&source.key, task) {
            _ if !readers::is_listing() => {
                self.readers.wait(source, task, need, || time_left().is_some())?
            }
            Some(job) => job.outcome(Duration::ZERO).unwrap_or(Err(readers::pending(false)))?,
            None => {}
        }
        Ok(time_left().unwrap_or_default())
    }

    fn check_folder(&self, source: &Source, kind: Kind) -> Check {
        let need = Need { has_copy: source.checked(kind).is_some(), is_shared: true };
        self.check(source, Task::Sync(kind), need, || source.time_left(kind))
    }

    fn rendered(
        &self,
        source: &Source,
        kind: Kind,
        part: Part,
        render: impl FnOnce() -> failure::Result<Option<(String, Timestamp)>>,
    ) -> failure::Result<Option<Document>> {
        let (key, revision) = ((source.repo.clone(), kind, part), source.account.store.revision());
        if let Some((_, kept)) = self.rendered.lock().get(&key).filter(|kept| kept.0 == revision) {
            return Ok(Some(kept));
        }
        let fresh = render()?.map(|(text, modified)| document(text, modified));
        Ok(fresh.inspect(|fresh| {
            self.rendered.lock().put(key, (revision, fresh.clone()), fresh.content.len())
        }))
    }

    pub(super) fn index(&self, source: &Source, kind: Kind, filter: Filter) -> Result<Entry> {
        let check = self.check_folder(source, kind);
        let prefix = match source.checked(kind) {
            Some(checked) => format!("> Old copy, last checked {checked:.0}"),
            None => "> Incomplete".into(),
        };
        let render = || index::render(source, kind, &filter).map(Some);
        match self.rendered(source, kind, Part::Index(filter.clone()), render) {
            Ok(plain) => marked(plain.ok_or(Errno::NOENT)?, check, &prefix),
            Err(failure) => Ok(apology(&failure)),
        }
    }

    /// It opens even once the folder is filled, since a search may have listed it before.
    pub(super) fn incomplete(source: &Source, kind: Kind) -> Entry {
        let text = match source.checked(kind) {
            Some(_) => "This folder is now filled.\n",
            None => {
                "This folder is not filled yet, so a search of it can miss things. index.md says why.\n"
            }
        };
        Entry::File(document(text, Timestamp::UNIX_EPOCH))
    }

    /// Also says whether the caller was taken to read it by name.
    fn check_item(&self, source: &Source, kind: Kind, number: u64) -> (Check, bool) {
        let standing = || source.with(|shelf| shelf.standing(number)).ok().flatten();
        let time_left = |standing: Option<Standing>| {
            let Standing { kind, is_listed, checked, .. } = standing?;
            let by_the_folder = (is_listed && kind == Kind::Issue).then(|| source.time_left(kind));
            by_the_folder.flatten().max(source.account.time_left(checked))
        };
        let before = standing();
        // Its kind never changes, so the wrong folder is no reason to ask.
        if let Some(time_left) =
            time_left(before).or(before.filter(|known| known.kind != kind).map(|_| Duration::ZERO))
        {
            return (Ok(time_left), true);
        }
        match before {
            Some(known) if !self.readers.may_fetch(source, number) => {
                let age =
                    source.checked(kind).map(|checked| Timestamp::now().duration_since(checked));
                let check = match known.is_listed {
                    true if age.is_some_and(|age| age.unsigned_abs() < JUST_CHECKED) => {
                        Ok(Duration::ZERO)
                    }
                    // The next reader may be one who has it fetched.
                    true => self.check_folder(source, kind).map(|_| Duration::ZERO),
                    false => Err(Cause::Pending.because("read it by name for the latest")),
                };
                (check, false)
            }
            _ => {
                let need = Need { has_copy: before.is_some(), is_shared: false };
                (self.check(source, Task::Item(number), need, || time_left(standing())), true)
            }
        }
    }

    pub(super) fn item(
        &self,
        source: &Source,
        kind: Kind,
        number: u64,
        with_comments: bool,
    ) -> Result<Entry> {
        let (check, is_by_name) = self.check_item(source, kind, number);
        let standing = source.with(|shelf| shelf.standing(number));
        match &check {
            Err(Failure { cause: Cause::Moved(repo, number), message }) => {
                let path = code(self.folder_of(Kind::Issue, repo).join(format!("{number}.md")));
                return Ok(Entry::File(document(
                    format!("> Moved: {message}. Read {path}.\n"),
                    Timestamp::UNIX_EPOCH,
                )));
            }
            Err(failure) if is_by_name && failure.cause == Cause::Missing => {
                return Err(failure.clone().into());
            }
            _ => {}
        }
        if let Ok(Some(Standing { kind: actual, .. })) = standing
            && actual != kind
        {
            let path = self.folder_of(actual, &source.repo).join(format!("{number}.md"));
            let reason = format!("#{number} is one of the {}", actual.plural());
            return Err(Error::refused(Errno::NOENT, reason, format!("Read {}.", path.display())));
        }
        let render = || {
            let Some(whole) = source.with(|shelf| Whole::load(shelf, number))? else {
                return Ok(None);
            };
            let text =
                whole.render(&source.repo, &self.folder_of(kind, &source.repo), with_comments);
            Ok(Some((text, whole.item.updated_at)))
        };
        // While a folder is first filled, what it has so far is not old.
        let is_filling = !is_by_name && source.checked(kind).is_none();
        // A check that ends or a branch that moves does not update the item, so no sync hears of it.
        let detailed = standing.as_ref().ok().and_then(|it| Some(it.as_ref()?.checked));
        let detailed =
            detailed.filter(|it| kind == Kind::Pull && !is_by_name && *it != Timestamp::UNIX_EPOCH);
        match self.rendered(source, kind, Part::Item { number, with_comments }, render) {
            Ok(Some(plain)) if let (Ok(_), Some(time)) = (&check, detailed) => {
                let advice = Cause::Pending.because("read this file by name for the latest");
                marked(
                    plain,
                    Err(advice),
                    &format!("> Its merge state and checks are from {time:.0}"),
                )
            }
            Ok(Some(plain)) => {
                marked(plain, check, if is_filling { "> Incomplete folder" } else { OLD })
            }
            Ok(None) => Err(check.err().map_or(Errno::NOENT.into(), Into::into)),
            Err(failure) => Ok(apology(&failure)),
        }
    }

    /// `prs/<owner>/<repo>/<N>` exists if that pull request does.
    pub(super) fn pull_folder(&self, source: &Source, number: u64) -> Result<Entry> {
        match source.with(|shelf| shelf.standing(number))? {
            Some(standing) if standing.kind == Kind::Issue => Err(Errno::NOENT.into()),
            Some(_) => Ok(Entry::Folder),
            None => self.diff(source, number).map(|_| Entry::Folder),
        }
    }

    pub(super) fn diff(&self, source: &Source, number: u64) -> Result<(Arc<Diff>, Check)> {
        let stored = || source.stored_diff(number).ok().flatten();
        let time_left = || source.diff_time_left(number);
        let check = self.check(
            source,
            Task::Diff(number),
            Need { has_copy: stored().is_some(), is_shared: false },
            time_left,
        );
        let absent = || check.clone().err().map_or(Errno::NOENT.into(), Error::from);
        let is_gone = check
            .as_ref()
            .is_err_and(|failure| matches!(failure.cause, Cause::Missing | Cause::Interrupted));
        let known = stored().filter(|_| !is_gone).ok_or_else(absent)?;
        let key =
            |commits| (source.account.store.path.clone(), source.key.clone(), number, commits);
        if let Some(diff) = self.diffs.lock().get(&key(known.commits)) {
            return Ok((diff, check));
        }
        let (outline, text) = source.with(|shelf| shelf.diff(number))?.ok_or_else(absent)?;
        let diff = Arc::new(Diff { outline, text });
        self.diffs.lock().put(key(diff.outline.commits.clone()), diff.clone(), diff.text.len());
        Ok((diff, check))
    }

    pub(super) fn diff_part(&self, source: &Source, pull: u64, path: &str) -> Result<Entry> {
        if path.is_empty() {
            return Ok(Entry::Folder);
        }
        let (diff, check) = self.diff(source, pull)?;
        let (sections, index) = (&diff.outline.sections, number(path));
        let section = match index {
            Some(index) => sections.get(index as usize - 1),
            None => {
                sections.iter().find(|section| path.strip_suffix(".diff") == Some(&section.path))
            }
        };
        // A push can renumber the files, so the kernel must ask each time.
        let check = check.map(|_| Duration::ZERO);
        let file = |text: &[u8]| marked(document(text, diff.outline.modified), check, OLD);
        match (path, section.and_then(|section| diff.text.get(section.range.clone()))) {
            (INDEX, _) => file(
                render::diff_index(&format!("{}#{pull}", source.repo), &diff.outline).as_bytes(),
            ),
            ("all", _) => file(&diff.text),
            (_, Some(text)) => file(text),
            _ if index.is_some() => {
                let reason = format!("the diff has {} files", sections.len());
                Err(Error::refused(Errno::NOENT, reason, "Read index.md beside it."))
            }
            _ if sections.iter().any(|section| {
                section.path.strip_prefix(path).is_some_and(|rest| rest.starts_with('/'))
            }) =>
            {
                Ok(Entry::FleetingFolder)
            }
            _ => Err(Errno::NOENT.into()),
        }
    }
}
