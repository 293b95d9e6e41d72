//! Who is whose child, and so where each sub-agent is in the tree.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;

use super::subagent::{NO_PARENT, Subagent};

/// With names as long as DSH's, a deeper path would pass the kernel's limit.
const MAX_DEPTH: usize = 100;

#[derive(Default)]
pub struct Family {
    /// A copied folder can repeat an id. The first in the order of paths shows.
    by_name: HashMap<String, Vec<Arc<Subagent>>>,
    children: HashMap<String, BTreeSet<String>>,
}

impl Family {
    pub fn add(&mut self, subagent: Arc<Subagent>) {
        self.change(&subagent.name.clone(), |all| {
            all.push(subagent);
            all.sort_by(|one, other| one.folder.cmp(&other.folder));
        });
    }

    pub fn remove(&mut self, subagent: &Arc<Subagent>) {
        self.change(&subagent.name, |all| all.retain(|other| !Arc::ptr_eq(other, subagent)));
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut Vec<Arc<Subagent>>)) {
        let mut all = self.by_name.remove(name).unwrap_or_else(|| Vec::with_capacity(1));
        if let Some(parent) = all.first().map(|shown| &shown.parent)
            && let Some(siblings) = self.children.get_mut(parent)
            && siblings.remove(name)
            && siblings.is_empty()
        {
            self.children.remove(parent);
        }
        change(&mut all);
        if let Some(shown) = all.first() {
            self.children.entry(shown.parent.clone()).or_default().insert(name.to_owned());
            self.by_name.insert(name.to_owned(), all);
        }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Subagent>> {
        self.by_name.get(name)?.first()
    }

    pub fn names(&self) -> Vec<OsString> {
        self.by_name.keys().map(Into::into).collect()
    }

    pub fn children_of(&self, name: &str) -> impl Iterator<Item = &String> {
        self.children.get(name).into_iter().flatten()
    }

    /// A top-level session with children, or a parent whose own log is gone.
    pub fn is_top(&self, name: &str) -> bool {
        self.children.contains_key(name) && !self.by_name.contains_key(name)
    }

    pub fn tops(&self) -> impl Iterator<Item = &String> {
        self.children.keys().filter(|name| self.is_top(name))
    }

    /// Below `agents/`. One that is too deep, or its own ancestor, has only its id.
    pub fn path_of(&self, name: &str) -> PathBuf {
        let parent = |name: &&str| self.get(name).map(|subagent| &*subagent.parent);
        let line: Vec<_> = std::iter::successors(Some(name), parent).take(MAX_DEPTH + 1).collect();
        if line.len() > MAX_DEPTH { name.into() } else { line.iter().rev().collect() }
    }

    pub fn with_paths(&self) -> Vec<(Arc<Subagent>, PathBuf)> {
        let with_path = |name: &String| Some((self.get(name)?.clone(), self.path_of(name)));
        self.by_name.keys().filter_map(with_path).collect()
    }

    /// Follows names from parent to child, and gives the reason if they do not lead anywhere.
    /// `None` is a top-level session.
    pub fn follow(&self, names: &[&str]) -> Result<Option<&Arc<Subagent>>, String> {
        let [first, later @ ..] = names else { return Err("no id is given".into()) };
        let mut found = self.get(first);
        if found.is_none() && !self.is_top(first) {
            return Err(format!("no sub-agent has the id {first:?}, or has it as its parent"));
        }
        for (parent, name) in names.iter().zip(later) {
            let child = self.get(name).filter(|child| child.parent == *parent);
            let stranger = || match *parent {
                NO_PARENT => format!("{name:?} is not a sub-agent with an unknown parent"),
                _ => format!("{name:?} is not a child of {parent}"),
            };
            found = Some(child.filter(|_| names.len() <= MAX_DEPTH).ok_or_else(stranger)?);
        }
        Ok(found)
    }
}
