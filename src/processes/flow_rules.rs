//! Warnings about the flow, which the plugin does not give. They need a file without errors.

use super::definition::{DEFAULT_MIN_SCORE, Definition, Gate, Next};
use super::diagnostics::{At, Diagnostics, quoted};

const GATE_KEYS: &[&str] =
    &["name", "type", "min_score", "artifact", "timeout_secs", "criteria_ref", "script"];
const TRIGGERS: [&str; 3] = ["failed", "capped_step", "capped_token"];

pub fn check(top: &At<'_>, definition: &Definition, found: &mut Diagnostics) {
    check_triggers(&top.key("abnormal_handler").key("trigger_on"), found);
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

fn check_triggers(list: &At<'_>, found: &mut Diagnostics) {
    let is_known = |at: &At<'_>| at.text().is_some_and(|name| TRIGGERS.contains(&name.trim()));
    let no_list = list.is_set_but_not(|node| node.is_list()).then_some(*list);
    for at in list.items().filter(|at| !is_known(at)).chain(no_list) {
        let message = format!("`trigger_on` must be a list of any of {}", TRIGGERS.join(", "));
        found.warn("bad_trigger", &at, message);
    }
}

fn check_gate(at: &At<'_>, gate: &Gate, found: &mut Diagnostics) {
    for (key, at) in at.entries().filter(|(key, _)| !GATE_KEYS.contains(key)) {
        found.warn("unknown_gate_key", &at, format!("a gate has no key {}", quoted(key)));
    }
    let kind = at.key("type");
    if let Some(name) = kind.text().filter(|name| !Gate::TYPES.contains(&name.trim())) {
        let (name, known) = (quoted(name), Gate::TYPES.join(", "));
        let message = format!("{name} is none of {known}, so a person will have to judge it");
        found.warn("unknown_gate_type", &kind, message);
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
