//! Warnings about the flow, which the plugin does not give. They need a file without errors.

use super::definition::{DEFAULT_MIN_SCORE, Definition, Gate, Next, TRIGGERS};
use super::diagnostics::{At, Diagnostics, quoted};
use super::yaml::Value;

const GATE_KEYS: &[&str] = &["name", "type", "min_score", "artifact", "timeout_secs"];
const HANDLER_KEYS: &[&str] = &["prompt", "trigger_on"];

pub fn check(top: &At<'_>, definition: &Definition, found: &mut Diagnostics) {
    check_handler(&top.key("abnormal_handler"), found);
    let reached = reachable(definition);
    let closers = cycle_closers(definition, &reached);
    let (phases, mut steps) = (top.key("phases"), definition.steps.iter().enumerate());
    for phase in phases.items() {
        for (at, (index, step)) in phase.key("links").items().zip(&mut steps) {
            if !reached[index] {
                let message = format!("no flow leads to the step {}", quoted(&step.id));
                found.warn("unreachable_step", &at.key("id"), message);
            }
            if closers[index] && definition.max_step_executions.is_none() {
                let message = "this closes a cycle that success never leaves: \
                               end it, or set `limits.max_step_executions`";
                found.warn("unbounded_cycle", &at.key("on_success"), message);
            }
            for (at, gate) in at.key("gates").items().zip(&step.gates) {
                check_gate(&at, gate, found);
            }
        }
    }
}

fn check_keys(map: &At<'_>, used: &[&str], found: &mut Diagnostics) {
    for (key, at) in map.entries().filter(|(key, _)| !used.contains(key)) {
        found.warn("ignored_key", &at, format!("the key {} has no effect here", quoted(key)));
    }
}

/// What is wrong with a value that should be one of these names, if it is given.
fn stray_name(at: &At<'_>, names: &[&str]) -> Option<String> {
    let what = match at.text() {
        Some(name) if !names.contains(&name.trim()) => quoted(name),
        None if at.is_set_but_not(|node| matches!(node.value, Value::Text(_))) => "this".into(),
        _ => return None,
    };
    Some(format!("{what} is none of {}", names.join(", ")))
}

fn check_handler(handler: &At<'_>, found: &mut Diagnostics) {
    check_keys(handler, HANDLER_KEYS, found);
    let triggers = handler.key("trigger_on");
    if triggers.is_set_but_not(|node| node.is_list()) {
        found.warn("bad_trigger", &triggers, "`trigger_on` must be a list");
    }
    for at in triggers.items() {
        if let Some(fault) = stray_name(&at, &TRIGGERS) {
            found.warn("bad_trigger", &at, fault);
        }
    }
}

fn check_gate(at: &At<'_>, gate: &Gate, found: &mut Diagnostics) {
    check_keys(at, GATE_KEYS, found);
    let kind = at.key("type");
    if let Some(fault) = stray_name(&kind, &Gate::TYPES) {
        found.warn("unknown_gate_type", &kind, fault + ", so a person will have to judge the gate");
    }
    if gate.kind == Gate::REVIEW {
        check_threshold(&at.key("min_score"), gate, found);
    }
}

fn check_threshold(at: &At<'_>, gate: &Gate, found: &mut Diagnostics) {
    match gate.min_score {
        Some(..=0.0) => found.warn("gate_cannot_fail", at, "every score passes this gate"),
        Some(score) if score > 100.0 => found.warn("gate_cannot_pass", at, "scores end at 100"),
        Some(_) => {}
        None => {
            let ours = format!("dsh-vfs asks for {DEFAULT_MIN_SCORE}");
            let message = format!("without `min_score` the plugin passes every score, and {ours}");
            found.warn("gate_cannot_fail", at, message);
        }
    }
}

fn reachable(definition: &Definition) -> Vec<bool> {
    let (mut reached, mut open) = (vec![false; definition.steps.len()], vec![Next::Step(0)]);
    while let Some(next) = open.pop() {
        if let Next::Step(index) = next
            && let Some(step) = definition.steps.get(index)
            && !std::mem::replace(&mut reached[index], true)
        {
            open.push(match step.on_success {
                Next::Break => definition.after(index),
                next => next,
            });
            open.extend(step.gates.first().map(|_| step.on_gate_fail));
        }
    }
    reached
}

/// For each cycle of `on_success`, its last step in the file, which is one that jumps back.
/// A cycle through `on_gate_fail` is bounded by `max_rework`.
fn cycle_closers(definition: &Definition, reached: &[bool]) -> Vec<bool> {
    let follow = |index: &usize| match definition.steps[*index].on_success {
        Next::Step(next) => Some(next),
        Next::End | Next::Break => None,
    };
    let (mut walk_of, mut closers) = (vec![None; reached.len()], vec![false; reached.len()]);
    for start in (0..reached.len()).filter(|index| reached[*index]) {
        let mut walk = std::iter::successors(Some(start), follow);
        let met = walk
            .find(|index| walk_of[*index].is_some() || walk_of[*index].replace(start).is_some());
        if let Some(met) = met.filter(|met| walk_of[*met] == Some(start)) {
            let others = std::iter::successors(follow(&met), follow).take_while(|it| *it != met);
            closers[others.fold(met, usize::max)] = true;
        }
    }
    closers
}
