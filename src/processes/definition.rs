//! A Process as the rest of the product uses it: with defaults filled in and jumps resolved.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::yaml::{Node, Value};

pub const FLOW_KEYS: [&str; 3] = ["on_success", "on_gate_fail", "on_rating_fail"];
/// The early endings for which the handler can ask.
pub const TRIGGERS: [&str; 3] = ["failed", "capped_step", "capped_token"];
pub const DEFAULT_MIN_SCORE: f64 = 60.0;
const DEFAULT_MAX_REWORK: u64 = 3;

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    pub guid: String,
    pub display_name: String,
    pub description: String,
    pub category: String,
    pub complexity: String,
    pub version: String,
    /// How many are listed, malformed ones too.
    pub phases: usize,
    pub steps: usize,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Definition {
    pub max_step_executions: Option<u64>,
    pub max_total_tokens: Option<u64>,
    pub handler_prompt: String,
    pub handler_triggers: Vec<String>,
    pub phases: Vec<Phase>,
    /// In the order of the file.
    pub steps: Vec<Step>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Phase {
    pub id: String,
    pub name: String,
    pub spec: String,
    pub spec_ref: String,
    pub acceptance_criteria: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub id: String,
    pub name: String,
    /// An index into the phases.
    pub phase: usize,
    pub prompt: String,
    pub acceptance_criteria: String,
    pub review_prompt: String,
    pub executor: String,
    pub model: String,
    pub expert: String,
    pub skills: Vec<String>,
    pub templates: Vec<Template>,
    pub artifacts: Vec<Artifact>,
    pub gates: Vec<Gate>,
    pub on_success: Next,
    pub on_gate_fail: Next,
    pub max_rework: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Template {
    pub name: String,
    pub path: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub path: String,
    pub locator: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gate {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub min_score: Option<f64>,
    pub artifact: String,
    pub timeout_secs: Option<u64>,
}

impl Template {
    /// An old file gives only the name of a file in the library.
    pub fn reference(&self) -> String {
        if self.path.is_empty() {
            format!("step-templates/{}.yaml", self.name)
        } else {
            self.path.clone()
        }
    }
}

impl Gate {
    pub const REVIEW: &str = "ai_criteria_review";
    pub const APPROVAL: &str = "human_approval";
    pub const ARTIFACT: &str = "artifact_present";
    pub const TYPES: [&str; 3] = [Self::REVIEW, Self::APPROVAL, Self::ARTIFACT];

    /// What is malformed gets a type that only a person can judge, so that it is never passed over.
    fn of(gate: &Node<'_>) -> Self {
        let score = gate.get("min_score").filter(|it| !matches!(it.value, Value::Null));
        let min_score =
            score.and_then(|it| it.spelled().trim().parse().ok()).filter(|it: &f64| it.is_finite());
        let has_odd_type =
            gate.get("type").is_some_and(|it| !matches!(it.value, Value::Null | Value::Text(_)));
        let is_sound = gate.is_map() && score.is_some() == min_score.is_some() && !has_odd_type;
        Self {
            name: text(gate, "name").or(gate.text()).unwrap_or("gate").trim().into(),
            kind: if is_sound {
                text(gate, "type").unwrap_or(Self::REVIEW).trim()
            } else {
                "malformed"
            }
            .into(),
            min_score,
            artifact: trimmed(gate, "artifact"),
            timeout_secs: gate.get("timeout_secs").and_then(Node::count),
        }
    }

    pub fn threshold(&self) -> f64 {
        self.min_score.unwrap_or(DEFAULT_MIN_SCORE)
    }
}

/// Where the flow goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    /// An index into the steps.
    Step(usize),
    End,
    /// Waits for a person.
    Break,
}

/// The id that a flow value names, unless it is a keyword.
pub fn target_of(value: &str) -> Option<&str> {
    match value.trim() {
        "next" | "end" | "break" => None,
        value => Some(value.strip_prefix("goto:").map_or(value, str::trim)),
    }
}

fn text<'a>(map: &'a Node<'_>, key: &str) -> Option<&'a str> {
    map.get(key)?.text()
}

fn string(map: &Node<'_>, key: &str) -> String {
    text(map, key).unwrap_or_default().to_owned()
}

fn trimmed(map: &Node<'_>, key: &str) -> String {
    text(map, key).unwrap_or_default().trim().to_owned()
}

fn items<'a, 'b>(map: &'a Node<'b>, key: &str) -> &'a [Node<'b>] {
    map.get(key).map_or(&[], Node::items)
}

pub fn maps<'a, 'b>(
    map: &'a Node<'b>,
    key: &str,
) -> impl Iterator<Item = &'a Node<'b>> + use<'a, 'b> {
    items(map, key).iter().filter(|item| item.is_map())
}

fn names(map: &Node<'_>, key: &str) -> Vec<String> {
    items(map, key).iter().filter_map(|item| Some(item.text()?.trim().to_owned())).collect()
}

impl Header {
    pub fn of(top: &Node<'_>) -> Self {
        let phases = items(top, "phases");
        let steps = phases.iter().map(|phase| items(phase, "links").len()).sum();
        let counts = Self { phases: phases.len(), steps, ..Self::default() };
        let Some(process) = top.get("process") else { return counts };
        Self {
            name: trimmed(process, "name"),
            guid: trimmed(process, "guid"),
            display_name: trimmed(process, "display_name"),
            description: trimmed(process, "description"),
            category: trimmed(process, "category"),
            complexity: trimmed(process, "complexity"),
            version: process
                .get("version")
                .map(|it| it.spelled().trim().into())
                .unwrap_or_default(),
            ..counts
        }
    }

    pub fn title(&self) -> &str {
        if self.display_name.is_empty() { &self.name } else { &self.display_name }
    }
}

impl Definition {
    /// Takes any tree, and leaves out what is malformed.
    pub fn of(top: &Node<'_>) -> Self {
        let (mut phases, mut nodes, mut targets) = (Vec::new(), Vec::new(), HashMap::default());
        for phase in maps(top, "phases") {
            targets.entry(text(phase, "id")).or_insert(nodes.len());
            nodes.extend(maps(phase, "links").map(|step| (phases.len(), step)));
            phases.push(Phase::of(phase));
        }
        // A step's id wins over a phase's.
        targets.extend(nodes.iter().enumerate().map(|(index, it)| (text(it.1, "id"), index)));
        let to = |index| if index < nodes.len() { Next::Step(index) } else { Next::End };
        let step = |(index, &(phase, step)): (usize, &(usize, &Node<'_>))| {
            let flow = |key, next: Next| {
                let value = text(step, key)?;
                match (value.trim(), target_of(value)) {
                    ("next", _) => Some(next),
                    ("end", _) => Some(Next::End),
                    (_, None) => Some(Next::Break),
                    (_, id) => targets.get(&id).map(|index| to(*index)),
                }
            };
            let onward = to((index + 1).min(nodes.len() - 1));
            let on_gate_fail = match flow("on_gate_fail", onward) {
                given @ (None | Some(Next::Break)) => flow("on_rating_fail", onward).or(given),
                given => given,
            };
            let on_success = flow("on_success", to(index + 1)).unwrap_or(to(index + 1));
            Step::of(step, phase, on_success, on_gate_fail.unwrap_or(Next::Step(index)))
        };
        let limit = |key| top.get("limits")?.get(key)?.count();
        let handler = top.get("abnormal_handler");
        Self {
            max_step_executions: limit("max_step_executions"),
            max_total_tokens: limit("max_total_tokens"),
            handler_prompt: handler.map(|it| string(it, "prompt")).unwrap_or_default(),
            handler_triggers: handler.map(|it| names(it, "trigger_on")).unwrap_or_default(),
            steps: nodes.iter().enumerate().map(step).collect(),
            phases,
        }
    }

    /// The step that follows in the file.
    pub fn after(&self, step: usize) -> Next {
        if step + 1 < self.steps.len() { Next::Step(step + 1) } else { Next::End }
    }
}

impl Phase {
    fn of(phase: &Node<'_>) -> Self {
        Self {
            id: string(phase, "id"),
            name: text(phase, "name").or(text(phase, "id")).unwrap_or_default().trim().into(),
            spec: string(phase, "spec"),
            spec_ref: trimmed(phase, "spec_ref"),
            acceptance_criteria: string(phase, "acceptance_criteria"),
        }
    }
}

impl Step {
    fn of(step: &Node<'_>, phase: usize, on_success: Next, on_gate_fail: Next) -> Self {
        let either = |key, other| text(step, key).or(text(step, other)).unwrap_or_default().trim();
        let template =
            |it: &Node<'_>| Template { name: trimmed(it, "name"), path: trimmed(it, "path") };
        let by_name = text(step, "step_template")
            .map(|name| Template { name: name.trim().into(), path: String::new() });
        let artifact = |it: &Node<'_>| Artifact {
            name: trimmed(it, "name"),
            kind: text(it, "type").unwrap_or("file").trim().into(),
            path: trimmed(it, "path"),
            locator: trimmed(it, "locator"),
        };
        let gates = step.get("gates").filter(|it| !matches!(it.value, Value::Null));
        let gates = gates.map_or(&[][..], |it| {
            if let Value::List(all) = &it.value { all } else { std::slice::from_ref(it) }
        });
        Self {
            id: string(step, "id"),
            name: either("name", "id").into(),
            phase,
            prompt: string(step, "prompt"),
            acceptance_criteria: string(step, "acceptance_criteria"),
            review_prompt: string(step, "review_prompt"),
            executor: trimmed(step, "executor"),
            model: trimmed(step, "model"),
            expert: either("expert_name", "expert").into(),
            skills: names(step, "skills"),
            templates: maps(step, "step_template").map(template).chain(by_name).collect(),
            artifacts: maps(step, "expected_artifacts").map(artifact).collect(),
            gates: gates.iter().map(Gate::of).collect(),
            on_success,
            on_gate_fail,
            max_rework: step.get("max_rework").and_then(Node::count).unwrap_or(DEFAULT_MAX_REWORK),
        }
    }
}
