//! `index.md` and each run's `status.md`.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::Shown;
use super::record::{Artifact, Attempt, Heading, OUTPUT, PATCH, PROMPT, Verdict, word};
use crate::markdown::{cell, code, counted, one_line, passage};

pub fn index(runs: &[Heading], damaged: &BTreeMap<String, String>) -> String {
    let mut text = format!("# Runs: {}\n\n", runs.len());
    damaged.values().for_each(|why| _ = writeln!(text, "> {}\n", one_line(why)));
    if runs.is_empty() {
        return text + "The user can start one with `dsh-vfs run start PROCESS --input TEXT`.\n";
    }
    text += "Newest first. `<run>/status.md` has the rest.\n\n";
    text += "| Run | Status | Started | Process | Step | Tokens | Title |\n|---|---|---|---|---|--:|---|\n";
    for Heading { id, status, process, title, step, created, usage, .. } in runs {
        let ([id, process, step, title], tokens) =
            ([id, process, step, title].map(|it| cell(it)), usage.total_tokens);
        _ = writeln!(
            text,
            "| {id} | {} | {created:.0} | {process} | {step} | {tokens} | {title} |",
            word(status)
        );
    }
    text
}

/// Such as `build: done, rework 1, 440 tokens, 2 files +10 -3`.
pub fn attempt_line(attempt: &Attempt) -> String {
    let mut line = format!("{}: {}", one_line(&attempt.step), word(attempt.status));
    if attempt.rework > 0 {
        _ = write!(line, ", rework {}", attempt.rework);
    }
    _ = write!(line, ", {} tokens", attempt.usage.total_tokens);
    if attempt.gate_usage.total_tokens > 0 {
        _ = write!(line, " and {} in gates", attempt.gate_usage.total_tokens);
    }
    if let count @ 1.. = attempt.artifacts.len() {
        let sum =
            |of: fn(&Artifact) -> Option<u64>| attempt.artifacts.iter().filter_map(of).sum::<u64>();
        let files = counted(count, "file");
        _ = write!(line, ", {files} +{} -{}", sum(|it| it.additions), sum(|it| it.deletions));
    }
    line
}

impl Verdict {
    pub fn line(&self) -> String {
        let result = self.passed.map_or("waits", |passed| if passed { "passed" } else { "failed" });
        let score = self
            .score
            .zip(self.min_score)
            .map(|(score, least)| format!(" with {score} (needs {least})"));
        format!(
            "gate {} {result}{}: {}",
            code(&self.name),
            score.unwrap_or_default(),
            one_line(&self.reason)
        )
    }
}

impl Shown {
    /// What became of the run, and what a person can do about it.
    pub fn summary(&self) -> Vec<String> {
        let (run, Heading { id, status, usage, .. }) = (&self.run, &self.run.heading);
        let pausing = if run.pausing { ", and pauses after this step" } else { "" };
        let why =
            run.message.as_ref().map(|why| format!(": {}", one_line(why))).unwrap_or_default();
        let mut lines = vec![format!(
            "{id} is {}{pausing}, after {} tokens{why}",
            word(status),
            usage.total_tokens
        )];
        lines.extend(run.lease.as_ref().filter(|lease| lease.kept == Some(true)).map(|lease| {
            format!("Its work is kept in {}, on the branch {}.", code(&run.workspace), lease.branch)
        }));
        if !status.is_active() && !self.choices.is_empty() {
            lines.push(format!("The user can run `dsh-vfs run {} {id}`.", self.choices.join("|")));
        }
        lines
    }
}

pub fn status_page(shown: &Shown) -> String {
    let (run, heading) = (&shown.run, &shown.run.heading);
    let mut text = format!("# {}: {}\n\n", heading.id, one_line(&heading.title));
    shown.summary().iter().for_each(|line| _ = writeln!(text, "{line}"));
    _ = writeln!(
        text,
        "\n- Process: {}\n- Workspace: {}",
        code(&heading.process),
        code(&run.workspace)
    );
    _ = writeln!(text, "- Started: {:.0}\n- Step: {}", heading.created, code(&heading.step));
    let steps = code(shown.mount_path.join("steps"));
    _ = writeln!(text, "- Each attempt's `{PROMPT}`, `{OUTPUT}` and `{PATCH}` are in {steps}");
    for attempt in &run.attempts {
        _ = writeln!(text, "\n## {}\n\n- {}", attempt.folder, attempt_line(attempt));
        attempt.error.iter().for_each(|error| _ = writeln!(text, "- error: {}", one_line(error)));
        attempt.gates.iter().for_each(|verdict| _ = writeln!(text, "- {}", verdict.line()));
        for Artifact { path, additions, deletions } in &attempt.artifacts {
            let counts =
                additions.zip(*deletions).map(|(more, fewer)| format!(" +{more} -{fewer}"));
            _ = writeln!(text, "- {}{}", code(path), counts.unwrap_or_default());
        }
        attempt.artifacts_note.iter().for_each(|note| _ = writeln!(text, "- {}", one_line(note)));
    }
    text + &passage(shown.output.as_deref().unwrap_or_default())
}
