//! The parts of a log's rows that we read. Everything else in them is ignored.

use std::borrow::Cow;
use std::ops::AddAssign;

use bstr::{BString, ByteSlice, ByteVec};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// A string that may hold half of a surrogate pair, as JavaScript's can.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        BString::deserialize(input).map(|bytes| Self(Vec::from(bytes).into_string_lossy()))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub id: String,
    /// In milliseconds, as every time in a log is.
    #[serde(default)]
    pub created_at: i64,
    pub cwd: Option<String>,
    pub parent_session: Option<String>,
    pub origin: Option<String>,
    pub delegation_depth: Option<u64>,
    /// Before format 2, how many events a fork has inherited.
    pub seed_length: Option<u64>,
    /// Since format 2, whether there are any.
    pub is_seeded: Option<bool>,
}

impl Header {
    pub fn is_subagent(&self) -> bool {
        self.origin.as_deref() == Some("subagent")
    }
}

/// Tokens. Those of the input leave out what came from the model's cache.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    /// Input and output.
    pub total_tokens: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.total_tokens = self.input_tokens.saturating_add(self.output_tokens);
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_tokens: Option<u64>,
}

impl From<Tokens> for Usage {
    fn from(tokens: Tokens) -> Self {
        let mut usage = Self::default();
        usage += Self {
            input_tokens: tokens.input_tokens.unwrap_or(0),
            output_tokens: tokens.output_tokens.unwrap_or(0),
            cache_read_tokens: tokens.cache_read_tokens.unwrap_or(0),
            total_tokens: 0,
        };
        usage
    }
}

/// DSH writes the type first, which lets us pass over most rows unparsed.
pub fn leading_type(line: &[u8]) -> Option<&str> {
    let rest = line.strip_prefix(br#"{"type":""#)?;
    rest[..rest.find_byte(b'"')?].to_str().ok().filter(|kind| !kind.contains('\\'))
}

#[derive(Deserialize)]
pub struct Envelope {
    #[serde(default, rename = "type")]
    pub kind: String,
    #[serde(alias = "seq0")]
    pub seq: Option<u64>,
}

#[derive(Deserialize)]
pub struct Row<D> {
    #[serde(alias = "time0")]
    pub time: Option<i64>,
    #[serde(default)]
    pub data: D,
}

#[derive(Default, Deserialize)]
pub struct Descriptor {
    pub label: Option<Text>,
    pub provider: Option<String>,
    pub mode: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct SeedEnd {
    pub inherited: Option<bool>,
}

#[derive(Default, Deserialize)]
pub struct TurnEnd {
    #[serde(default)]
    pub reason: Reason,
}

#[derive(Default, Deserialize)]
pub struct Reason {
    pub kind: Option<String>,
    pub error: Option<Failure>,
}

#[derive(Deserialize)]
pub struct Failure {
    pub message: Option<Text>,
}

#[derive(Default, Deserialize)]
pub struct Spending {
    pub usage: Option<Tokens>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer<'a> {
    #[serde(borrow)]
    pub message: Message<'a>,
    pub usage: Option<Tokens>,
    /// Since format 2, the deltas.
    #[serde(borrow)]
    pub stream: Option<&'a RawValue>,
}

/// An assistant's message or a tool's result, which has its call in a block until format 4.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Message<'a> {
    #[serde(borrow)]
    pub content: Vec<Block<'a>>,
    pub tool_call_id: Option<String>,
    pub is_error: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Block<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Cow<'a, str>,
    #[serde(borrow)]
    pub text: Option<&'a RawValue>,
    pub tool_call_id: Option<String>,
    pub is_error: Option<bool>,
}

/// A run of deltas, or one chunk: the data of a row, or a record in a stream.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Deltas {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    texts: Vec<Text>,
    chunk: Option<Chunk>,
}

#[derive(Deserialize)]
struct Chunk {
    #[serde(rename = "type")]
    kind: String,
    text: Option<Text>,
}

impl Deltas {
    pub fn into_texts(self) -> impl Iterator<Item = Text> {
        let delta = self.chunk.filter(|chunk| chunk.kind == "text-delta");
        self.texts.into_iter().chain(delta.and_then(|chunk| chunk.text))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Call<'a> {
    pub call_id: String,
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct FileArguments {
    #[serde(alias = "path")]
    file_path: Text,
    command: Option<String>,
}

impl Call<'_> {
    /// The file that it changes if it succeeds. A model's arguments need not be JSON.
    pub fn target(&self) -> Option<String> {
        let writes = matches!(&*self.name, "write" | "edit" | "str_replace_editor");
        let Text(json) = serde_json::from_str(self.arguments.filter(|_| writes)?.get()).ok()?;
        let FileArguments { file_path, command } = serde_json::from_str(&json).ok()?;
        (command.as_deref() != Some("view")).then_some(file_path.0)
    }
}
