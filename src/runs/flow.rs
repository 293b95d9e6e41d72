//! The flow rules, as a state machine that touches nothing.

use serde::{Deserialize, Serialize};

use crate::processes::{Definition, Next, TRIGGERS};

/// A Process without a limit asks a person after so many more executions than it has steps.
pub const UNATTENDED_EXECUTIONS: u64 = 100;
const MAX_FORGIVEN: u64 = 10;

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    /// An index into the steps.
    pub step: usize,
    pub stage: Stage,
    /// How often each step's gates have failed. Success does not reset it.
    pub rework: Vec<u64>,
    pub executions: u64,
    /// The executions since a person last decided something.
    unattended: u64,
    /// How many sessions were interrupted, and not counted for that.
    forgiven: u64,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Entering,
    Working,
    Judging(usize),
    Waiting(Wait),
    /// The handler is due, and then at work.
    Handling(Ending),
    Ended(Ending),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// Only a person can judge this gate.
    Gate(usize),
    ReworkExhausted,
    BreakOnFailure,
    BreakOnSuccess,
    Unattended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done,
    Stopped,
    Failed,
    CappedStep,
    CappedToken,
}

/// What became of the work that the stage called for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The step's session, or the gate, came out well.
    Passed,
    Failed,
    /// A gate needs a person, or a session was interrupted.
    Undecided,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Approve,
    Reject,
    Retry(usize),
    Skip(usize),
    Stop,
}

impl Ending {
    /// As in `trigger_on`.
    pub fn name(self) -> &'static str {
        let [failed, capped_step, capped_token] = TRIGGERS;
        ["done", "stopped", failed, capped_step, capped_token][self as usize]
    }
}

impl Flow {
    pub fn rework_of(&self, step: usize) -> u64 {
        self.rework.get(step).copied().unwrap_or(0)
    }

    fn set_rework(&mut self, step: usize, count: u64) {
        self.rework.resize(self.rework.len().max(step + 1), 0);
        self.rework[step] = count;
    }

    /// The limit that forbids another step.
    pub fn cap(&self, process: &Definition, tokens: u64) -> Option<Ending> {
        let is_spent = |spent, limit: Option<u64>| limit.is_some_and(|limit| spent >= limit);
        let by_steps =
            is_spent(self.executions, process.max_step_executions).then_some(Ending::CappedStep);
        by_steps.or(is_spent(tokens, process.max_total_tokens).then_some(Ending::CappedToken))
    }

    /// Starts the step that the flow has come to, unless something forbids that.
    pub fn enter(&mut self, process: &Definition, tokens: u64) {
        if self.stage != Stage::Entering {
            return;
        }
        let Some(step) = process.steps.get(self.step) else {
            return self.end(process, Ending::Failed);
        };
        let is_too_long = self.unattended >= UNATTENDED_EXECUTIONS + process.steps.len() as u64;
        if self.rework_of(self.step) > step.max_rework {
            self.stage = Stage::Waiting(Wait::ReworkExhausted);
        } else if let Some(cap) = self.cap(process, tokens) {
            self.end(process, cap);
        } else if is_too_long && process.max_step_executions.is_none() {
            self.stage = Stage::Waiting(Wait::Unattended);
        } else {
            (self.executions, self.unattended) = (self.executions + 1, self.unattended + 1);
            self.stage = Stage::Working;
        }
    }

    pub fn take(&mut self, process: &Definition, event: Event) {
        match (self.stage, event) {
            (Stage::Working, Event::Passed) => self.judge(process, 0),
            (Stage::Working, Event::Failed) => self.end(process, Ending::Failed),
            (Stage::Working, Event::Undecided) => {
                self.executions -= u64::from(self.forgives());
                self.stage = Stage::Entering;
            }
            (Stage::Judging(gate), Event::Passed) => self.judge(process, gate + 1),
            (Stage::Judging(_), Event::Failed) => self.fail(process),
            (Stage::Judging(gate), Event::Undecided) => {
                self.stage = Stage::Waiting(Wait::Gate(gate))
            }
            (Stage::Handling(ending), _) => {
                if event != Event::Undecided || !self.forgives() {
                    self.stage = Stage::Ended(ending);
                }
            }
            (Stage::Entering | Stage::Waiting(_) | Stage::Ended(_), _) => {}
        }
    }

    /// Returns false, and changes nothing, if the decision does not fit the stage.
    pub fn decide(&mut self, process: &Definition, decision: Decision) -> bool {
        match (decision, self.stage) {
            (Decision::Approve, Stage::Waiting(Wait::Gate(gate))) => self.judge(process, gate + 1),
            (Decision::Reject, Stage::Waiting(Wait::Gate(_))) => self.fail(process),
            (Decision::Approve, Stage::Waiting(Wait::Unattended)) => self.stage = Stage::Entering,
            (Decision::Approve, Stage::Waiting(Wait::BreakOnSuccess)) => {
                self.go(process.after(self.step), Stage::Ended(Ending::Done));
            }
            (Decision::Approve | Decision::Reject, _) | (Decision::Stop, Stage::Ended(_)) => {
                return false;
            }
            (Decision::Stop, Stage::Handling(ending)) => self.stage = Stage::Ended(ending),
            (Decision::Stop, _) => self.stage = Stage::Ended(Ending::Stopped),
            (Decision::Retry(step), _) => {
                self.set_rework(step, 0);
                (self.step, self.stage) = (step, Stage::Entering);
            }
            (Decision::Skip(step), _) => {
                self.step = step;
                self.go(process.steps[step].on_success, Stage::Ended(Ending::Done));
            }
        }
        self.unattended = 0;
        true
    }

    /// Only so often, or a step that brings the daemon down would never reach its limit.
    fn forgives(&mut self) -> bool {
        self.forgiven += 1;
        self.forgiven <= MAX_FORGIVEN
    }

    fn judge(&mut self, process: &Definition, gate: usize) {
        let step = &process.steps[self.step];
        match gate < step.gates.len() {
            true => self.stage = Stage::Judging(gate),
            false => self.go(step.on_success, Stage::Waiting(Wait::BreakOnSuccess)),
        }
    }

    fn fail(&mut self, process: &Definition) {
        self.set_rework(self.step, self.rework_of(self.step) + 1);
        self.go(process.steps[self.step].on_gate_fail, Stage::Waiting(Wait::BreakOnFailure));
    }

    fn go(&mut self, next: Next, on_break: Stage) {
        match next {
            Next::Step(step) => (self.step, self.stage) = (step, Stage::Entering),
            Next::End => self.stage = Stage::Ended(Ending::Done),
            Next::Break => self.stage = on_break,
        }
    }

    fn end(&mut self, process: &Definition, ending: Ending) {
        let is_trigger = process.handler_triggers.iter().any(|trigger| trigger == ending.name());
        let is_handled = is_trigger && !process.handler_prompt.is_empty();
        self.stage = if is_handled { Stage::Handling(ending) } else { Stage::Ended(ending) };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;
    use crate::processes::Analysis;

    const TOKENS_OF_A_SESSION: u64 = 10;

    fn analyse(top: Value, phases: Value) -> Analysis {
        let mut whole = json!({"process": {"name": "p"}, "phases": phases});
        whole.as_object_mut().unwrap().extend(top.as_object().unwrap().clone());
        Analysis::of(whole.to_string().as_bytes(), &Default::default())
    }

    /// Runs until the flow rests, and returns the steps that were executed.
    fn play(
        flow: &mut Flow,
        process: &Definition,
        mut answer: impl FnMut(Stage) -> Event,
    ) -> Vec<usize> {
        let mut executed = Vec::new();
        loop {
            flow.enter(process, flow.executions * TOKENS_OF_A_SESSION);
            match flow.stage {
                Stage::Waiting(_) | Stage::Ended(_) => return executed,
                Stage::Working => executed.push(flow.step),
                _ => {}
            }
            assert!(executed.len() < 1000, "the flow does not end");
            flow.take(process, answer(flow.stage));
        }
    }

    /// Three steps, of which the middle one has these keys and a gate that always fails.
    fn failing(keys: Value) -> (Definition, Flow, Vec<usize>) {
        let mut middle = json!({"id": "b", "gates": [{}], "max_rework": 1});
        middle.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let phases = json!([
            {"id": "p", "links": [{"id": "a"}, middle]}, {"id": "empty"}, {"id": "q", "links": [{"id": "c"}]},
        ]);
        let (process, mut flow) =
            (analyse(json!({}), phases).into_valid().unwrap().definition, Flow::default());
        let answer = |stage| if stage == Stage::Working { Event::Passed } else { Event::Failed };
        let executed = play(&mut flow, &process, answer);
        (process, flow, executed)
    }

    #[test]
    fn a_failed_gate_goes_where_the_plugin_sends_it() {
        let (exhausted, done) = (Stage::Waiting(Wait::ReworkExhausted), Stage::Ended(Ending::Done));
        for (keys, steps, stage) in [
            (json!({}), &[0, 1, 1][..], exhausted),
            (json!({"max_rework": 0}), &[0, 1], exhausted),
            (json!({"on_gate_fail": " goto: a"}), &[0, 1, 0, 1, 0], exhausted),
            (json!({"on_gate_fail": "p"}), &[0, 1, 0, 1, 0], exhausted),
            (json!({"on_gate_fail": "next"}), &[0, 1, 2], done),
            (json!({"on_gate_fail": "empty"}), &[0, 1, 2], done),
            (json!({"on_gate_fail": "end"}), &[0, 1], done),
            (json!({"on_gate_fail": "break"}), &[0, 1], Stage::Waiting(Wait::BreakOnFailure)),
            (json!({"on_gate_fail": "break", "on_rating_fail": "c"}), &[0, 1, 2], done),
        ] {
            let (_, flow, executed) = failing(keys.clone());
            assert_eq!((&executed[..], flow.stage), (steps, stage), "{keys}");
        }
    }

    #[test]
    fn retry_starts_the_count_afresh_and_skip_follows_success() {
        let (process, mut flow, _) = failing(json!({"on_success": "break"}));
        assert!(!flow.clone().decide(&process, Decision::Approve));
        let mut skipped = flow.clone();
        assert!(
            skipped.decide(&process, Decision::Skip(1))
                && skipped.stage == Stage::Ended(Ending::Done)
        );
        assert!(flow.decide(&process, Decision::Retry(1)));
        assert_eq!(play(&mut flow, &process, |_| Event::Passed), [1]);
        assert!(flow.decide(&process, Decision::Approve));
        assert_eq!(play(&mut flow, &process, |_| Event::Passed), [2]);
    }

    fn any_process() -> impl Strategy<Value = Analysis> {
        let jumps = ["next", "end", "break", "", "s0", "goto:s1", "s2", "p0", "p1"];
        let jump = || prop::sample::select(jumps.to_vec());
        let steps = prop::collection::vec((jump(), jump(), jump(), 0..3_usize, 0..4_u64), 3..8);
        let limits = (prop::option::of(0..30_u64), prop::option::of(0..300_u64));
        (steps, 0..3_usize, limits, any::<bool>()).prop_map(|(steps, cut, limits, is_handled)| {
            let step = |(index, (success, failure, rating, gates, rework))| {
                json!({
                    "id": format!("s{index}"), "on_success": success, "on_gate_fail": failure,
                    "on_rating_fail": rating, "gates": vec![json!({}); gates], "max_rework": rework,
                })
            };
            let steps: Vec<_> = steps.into_iter().enumerate().map(step).collect();
            let top = json!({
                "limits": {"max_step_executions": limits.0, "max_total_tokens": limits.1},
                "abnormal_handler": {"prompt": is_handled.then_some("h"), "trigger_on": ["failed", "capped_step"]},
            });
            analyse(top, json!([{"id": "p0", "links": steps[..cut]}, {"id": "p1", "links": steps[cut..]}]))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn every_valid_process_ends_or_waits_within_its_limits(
            analysis in any_process(),
            answers in prop::collection::vec(0..12_usize, 1..20),
            decisions in prop::collection::vec(0..5_usize, 0..6),
        ) {
            let (process, mut flow) = (analysis.into_valid().unwrap().definition, Flow::default());
            let mut answers = answers.into_iter().cycle();
            let mut answer = |stage| match (stage, answers.next().unwrap()) {
                (_, 0) => Event::Undecided,
                (_, 1) | (Stage::Judging(_), 2..6) => Event::Failed,
                _ => Event::Passed,
            };
            for decision in decisions.into_iter().chain([4]) {
                let executed = play(&mut flow, &process, &mut answer).len() as u64;
                prop_assert!(executed <= UNATTENDED_EXECUTIONS + process.steps.len() as u64);
                prop_assert!(process.max_step_executions.is_none_or(|most| flow.executions <= most));
                let before_the_last = flow.executions.checked_sub(1).map(|it| it * TOKENS_OF_A_SESSION);
                prop_assert!(process.max_total_tokens.is_none() || before_the_last < process.max_total_tokens);
                prop_assert!(flow.rework.iter().zip(&process.steps).all(|(count, step)| *count <= step.max_rework + 1));
                let (retry, skip) = (Decision::Retry(flow.step), Decision::Skip(flow.step));
                flow.decide(&process, [Decision::Approve, Decision::Reject, retry, skip, Decision::Stop][decision]);
            }
            prop_assert!(matches!(flow.stage, Stage::Ended(_)));
        }
    }
}
