//! YAML 1.2 with the core schema, as a tree that knows where each value is.

use std::borrow::Cow;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Span, Tag};

const MAX_DEPTH: usize = 64;
/// As in the plugin: how often a value may be repeated, through aliases of aliases too.
const MAX_REPEATS: usize = 1000;
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// What a value counts for, besides its text.
const NODE_BYTES: usize = 16;

#[derive(Debug, Clone)]
pub struct Node<'a> {
    pub value: Value<'a>,
    /// An alias has its own span, and the value that it repeats.
    pub span: Span,
    pub line: usize,
    pub is_alias: bool,
}

#[derive(Debug, Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Number(f64),
    Text(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    Map(Rc<[Pair<'a>]>),
}

#[derive(Debug, Clone)]
pub struct Pair<'a> {
    pub key: Cow<'a, str>,
    pub key_span: Span,
    pub node: Node<'a>,
}

#[derive(Debug)]
pub struct Fault {
    pub message: String,
    pub line: usize,
    pub column: usize,
}

fn fault(message: impl Into<String>, at: Marker) -> Fault {
    Fault { message: message.into(), line: at.line(), column: at.col() + 1 }
}

impl<'a> Node<'a> {
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().find(|pair| pair.key == key).map(|pair| &pair.node)
    }

    pub fn pairs(&self) -> &[Pair<'a>] {
        if let Value::Map(pairs) = &self.value { pairs } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// A string that is not blank.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) if !text.trim().is_empty() => Some(text),
            _ => None,
        }
    }

    pub fn number(&self) -> Option<f64> {
        if let Value::Number(number) = self.value { Some(number) } else { None }
    }

    /// A whole number that is not negative.
    pub fn count(&self) -> Option<u64> {
        self.number().filter(|it| *it >= 0.0 && it.fract() == 0.0).map(|count| count as u64)
    }

    /// Any scalar, as a string.
    pub fn spelled(&self) -> Cow<'a, str> {
        match &self.value {
            Value::Text(text) => text.clone(),
            Value::Number(number) => number.to_string().into(),
            Value::Bool(truth) => truth.to_string().into(),
            Value::Null | Value::List(_) | Value::Map(_) => "".into(),
        }
    }
}

/// What an unquoted scalar means, if it is not a string.
pub fn resolve(plain: &str, is_yaml_1_1: bool) -> Option<Value<'static>> {
    let in_base = |digits: &str, base| {
        let digit =
            |sum: f64, digit: char| Some(sum * f64::from(base) + f64::from(digit.to_digit(base)?));
        digits.chars().try_fold(0.0, digit).filter(|_| !digits.is_empty())
    };
    let unsigned = plain.strip_prefix(['+', '-']).unwrap_or(plain);
    Some(match plain {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" if is_yaml_1_1 => Value::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" if is_yaml_1_1 => Value::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Value::Number(f64::NAN),
        _ if matches!(unsigned, ".inf" | ".Inf" | ".INF") => {
            Value::Number(plain.replace('.', "").parse().ok()?)
        }
        _ if let Some(digits) = plain.strip_prefix("0x") => Value::Number(in_base(digits, 16)?),
        _ if let Some(digits) = plain.strip_prefix("0o") => Value::Number(in_base(digits, 8)?),
        _ if unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') => {
            Value::Number(plain.parse().ok()?)
        }
        _ => return None,
    })
}

/// JSON spells an emoji as two escapes, which the parser refuses.
pub fn with_surrogates_joined(text: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let pair = |at| {
        char::decode_utf16([unit(at)?, unit(at + 6)?]).next()?.ok().filter(|it| it.len_utf16() == 2)
    };
    let mut pairs =
        text.match_indices("\\u").filter_map(|(at, _)| Some((at, pair(at)?))).peekable();
    if pairs.peek().is_none() || parse(text).is_ok() {
        return text.into();
    }
    let (mut joined, mut copied) = (String::new(), 0);
    for (at, character) in pairs {
        joined.push_str(&text[copied..at]);
        joined.push(character);
        copied = at + 12;
    }
    (joined + &text[copied..]).into()
}

struct Anchor<'a> {
    value: Value<'a>,
    bytes: usize,
    uses: usize,
    /// The most repeats of anything inside it.
    repeats: usize,
}

struct Reader<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    source: &'a str,
    anchors: HashMap<usize, Anchor<'a>>,
    is_yaml_1_1: bool,
    expanded_bytes: usize,
    repeats: usize,
}

/// `None` if there is no document.
pub fn parse(source: &str) -> Result<Option<Node<'_>>, Fault> {
    let mut prologue =
        source.lines().take_while(|line| line.is_empty() || line.starts_with(['%', '#']));
    let mut reader = Reader {
        parser: Parser::new_from_str(source),
        source,
        anchors: HashMap::default(),
        is_yaml_1_1: prologue.any(|line| line.split_whitespace().take(2).eq(["%YAML", "1.1"])),
        expanded_bytes: 0,
        repeats: 1,
    };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::DocumentStart(_), span) if root.is_some() => {
                return Err(fault("a second document starts here; a file holds one", span.start));
            }
            (Event::DocumentStart(_), _) => {
                let first = reader.next()?;
                root = Some(reader.node(first, 0)?);
            }
            _ => {}
        }
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Fault> {
        match self.parser.next_event() {
            Some(event) => event.map_err(|error| self.explain(&error)),
            None => Err(fault("the text ends too early", Marker::new(0, 1, 0))),
        }
    }

    /// The parser blames a tab on the value before it.
    fn explain(&self, error: &ScanError) -> Fault {
        let has_tab = |line: &str| line.trim_start_matches(' ').starts_with('\t');
        let mut lines = self.source.lines().zip(1..).skip(error.marker().line().saturating_sub(1));
        match lines.find(|(line, _)| error.info().contains(" tab") && has_tab(line)) {
            Some((_, line)) => {
                fault("YAML is indented with spaces, not tabs", Marker::new(0, line, 0))
            }
            None => fault(error.info(), *error.marker()),
        }
    }

    fn node(
        &mut self,
        (event, mut span): (Event<'a>, Span),
        depth: usize,
    ) -> Result<Node<'a>, Fault> {
        if depth > MAX_DEPTH {
            return Err(fault(format!("values are nested more than {MAX_DEPTH} deep"), span.start));
        }
        let (bytes_before, repeats_around) = (self.expanded_bytes, self.repeats);
        (self.expanded_bytes, self.repeats) = (bytes_before + NODE_BYTES, 1);
        let (line, is_alias) = (span.start.line(), matches!(event, Event::Alias(_)));
        let (value, anchor) = match event {
            Event::Alias(anchor) => (self.repeat(anchor, span.start)?, 0),
            Event::Scalar(text, style, anchor, tag) => {
                // An absent value comes with the span of a token beside it.
                if text.is_empty() && style == ScalarStyle::Plain {
                    span.end = span.start;
                }
                self.expanded_bytes += text.len();
                (self.scalar(text, style, tag.as_deref()), anchor)
            }
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            _ => return Err(fault("a value is missing", span.start)),
        };
        if anchor != 0 {
            let (bytes, repeats) = (self.expanded_bytes - bytes_before, self.repeats);
            self.anchors.insert(anchor, Anchor { value: value.clone(), bytes, uses: 1, repeats });
        }
        self.repeats = self.repeats.max(repeats_around);
        Ok(Node { value, span, line, is_alias })
    }

    fn scalar(&self, text: Cow<'a, str>, style: ScalarStyle, tag: Option<&Tag>) -> Value<'a> {
        let is_typed = tag.map_or(style == ScalarStyle::Plain, |tag| {
            tag.is_yaml_core_schema() && matches!(&*tag.suffix, "int" | "float" | "bool" | "null")
        });
        is_typed.then(|| resolve(&text, self.is_yaml_1_1)).flatten().unwrap_or(Value::Text(text))
    }

    fn repeat(&mut self, anchor: usize, at: Marker) -> Result<Value<'a>, Fault> {
        let circular = || fault("this alias is inside the value that it names", at);
        let anchor = self.anchors.get_mut(&anchor).ok_or_else(circular)?;
        anchor.uses += 1;
        self.repeats = anchor.uses * anchor.repeats;
        self.expanded_bytes += anchor.bytes;
        if self.repeats > MAX_REPEATS || self.expanded_bytes > MAX_EXPANDED_BYTES {
            let most = format!("{MAX_REPEATS} times, or to {} MiB", MAX_EXPANDED_BYTES >> 20);
            return Err(fault(format!("aliases expand a value more than {most}"), at));
        }
        Ok(anchor.value.clone())
    }

    fn list(&mut self, depth: usize) -> Result<Value<'a>, Fault> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items.into())),
                item => items.push(self.node(item, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value<'a>, Fault> {
        let (mut pairs, mut merged) = (Vec::new(), Vec::new());
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, _) => break,
                key => self.node(key, depth + 1)?,
            };
            let value = self.next()?;
            let mut node = self.node(value, depth + 1)?;
            if matches!(node.value, Value::Null) && node.span.is_empty() {
                node.line = key.line;
            }
            match key.spelled() {
                name if name == "<<" && self.is_yaml_1_1 => {
                    let maps = std::iter::once(&node).chain(node.items());
                    merged.extend(maps.flat_map(Node::pairs).cloned());
                }
                name => pairs.push(Pair { key: name, key_span: key.span, node }),
            }
        }
        let mut seen = HashSet::with_capacity_and_hasher(pairs.len(), Default::default());
        if let Some(again) = pairs.iter().find(|pair| !seen.insert(&*pair.key)) {
            return Err(fault(
                format!("the key {:?} is repeated", again.key),
                again.key_span.start,
            ));
        }
        let inherited = merged.iter().filter(|pair| seen.insert(&pair.key));
        let inherited: Vec<_> = inherited.cloned().collect();
        pairs.extend(inherited);
        Ok(Value::Map(pairs.into()))
    }
}
