//! `index.md` and each Process's `<name>.md`.

use std::fmt::Write;
use std::sync::Arc;

use super::analysis::Analysis;
use super::catalog::{Known, Row};
use super::definition::{Definition, Gate, Next, Step};
use super::disk::Disk;
use super::place::Library;
use crate::markdown::{cell, code, one_line, passage};

const GUIDE: &str = "\
`<name>.md` beside a file explains it. To add or change a Process, write `my/<name>.yaml`. A save with \
errors is refused, and `errors.md` at the top of the mount gives their lines.\n\n";

pub fn index(all: &[Arc<Known>], disk: &Disk) -> String {
    let mut text = String::from("# Processes\n\n");
    for (library, access) in Library::ALL.into_iter().zip(["writable", "read-only"]) {
        let count = all.iter().filter(|known| known.place.library == library).count();
        let place = disk.root(library).map_or_else(|it| one_line(it.message), code);
        _ = writeln!(text, "- {}: {count} ({access}), {place}", library.name());
    }
    text += "\n";
    text += GUIDE;
    if all.is_empty() {
        return text + "There are none yet. `dsh-vfs process new lightweight-task` makes one.\n";
    }
    text += "| File | Name | Category | Steps | Check | Description |\n|---|---|---|--:|---|---|\n";
    for row in all.iter().map(|known| &known.row) {
        let header = &row.header;
        let [id, name, category, description] =
            [&row.id, header.title(), &header.category, &header.description].map(cell);
        let (steps, check) = (header.steps, row.verdict());
        _ = writeln!(text, "| {id} | {name} | {category} | {steps} | {check} | {description} |");
    }
    text
}

impl Row {
    pub fn verdict(&self) -> String {
        match (self.errors, self.warnings) {
            (0, 0) => "ok".into(),
            (0, 1) => "1 warning".into(),
            (0, warnings) => format!("{warnings} warnings"),
            (1, _) => "1 error".into(),
            (errors, _) => format!("{errors} errors"),
        }
    }
}

fn fact(text: &mut String, label: &str, value: &str) {
    if !value.is_empty() {
        _ = writeln!(text, "- {label}: {}", one_line(value));
    }
}

fn section(text: &mut String, label: &str, prose: &str) {
    if !prose.is_empty() {
        _ = write!(text, "\n{label}:\n{}", passage(prose));
    }
}

pub fn overview(
    id: &str,
    Analysis { header, diagnostics, definition, hash, valid }: &Analysis,
) -> String {
    let title = if header.title().is_empty() { id } else { header.title() };
    let mut text = format!("# {}\n\n- File: {}, version {hash}\n", one_line(title), code(id));
    let limit = |limit: Option<u64>| limit.map(|it| it.to_string()).unwrap_or_default();
    for (label, value) in [
        ("Name", &header.name),
        ("Guid", &header.guid),
        ("Category", &header.category),
        ("Complexity", &header.complexity),
        ("Version", &header.version),
        ("Phases", &header.phases.to_string()),
        ("Steps", &header.steps.to_string()),
        ("Most step executions", &limit(definition.max_step_executions)),
        ("Most tokens", &limit(definition.max_total_tokens)),
        ("Handler runs on", &definition.handler_triggers.join(", ")),
    ] {
        fact(&mut text, label, value);
    }
    text += &passage(&header.description);
    section(&mut text, "Handler's prompt", &definition.handler_prompt);
    text += "\n## Diagnostics\n\n";
    if diagnostics.lines().next().is_none() {
        text += "None.\n";
    }
    diagnostics.lines().for_each(|line| _ = writeln!(text, "- {}", one_line(line)));
    if *valid {
        flow(&mut text, definition);
    }
    let mut steps = definition.steps.iter().peekable();
    for (index, phase) in definition.phases.iter().enumerate() {
        _ = writeln!(text, "\n## Phase {}: {}", code(&phase.id), one_line(&phase.name));
        section(&mut text, "Spec", &phase.spec);
        section(&mut text, "Spec from", &phase.spec_ref);
        section(&mut text, "Acceptance criteria", &phase.acceptance_criteria);
        while let Some(step) = steps.next_if(|step| step.phase == index) {
            describe(&mut text, step);
        }
    }
    text
}

fn flow(text: &mut String, definition: &Definition) {
    let name = |next| match next {
        Next::Step(index) => code(&definition.steps[index].id),
        Next::End => "the end".into(),
        Next::Break => "wait for a person".into(),
    };
    *text += "\n## Flow\n\n";
    for step in &definition.steps {
        _ = write!(text, "- {} → {}", code(&step.id), name(step.on_success));
        if !step.gates.is_empty() {
            let (target, most) = (name(step.on_gate_fail), step.max_rework);
            _ = write!(text, "; if a gate fails → {target} (max_rework {most})");
        }
        *text += "\n";
    }
}

fn describe(text: &mut String, step: &Step) {
    _ = writeln!(text, "\n### Step {}: {}", code(&step.id), one_line(&step.name));
    let mut facts = String::new();
    let skills = step.skills.join(", ");
    let people = [("Executor", &step.executor), ("Model", &step.model), ("Expert", &step.expert)];
    people
        .into_iter()
        .chain([("Skills", &skills)])
        .for_each(|(label, it)| fact(&mut facts, label, it));
    for template in &step.templates {
        fact(&mut facts, "Template", format!("{} {}", template.name, template.path).trim());
    }
    for it in &step.artifacts {
        fact(
            &mut facts,
            "Artifact",
            &format!("{} ({}) {}{}", it.name, it.kind, it.path, it.locator),
        );
    }
    for gate in &step.gates {
        let score = (gate.kind == Gate::REVIEW).then(|| format!(", at least {}", gate.threshold()));
        fact(
            &mut facts,
            "Gate",
            &format!("{} ({}{})", gate.name, gate.kind, score.unwrap_or_default()),
        );
    }
    if !facts.is_empty() {
        _ = write!(text, "\n{facts}");
    }
    section(text, "Prompt", &step.prompt);
    section(text, "Acceptance criteria", &step.acceptance_criteria);
    section(text, "Review prompt", &step.review_prompt);
}
