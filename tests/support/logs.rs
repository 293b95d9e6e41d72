//! Session logs in the shape that DSH writes them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub struct Log {
    pub path: PathBuf,
    rows: u64,
}

pub fn frame(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 3).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn header(id: &str, parent: Option<&str>) -> Value {
    let now = jiff::Timestamp::now().as_millisecond();
    let mut header =
        json!({"type": "session", "version": 0, "id": id, "createdAt": now, "cwd": "/w"});
    if let Some(parent) = parent {
        (header["parentSession"], header["origin"]) = (parent.into(), "subagent".into());
    }
    header
}

pub type Row = (&'static str, Value);

pub fn message(content: Value) -> Row {
    let usage = json!({"inputTokens": 10, "outputTokens": 1});
    (
        "assistant/message",
        json!({"message": {"role": "assistant", "content": content}, "usage": usage}),
    )
}

pub fn said(text: &str) -> Row {
    message(json!([{"type": "reasoning", "text": "Hmm."}, {"type": "text", "text": text}]))
}

pub fn started(label: &str) -> [Row; 2] {
    [
        ("turn/start", json!({})),
        ("subagent/descriptor", json!({"label": label, "mode": "one-shot"})),
    ]
}

pub fn ended(kind: &str) -> Row {
    ("turn/end", json!({"reason": {"kind": kind}}))
}

impl Log {
    /// A compressed log of format 0, in a user's home.
    pub fn new(home: &Path, id: &str, parent: Option<&str>) -> Self {
        Self::named(home, "session.jsonl.zstd", &header(id, parent))
    }

    pub fn named(home: &Path, name: &str, header: &Value) -> Self {
        let id = header["id"].as_str().unwrap().replace('/', "~");
        let folder = home.join(".dsh/sessions/--w--").join(id);
        fs::create_dir_all(&folder).unwrap();
        let log = Self { path: folder.join(name), rows: 0 };
        log.append_raw(&log.pack(format!("{header}\n")));
        log
    }

    pub fn answered(home: &Path, id: &str, parent: &str, answer: &str) -> Self {
        let mut log = Self::new(home, id, Some(parent));
        log.append(started(id).into_iter().chain([said(answer), ended("completed")]));
        log
    }

    fn pack(&self, text: String) -> Vec<u8> {
        match self.path.extension().is_some_and(|extension| extension == "zstd") {
            true => frame(text.as_bytes()),
            false => text.into_bytes(),
        }
    }

    /// The bytes of one batch.
    pub fn batch(&mut self, rows: impl IntoIterator<Item = Row>) -> Vec<u8> {
        let line = |(kind, data): Row| {
            let (seq, time) = (self.rows, jiff::Timestamp::now().as_millisecond());
            self.rows += 1;
            format!("{}\n", json!({"type": kind, "seq": seq, "time": time, "data": data}))
        };
        let text = rows.into_iter().map(line).collect();
        self.pack(text)
    }

    pub fn append(&mut self, rows: impl IntoIterator<Item = Row>) -> &mut Self {
        let batch = self.batch(rows);
        self.append_raw(&batch);
        self
    }

    pub fn append_raw(&self, bytes: &[u8]) {
        let file = fs::File::options().create(true).append(true).open(&self.path);
        file.unwrap().write_all(bytes).unwrap();
    }
}
