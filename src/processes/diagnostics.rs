//! What validation reports, and a way through the YAML tree that knows its path.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

use super::yaml::{Node, Value};

/// Of each severity. More would help nobody.
const MAX_DIAGNOSTICS: usize = 1000;
const MAX_QUOTED_CHARACTERS: usize = 80;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub code: String,
    pub message: String,
    /// Keys and indexes, joined by dots.
    pub path: String,
    /// Where the value starts. `None` if it is absent, or inside an alias.
    pub line: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub col: Option<usize>,
    /// If there is no `line`, that of the nearest value around it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub near_line: Option<usize>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Diagnostics {
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

/// A place in the tree, which may hold nothing.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub node: Option<&'a Node<'a>>,
    around: Option<(&'a At<'a>, Segment<'a>)>,
}

#[derive(Clone, Copy)]
enum Segment<'a> {
    Key(&'a str),
    Index(usize),
}

/// The author's text in a message.
pub fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_QUOTED_CHARACTERS).collect();
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}

impl<'a> At<'a> {
    pub fn root(node: Option<&'a Node<'a>>) -> Self {
        Self { node, around: None }
    }

    pub fn key<'b>(&'b self, key: &'b str) -> At<'b> {
        At { node: self.node.and_then(|map| map.get(key)), around: Some((self, Segment::Key(key))) }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, At<'_>)> {
        self.node.into_iter().flat_map(Node::pairs).map(|pair| {
            (
                &*pair.key,
                At { node: Some(&pair.node), around: Some((self, Segment::Key(&pair.key))) },
            )
        })
    }

    pub fn items(&self) -> impl Iterator<Item = At<'_>> {
        let items = self.node.map_or(&[][..], Node::items).iter().enumerate();
        items.map(|(index, item)| At {
            node: Some(item),
            around: Some((self, Segment::Index(index))),
        })
    }

    pub fn text(&self) -> Option<&'a str> {
        self.node?.text()
    }

    pub fn is_map(&self) -> bool {
        self.node.is_some_and(Node::is_map)
    }

    /// Whether there is a value other than null, and it fails the test.
    pub fn is_set_but_not(&self, test: impl Fn(&Node<'_>) -> bool) -> bool {
        self.node.is_some_and(|node| !matches!(node.value, Value::Null) && !test(node))
    }

    fn is_inside_an_alias(&self) -> bool {
        self.around.is_some_and(|(around, _)| {
            around.node.is_some_and(|node| node.is_alias) || around.is_inside_an_alias()
        })
    }

    fn visible(&self) -> Option<&'a Node<'a>> {
        self.node.filter(|_| !self.is_inside_an_alias())
    }

    fn path(&self) -> String {
        let Some((around, segment)) = self.around else { return String::new() };
        let mut path = around.path();
        path.extend(around.around.map(|_| '.'));
        match segment {
            Segment::Key(key) => path.extend(key.chars().take(MAX_QUOTED_CHARACTERS)),
            Segment::Index(index) => _ = write!(path, "{index}"),
        }
        path
    }

    fn diagnostic(&self, code: &str, message: String) -> Diagnostic {
        let mut outward = std::iter::successors(Some(self), |at| Some(at.around?.0));
        let (node, nearest) = (self.visible(), outward.find_map(At::visible));
        let on_its_line = node.filter(|node| node.span.start.line() == node.line);
        Diagnostic {
            code: code.into(),
            message,
            path: self.path(),
            line: node.map(|node| node.line),
            col: on_its_line.map(|node| node.span.start.col() + 1),
            near_line: nearest.filter(|_| node.is_none()).map(|node| node.line),
        }
    }
}

impl Diagnostics {
    pub fn error(&mut self, code: &str, at: &At<'_>, message: impl Into<String>) {
        if self.errors.len() < MAX_DIAGNOSTICS {
            self.errors.push(at.diagnostic(code, message.into()));
        }
    }

    pub fn warn(&mut self, code: &str, at: &At<'_>, message: impl Into<String>) {
        if self.warnings.len() < MAX_DIAGNOSTICS {
            self.warnings.push(at.diagnostic(code, message.into()));
        }
    }

    /// A fault that leaves nothing else to check.
    pub fn fatal(code: &str, message: String, line: usize, col: usize) -> Self {
        let (line, col) = (Some(line), Some(col));
        let error = Diagnostic { line, col, ..At::root(None).diagnostic(code, message) };
        Self { errors: vec![error], warnings: Vec::new() }
    }

    pub fn with_severities(&self) -> impl Iterator<Item = (&'static str, &Diagnostic)> {
        let errors = self.errors.iter().map(|error| ("error", error));
        errors.chain(self.warnings.iter().map(|warning| ("warning", warning)))
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.with_severities().map(|(severity, diagnostic)| format!("{severity}, {diagnostic}"))
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.line, self.near_line) {
            (Some(line), _) => write!(f, "line {line}: ")?,
            (None, Some(line)) => write!(f, "near line {line}: ")?,
            (None, None) => {}
        }
        match &*self.path {
            "" => write!(f, "{} [{}]", self.message, self.code),
            path => write!(f, "{} [{} at {path}]", self.message, self.code),
        }
    }
}
