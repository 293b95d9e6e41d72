//! Turns a log's bytes into whole lines, in bounded memory, and knows where to go on from.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bstr::ByteSlice;
use parking_lot::Mutex;
use zstd::zstd_safe::{DCtx, DParameter, InBuffer, OutBuffer, ResetDirective, get_error_name};

use super::summary::Summary;

pub const MAX_ROW_BYTES: usize = 16 << 20;
const CHUNK_BYTES: usize = 128 << 10;
const HEADER_CHUNK_BYTES: usize = 1 << 10;
/// Enough of an overlong row to tell its type.
const ROW_START_BYTES: usize = 128;
/// 32 MiB. DSH's frames need 2 MiB.
const MAX_WINDOW_LOG: u32 = 25;
const MAX_IDLE_TOOLS: usize = 8;

/// Setting a decoder up costs more than reading a small log.
static IDLE_TOOLS: Mutex<Vec<Tools>> = Mutex::new(Vec::new());

struct Tools {
    decoder: DCtx<'static>,
    input: Vec<u8>,
    text: Text,
}

/// Decoded bytes that have not been summarised.
#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
    /// So many hold no line break.
    searched: usize,
    /// So many were dropped from the middle of the first line.
    dropped: u64,
}

#[derive(Default)]
pub struct Reading {
    pub summary: Summary,
    /// The end of the last line that also ended a frame.
    pub offset: u64,
    /// The summary at `offset`, if it has since taken lines from beyond.
    settled: Option<Summary>,
}

fn undecodable(code: usize) -> io::Error {
    io::Error::other(format!("a zstd frame cannot be decoded ({})", get_error_name(code)))
}

impl Tools {
    fn take() -> io::Result<Self> {
        let idle = IDLE_TOOLS.lock().pop();
        let mut tools = idle.unwrap_or_else(|| Self {
            decoder: DCtx::create(),
            input: vec![0; CHUNK_BYTES],
            text: Text::default(),
        });
        tools.decoder.reset(ResetDirective::SessionOnly).map_err(undecodable)?;
        tools
            .decoder
            .set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG))
            .map_err(undecodable)?;
        Ok(tools)
    }

    fn put_back(mut self) {
        self.text.bytes.clear();
        self.text.bytes.shrink_to(4 * CHUNK_BYTES);
        (self.text.searched, self.text.dropped) = (0, 0);
        let mut idle = IDLE_TOOLS.lock();
        if idle.len() < MAX_IDLE_TOOLS {
            idle.push(self);
        }
    }
}

impl Text {
    fn pass_lines_to(&mut self, summary: &mut Summary) {
        let mut start = 0;
        while let Some(length) = self.bytes[self.searched..].find_byte(b'\n') {
            let end = self.searched + length;
            let line = &self.bytes[start..end];
            match std::mem::take(&mut self.dropped) > 0 || line.len() > MAX_ROW_BYTES {
                true => summary.skip_overlong(line),
                false => summary.take(line),
            }
            (start, self.searched) = (end + 1, end + 1);
        }
        self.bytes.drain(..start);
        if self.bytes.len() > MAX_ROW_BYTES {
            self.dropped += (self.bytes.len() - ROW_START_BYTES) as u64;
            self.bytes.truncate(ROW_START_BYTES);
        }
        self.searched = self.bytes.len();
    }
}

impl Reading {
    /// Reads up to `length`. What is torn there is read again next time.
    pub fn advance(
        &mut self,
        file: &File,
        length: u64,
        is_compressed: bool,
        only_header: bool,
    ) -> io::Result<()> {
        self.go_back();
        let mut tools = Tools::take()?;
        let outcome = self.read(&mut tools, file, length, is_compressed, only_header);
        match outcome {
            Ok(()) => self.look_ahead(&mut tools.text),
            // What a damaged frame gave before its checksum cannot be trusted.
            Err(_) => self.go_back(),
        }
        self.summary.join_deltas();
        tools.put_back();
        outcome
    }

    fn go_back(&mut self) {
        if let Some(settled) = self.settled.take() {
            self.summary = settled;
        }
    }

    fn look_ahead(&mut self, text: &mut Text) {
        if !text.bytes.is_empty() {
            self.settled.get_or_insert_with(|| self.summary.clone());
            text.pass_lines_to(&mut self.summary);
        }
    }

    fn read(
        &mut self,
        Tools { decoder, input, text }: &mut Tools,
        file: &File,
        length: u64,
        is_compressed: bool,
        only_header: bool,
    ) -> io::Result<()> {
        let input = &mut input[..if only_header { HEADER_CHUNK_BYTES } else { CHUNK_BYTES }];
        let is_done = |summary: &Summary| only_header && summary.has_first_line();
        let mut position = self.offset;
        while position < length && !is_done(&self.summary) {
            let count = file.read_at(input, position)?;
            if count == 0 {
                break;
            }
            let mut frames = InBuffer::around(&input[..count]);
            let mut has_more = is_compressed;
            while has_more && !is_done(&self.summary) {
                text.bytes.reserve(CHUNK_BYTES);
                let filled = text.bytes.len();
                let mut output = OutBuffer::around_pos(&mut text.bytes, filled);
                let wanted =
                    decoder.decompress_stream(&mut output, &mut frames).map_err(undecodable)?;
                has_more = frames.pos() < count || wanted > 0 && output.pos() == output.capacity();
                if wanted == 0 && text.bytes.last().is_none_or(|byte| *byte == b'\n') {
                    text.pass_lines_to(&mut self.summary);
                    (self.offset, self.settled) = (position + frames.pos() as u64, None);
                } else if wanted == 0 || text.bytes.len() - text.searched >= CHUNK_BYTES {
                    self.look_ahead(text);
                }
            }
            position += count as u64;
            if !is_compressed {
                text.bytes.extend_from_slice(&input[..count]);
                text.pass_lines_to(&mut self.summary);
                self.offset = position - text.bytes.len() as u64 - text.dropped;
            }
        }
        Ok(())
    }
}
