//! The rules of the dsh-process plugin, with its codes, severities and order.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::definition::{FLOW_KEYS, target_of};
use super::diagnostics::{At, Diagnostics, quoted};
use super::yaml::{Node, Value};

const TOP_KEYS: &[&str] = &["process", "phases", "limits", "abnormal_handler"];
const PROCESS_KEYS: &[&str] =
    &["name", "guid", "display_name", "description", "category", "complexity", "version"];
const LIMIT_KEYS: &[&str] = &["max_step_executions", "max_total_tokens"];
const PHASE_KEYS: &[&str] = &["id", "name", "spec", "spec_ref", "acceptance_criteria", "links"];
#[rustfmt::skip]
const STEP_KEYS: &[&str] = &[
    "id", "name", "prompt", "acceptance_criteria", "review_prompt", "executor", "model", "expert",
    "expert_name", "review_type", "step_template", "skills", "expected_artifacts", "gates",
    "on_success", "on_gate_fail", "on_rating_fail", "max_rework",
];
pub const COMPLEXITIES: [&str; 5] = ["light", "lightweight", "standard", "medium", "complex"];

/// The names that a step may give. An empty catalogue allows any.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Catalogues {
    pub experts: BTreeSet<String>,
    pub skills: BTreeSet<String>,
}

struct Check<'a> {
    found: Diagnostics,
    catalogues: &'a Catalogues,
    phase_ids: HashSet<String>,
    step_ids: HashSet<String>,
}

pub fn check(top: &At<'_>, catalogues: &Catalogues) -> Diagnostics {
    let (phase_ids, step_ids) = Default::default();
    let mut check = Check { found: Diagnostics::default(), catalogues, phase_ids, step_ids };
    check.top(top);
    check.found
}

fn is_count(node: &Node<'_>) -> bool {
    node.count().is_some()
}

/// Says how to mend a value that should be text.
fn needs_text(what: &str, at: &At<'_>) -> String {
    match at.node.map(|node| &node.value) {
        Some(Value::Number(_) | Value::Bool(_)) => format!("{what} must be text: put it in quotes"),
        Some(Value::List(_) | Value::Map(_)) => format!("{what} must be text"),
        _ => format!("{what} is missing"),
    }
}

impl Check<'_> {
    fn top(&mut self, top: &At<'_>) {
        if !top.is_map() {
            let message = "the file must be a map with `process` and `phases`";
            return self.found.error("not_a_map", top, message);
        }
        self.keys(top, TOP_KEYS);
        self.header(&top.key("process"));
        self.limits(&top.key("limits"));
        let handler = top.key("abnormal_handler");
        if handler.is_set_but_not(|node| node.is_map()) {
            self.found.warn("bad_abnormal_handler", &handler, "`abnormal_handler` must be a map");
        }
        let phases = top.key("phases");
        if phases.items().next().is_none() {
            self.found.error("missing_phases", &phases, "`phases` must list at least one phase");
        }
        phases.items().for_each(|phase| self.phase(&phase));
        for phase in phases.items() {
            phase.key("links").items().for_each(|step| self.flow(&step));
        }
    }

    fn keys(&mut self, map: &At<'_>, known: &[&str]) {
        map.entries().for_each(|(key, at)| _ = self.key(key, &at, known));
    }

    fn key(&mut self, key: &str, at: &At<'_>, known: &[&str]) -> bool {
        let is_known = known.contains(&key);
        if !is_known {
            self.found.warn(
                "unknown_key",
                at,
                format!("the key {} is not known here", quoted(key)),
            );
        }
        is_known
    }

    fn header(&mut self, process: &At<'_>) {
        if !process.is_map() {
            let message = "`process` must be a map with at least a `name`";
            return self.found.error("missing_process", process, message);
        }
        self.keys(process, PROCESS_KEYS);
        let [name, guid, display_name, version, complexity] =
            ["name", "guid", "display_name", "version", "complexity"].map(|key| process.key(key));
        match name.text() {
            None => self.found.error("missing_name", &name, needs_text("the name", &name)),
            Some(text) if text.contains(['/', '\\']) => {
                self.found.error("bad_name", &name, "the name may not hold / or \\");
            }
            Some(_) => {}
        }
        match guid.text().map(str::trim) {
            None => self.found.warn("missing_guid", &guid, needs_text("the guid", &guid)),
            Some(text) if text.parse::<uuid::fmt::Hyphenated>().is_err() => {
                self.found.warn(
                    "bad_guid",
                    &guid,
                    "the guid must be a UUID: 8-4-4-4-12 hex digits",
                );
            }
            Some(_) => {}
        }
        if display_name.text().is_none() {
            let message = needs_text("the display name", &display_name);
            self.found.warn("missing_display_name", &display_name, message);
        }
        let is_blank =
            |node: &Node<'_>| matches!(&node.value, Value::Text(it) if it.trim().is_empty());
        if !version.is_set_but_not(is_blank) {
            self.found.warn("missing_version", &version, "the version is missing");
        }
        if complexity.text().is_some_and(|text| !COMPLEXITIES.contains(&text.trim())) {
            let message = format!("the complexity must be one of {}", COMPLEXITIES.join(", "));
            self.found.warn("unknown_complexity", &complexity, message);
        }
    }

    fn limits(&mut self, limits: &At<'_>) {
        if limits.is_set_but_not(|node| node.is_map()) {
            self.found.warn("bad_limits", limits, "`limits` must be a map");
        }
        for (key, limit) in limits.entries() {
            if self.key(key, &limit, LIMIT_KEYS) && limit.is_set_but_not(is_count) {
                let message = format!("`{key}` must be a whole number, 0 or more, and is ignored");
                self.found.warn("bad_limit", &limit, message);
            }
        }
    }

    fn phase(&mut self, phase: &At<'_>) {
        if !phase.is_map() {
            return self.found.error("bad_phase", phase, "a phase must be a map with an `id`");
        }
        self.keys(phase, PHASE_KEYS);
        let (id, links) = (phase.key("id"), phase.key("links"));
        match id.text() {
            None => self.found.error("missing_phase_id", &id, needs_text("the phase's id", &id)),
            Some(text) if !self.phase_ids.insert(text.into()) => {
                let message = format!("an earlier phase has the id {}", quoted(text));
                self.found.error("duplicate_phase_id", &id, message);
            }
            Some(_) => {}
        }
        if links.items().next().is_none() {
            self.found.warn("empty_phase", &links, "`links` must list the phase's steps");
        }
        links.items().for_each(|step| self.step(&step));
    }

    fn step(&mut self, step: &At<'_>) {
        if !step.is_map() {
            return self.found.error("bad_link", step, "a step must be a map with an `id`");
        }
        self.keys(step, STEP_KEYS);
        let [id, prompt, max_rework, skills, gates] =
            ["id", "prompt", "max_rework", "skills", "gates"].map(|key| step.key(key));
        match id.text() {
            None => self.found.error("missing_link_id", &id, needs_text("the step's id", &id)),
            Some(text) if !self.step_ids.insert(text.into()) => {
                let message = format!("an earlier step has the id {}", quoted(text));
                self.found.error("duplicate_link_id", &id, message);
            }
            Some(_) => {}
        }
        if prompt.text().is_none() {
            self.found.warn("empty_prompt", &prompt, needs_text("the prompt", &prompt));
        }
        if max_rework.is_set_but_not(is_count) {
            let message = "`max_rework` must be a whole number, 0 or more; 3 is used";
            self.found.warn("bad_max_rework", &max_rework, message);
        }
        if skills.is_set_but_not(|node| node.is_list()) {
            self.found.warn("bad_skills", &skills, "`skills` must be a list");
        }
        if gates.is_set_but_not(|node| node.is_list()) {
            self.found.warn("bad_gates", &gates, "`gates` must be a list");
        }
        for gate in gates.items() {
            let score = gate.key("min_score");
            if !gate.is_map() {
                self.found.warn(
                    "bad_gate",
                    &gate,
                    "a gate must be a map, so a person will have to judge this one",
                );
            } else if score.is_set_but_not(|node| node.number().is_some()) {
                self.found.warn("bad_min_score", &score, "`min_score` must be an unquoted number");
            }
        }
        let expert = ["expert_name", "expert"].map(|key| step.key(key));
        if let Some(expert) = expert.iter().find(|expert| expert.text().is_some()) {
            self.reference("expert", expert, &self.catalogues.experts);
        }
        skills.items().for_each(|skill| self.reference("skill", &skill, &self.catalogues.skills));
    }

    fn reference(&mut self, kind: &str, at: &At<'_>, known: &BTreeSet<String>) {
        if let Some(name) = at.text().filter(|it| !known.is_empty() && !known.contains(it.trim())) {
            let message = format!("no {kind} named {} is installed", quoted(name));
            self.found.warn(&format!("unknown_{kind}"), at, message);
        }
    }

    fn flow(&mut self, step: &At<'_>) {
        for at in FLOW_KEYS.map(|key| step.key(key)) {
            if let Some(id) = at.text().and_then(target_of)
                && !self.step_ids.contains(id)
                && !self.phase_ids.contains(id)
            {
                let choices = "use an id, next, end or break";
                let message = format!("no step or phase has the id {}: {choices}", quoted(id));
                self.found.error("dangling_flow", &at, message);
            }
        }
    }
}
