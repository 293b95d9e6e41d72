//! Has DSH write a Process from a requirement, and mend what validation finds.

use serde::{Deserialize, Serialize};

use super::{MAX_INPUT_BYTES, Runs};
use crate::error::{Code, Context, Result};
use crate::headless::{Session, Task, Variables};
use crate::markdown::fenced;
use crate::processes::{Analysis, SKELETON, as_new};
use crate::session_log::Usage;

const MAX_REPAIRS: usize = 2;
const SESSION_PREFIX: &str = "generating-";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generate {
    pub requirement: String,
    pub complexity: Option<String>,
    /// Where it is to be saved, which also becomes its `process.name`.
    pub name: Option<String>,
    pub model: Option<String>,
    #[serde(default)]
    pub environment: Variables,
}

/// It is not saved, and can still have errors.
#[derive(Serialize, Deserialize)]
pub struct Generated {
    pub yaml: String,
    #[serde(flatten)]
    pub analysis: Analysis,
    pub repairs: usize,
    pub usage: Usage,
}

/// The last fenced block of YAML, or else the whole answer. A fence inside a prompt is indented more.
fn yaml_in(answer: &str) -> String {
    let is_flush = answer.lines().any(|line| line.starts_with("phases:"));
    let (mut last, mut open) = (None, None::<(&str, &str, String)>);
    for line in answer.lines() {
        let indented = line.trim_start_matches(' ');
        let tag = indented.trim_start_matches('`');
        let fence = &line[..line.len() - tag.len()];
        let opens = fence.ends_with("```") && (line == indented || !is_flush);
        match &mut open {
            None if opens => open = Some((fence, tag.trim(), String::new())),
            None => {}
            Some((opening, ..)) if fence.starts_with(*opening) && tag.trim().is_empty() => {
                let is_yaml =
                    |tag: &str| ["", "yaml", "yml"].iter().any(|it| it.eq_ignore_ascii_case(tag));
                let is_wanted = |it: &(_, &str, String)| {
                    is_yaml(it.1) && (last.is_none() || it.2.contains("phases"))
                };
                last = open.take().filter(is_wanted).map(|it| it.2).or(last);
            }
            Some((opening, _, text)) => {
                text.extend([
                    line.strip_prefix(opening.trim_end_matches('`')).unwrap_or(line),
                    "\n",
                ]);
            }
        }
    }
    last.or(open.map(|unclosed| unclosed.2)).unwrap_or_else(|| format!("{}\n", answer.trim()))
}

fn first_prompt(requirement: &str, complexity: &str) -> Result<String> {
    let size = match complexity {
        "light" | "lightweight" => "1 or 2 phases, and 3 to 6 steps",
        "standard" | "medium" => "2 to 4 phases, and 5 to 10 steps",
        "complex" => "3 or more phases, and 8 to 16 steps",
        _ => {
            return Err(Code::Invalid
                .because(format!("{complexity:?} is no complexity"))
                .hint("Use light, standard or complex."));
        }
    };
    Ok(format!(
        "Write a Process: a workflow in YAML, each step of which a fresh coding agent carries out.\n\n\
         ## What it is for\n\n{requirement}\n\n## The format\n\n{}\n\
         A step can also have `expected_artifacts`, a list of maps with `name`, `type: file` and `path`.\n\n## Rules\n\n\
         - Its complexity is {complexity}: {size}.\n\
         - `process.name` is a few lower-case words with hyphens. Write the rest in the language of the requirement.\n\
         - Ids are unique strings, and each jump names a step. The last step has `on_success: end`.\n\
         - Give every phase, step and gate a `name`, and every step a prompt. A step with gates has `acceptance_criteria`, \
         `on_gate_fail`, and a `max_rework` from 0 to 3.\n\
         - Use no tools. Answer with the whole file, in one fenced yaml block.\n",
        fenced(SKELETON),
    ))
}

impl Runs {
    pub(super) fn delete_unfinished_generations(&self) {
        let entries = std::fs::read_dir(self.state.path()).into_iter().flatten().flatten();
        let left =
            entries.filter(|it| it.file_name().to_string_lossy().starts_with(SESSION_PREFIX));
        left.for_each(|entry| _ = crate::files::delete(&entry.path()));
    }

    /// `is_wanted` says whether the caller still waits.
    pub fn generate(&self, asked: Generate, is_wanted: impl Fn() -> bool) -> Result<Generated> {
        if asked.requirement.trim().is_empty() || asked.requirement.len() > MAX_INPUT_BYTES {
            return Err(Code::Invalid.because("the requirement is empty, or larger than 1 MiB"));
        }
        let first =
            first_prompt(&asked.requirement, asked.complexity.as_deref().unwrap_or("standard"))?;
        let name = asked.name.map(|name| self.processes.vacant_name(&name)).transpose()?;
        let environment = self.environment(asked.environment, None)?;
        let scratch = tempfile::tempdir().context("make a temporary folder")?;
        let (mut prompt, mut usage, mut repairs) = (first.clone(), Usage::default(), 0);
        loop {
            let (model, time_limit) = (asked.model.as_deref(), self.settings.review_timeout);
            let task = Task {
                prompt: &prompt,
                workspace: scratch.path(),
                is_read_only: true,
                model,
                time_limit,
            };
            // Not under /tmp, where a sandboxed agent could change DSH's configuration.
            let own = tempfile::Builder::new().prefix(SESSION_PREFIX).tempdir_in(self.state.path());
            let own = own.context("make a temporary folder")?;
            let outcome =
                Session::at(own.path().to_owned()).run(&task, &environment, |_| is_wanted());
            outcome.error.map_or(Ok(()), Err).context("generate a Process")?;
            usage += outcome.progress.usage;
            let yaml = yaml_in(&outcome.progress.output);
            let yaml = as_new(&yaml, name.as_deref()).unwrap_or(yaml);
            let analysis = self.processes.validate(yaml.as_bytes());
            if analysis.valid || repairs == MAX_REPAIRS {
                return Ok(Generated { yaml, analysis, repairs, usage });
            }
            let found: String =
                analysis.diagnostics.lines().take(50).map(|line| format!("- {line}\n")).collect();
            prompt = format!(
                "{first}\n## Your last answer\n\n{}\n## Its faults, which you must mend\n\n{found}",
                fenced(&yaml)
            );
            repairs += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_file_is_found_in_the_answer() {
        let file = "phases:\n  - |\n    ```sh\n    ls\n    ```\n";
        for answer in [
            format!(
                "Draft:\n```yaml\nphases: 1\n```\nBetter:\n```YAML\n{file}```\nRun:\n```\ndsh-vfs run\n```\n```sh\nphases\n```"
            ),
            format!("````\r\n{}````", file.replace('\n', "\r\n")),
            format!("```yml\n{file}"),
            format!("1. The file:\n   ```yaml\n   {}```", file.replace('\n', "\n   ")),
            file.into(),
        ] {
            assert_eq!(super::yaml_in(&answer), file);
        }
    }
}
