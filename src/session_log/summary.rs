//! What a session's own rows add up to. Its size does not grow with the log's.

use std::collections::BTreeSet;
use std::sync::Arc;

use bstr::ByteSlice;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Result, from_slice, from_str};

use super::lines::MAX_ROW_BYTES;
use super::rows::{
    Answer, Call, Deltas, Descriptor, Envelope, Header, Row, SeedEnd, Spending, Text, TurnEnd,
    Usage, leading_type,
};

const MAX_STREAMED_BYTES: usize = 4 << 20;
const MAX_WAITING_DELTA_BYTES: usize = 256 << 10;
const MAX_FILES: usize = 1000;
const MAX_OPEN_CALLS: usize = 256;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Debug, Default, Clone)]
pub struct Summary {
    pub header: Option<Header>,
    pub label: Option<String>,
    pub provider: Option<String>,
    pub mode: Option<String>,
    pub turns: u64,
    /// `None` while a turn runs, which is also how a killed session looks.
    pub ending: Option<Ending>,
    pub updated: Option<i64>,
    pub usage: Usage,
    /// As the calls named them.
    pub files: BTreeSet<String>,
    pub has_more_files: bool,
    /// The text that was streamed after the last message.
    pub streamed: String,
    /// A tool was called after the last message with text, which was therefore no answer.
    pub is_remark: bool,
    streamed_at: Option<i64>,
    pub(super) damage: Option<String>,
    message: Said,
    /// Rows of deltas. A message nearly always follows and replaces them, so they wait unparsed.
    waiting_deltas: Vec<u8>,
    /// The ids and targets of file calls that have no result yet.
    open_calls: Vec<(String, String)>,
    /// The rows so far were copied from the parent of a fork.
    is_inheriting: bool,
    lines: u64,
}

#[derive(Debug, Default, Clone)]
pub struct Said {
    pub text: Arc<str>,
    pub time: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct Ending {
    /// DSH's own word, such as `completed`, `error` or `aborted`.
    pub reason: String,
    pub error: Option<String>,
    pub time: Option<i64>,
}

impl Summary {
    /// The last message that has text, or else what was streamed.
    pub fn output(&self) -> Said {
        match self.message.text.is_empty() {
            true => Said { text: self.streamed.as_str().into(), time: self.streamed_at },
            false => self.message.clone(),
        }
    }

    pub(super) fn has_first_line(&self) -> bool {
        self.lines > 0
    }

    pub(super) fn take(&mut self, line: &[u8]) {
        self.lines += 1;
        let taken = match self.lines {
            1 => from_slice(line).map(|header| self.start(header)),
            _ if self.header.is_none() || line.trim_ascii().is_empty() => Ok(()),
            _ => self.take_row(line),
        };
        if taken.is_err() {
            self.note_damage("is not a row of a session log");
        }
    }

    pub(super) fn skip_overlong(&mut self, start: &[u8]) {
        self.lines += 1;
        let matters = match leading_type(start) {
            Some("tool/result") => !self.open_calls.is_empty(),
            Some(kind) => matches!(kind, "session" | "assistant/message" | "tool/call"),
            None => true,
        };
        if matters && !self.is_inheriting {
            self.note_damage(&format!("is longer than {} MiB", MAX_ROW_BYTES >> 20));
        }
    }

    fn note_damage(&mut self, what: &str) {
        self.damage.get_or_insert_with(|| format!("line {} {what}", self.lines));
    }

    fn start(&mut self, header: Header) {
        self.is_inheriting = header.seed_length > Some(0) || header.is_seeded == Some(true);
        self.header = Some(header);
    }

    fn data<'a, D: Default + Deserialize<'a>>(&mut self, line: &'a [u8]) -> Result<D> {
        let Row { time, data } = from_slice(line)?;
        self.updated = self.updated.max(time);
        Ok(data)
    }

    fn take_row(&mut self, line: &[u8]) -> Result<()> {
        let envelope: Envelope;
        let seed_length = self.header.as_ref().and_then(|header| header.seed_length);
        let kind = match leading_type(line) {
            Some(kind) if !self.is_inheriting || seed_length.is_none() => kind,
            _ => {
                envelope = from_slice(line)?;
                self.is_inheriting &= seed_length.is_none() || envelope.seq < seed_length;
                &envelope.kind
            }
        };
        match kind {
            "session/end-seed" if seed_length.is_none() => self.end_seed(line)?,
            _ if self.is_inheriting => {}
            "subagent/descriptor" => {
                let Descriptor { label, provider, mode } = self.data(line)?;
                (self.label, self.provider, self.mode) = (label.map(|text| text.0), provider, mode);
            }
            "turn/start" => {
                self.data::<IgnoredAny>(line)?;
                (self.turns, self.ending) = (self.turns + 1, None);
            }
            "turn/end" => {
                let TurnEnd { reason } = self.data(line)?;
                self.ending = Some(Ending {
                    reason: reason.kind.unwrap_or("unknown".into()),
                    error: reason.error.and_then(|error| Some(error.message?.0)),
                    time: self.updated,
                });
            }
            "assistant/message" | "assistant/attempt" => self.take_answer(line)?,
            "compaction/summary" => {
                let Spending { usage } = self.data(line)?;
                self.usage += usage.map(Usage::from).unwrap_or_default();
            }
            "text-chunks" => self.put_deltas_by(line),
            "assistant/chunk" if line.contains_str("text-delta") => self.put_deltas_by(line),
            "tool/call" => self.take_call(line)?,
            "tool/result" if !self.open_calls.is_empty() => self.take_result(line)?,
            _ => {}
        }
        Ok(())
    }

    /// A fork of a fork inherits its parent's mark too, so the last one counts.
    fn end_seed(&mut self, line: &[u8]) -> Result<()> {
        if from_slice::<Row<SeedEnd>>(line)?.data.inherited == Some(true) {
            let (header, damage) = (self.header.take(), self.damage.take());
            *self = Self { header, damage, lines: self.lines, ..Self::default() };
        }
        Ok(())
    }

    fn take_answer(&mut self, line: &[u8]) -> Result<()> {
        let Answer { message, usage, stream } = self.data(line)?;
        self.usage += usage.map(Usage::from).unwrap_or_default();
        // An empty message only records usage, and must not hide what was streamed.
        if message.content.is_empty() {
            let records: Vec<Deltas> =
                stream.map(|stream| from_str(stream.get())).transpose()?.unwrap_or_default();
            let is_text =
                |record: &Deltas| matches!(record.kind.as_deref(), Some("text-chunks" | "chunk"));
            records.into_iter().filter(is_text).for_each(|record| self.add_deltas(record));
            return Ok(());
        }
        let blocks = message.content.iter().filter(|block| block.kind == "text");
        let texts = blocks.filter_map(|block| Some(from_str(block.text?.get()).map(|Text(it)| it)));
        let text = texts.collect::<Result<String>>()?;
        self.is_remark &= text.trim().is_empty();
        if !text.trim().is_empty() && *text != *self.message.text {
            self.message = Said { text: text.into(), time: self.updated };
        }
        (self.streamed, self.streamed_at) = (String::new(), None);
        self.waiting_deltas.clear();
        Ok(())
    }

    fn put_deltas_by(&mut self, line: &[u8]) {
        self.waiting_deltas.extend_from_slice(line);
        if self.waiting_deltas.len() > MAX_WAITING_DELTA_BYTES {
            self.join_deltas();
        }
    }

    pub(super) fn join_deltas(&mut self) {
        let rows = std::mem::take(&mut self.waiting_deltas);
        for row in serde_json::Deserializer::from_slice(&rows).into_iter::<Row<Deltas>>() {
            let Ok(Row { time, data }) = row else {
                return self.note_damage("follows streamed text that cannot be read");
            };
            self.updated = self.updated.max(time);
            self.add_deltas(data);
        }
    }

    fn add_deltas(&mut self, deltas: Deltas) {
        for Text(text) in deltas.into_texts() {
            if self.streamed.len() < MAX_STREAMED_BYTES && !text.is_empty() {
                self.streamed.push_str(&text);
                self.streamed_at = self.updated;
            }
        }
    }

    fn take_call(&mut self, line: &[u8]) -> Result<()> {
        let call: Call<'_> = self.data(line)?;
        self.is_remark = true;
        if let Some(target) = call.target().filter(|target| target.len() <= MAX_PATH_BYTES) {
            // An interrupted call never gets its result, and its id can come again.
            self.open_calls.retain(|(id, _)| *id != call.call_id);
            self.open_calls.truncate(MAX_OPEN_CALLS - 1);
            self.open_calls.insert(0, (call.call_id, target));
        }
        Ok(())
    }

    fn take_result(&mut self, line: &[u8]) -> Result<()> {
        let Answer { message, .. } = self.data(line)?;
        let (id, is_error) = match (message.tool_call_id, message.content.into_iter().next()) {
            (None, Some(block)) => (block.tool_call_id, block.is_error),
            (id, _) => (id, message.is_error),
        };
        if let Some(index) = self.open_calls.iter().position(|call| Some(&call.0) == id.as_ref())
            && let (_, target) = self.open_calls.remove(index)
            && is_error != Some(true)
        {
            match self.files.len() < MAX_FILES {
                true => _ = self.files.insert(target),
                false => self.has_more_files |= !self.files.contains(&target),
            }
        }
        Ok(())
    }
}
