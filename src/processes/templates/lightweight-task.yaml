process:
  name: lightweight-task
  guid: 6f1d2b0e-8a57-4c39-b1e4-3d9c70a5e812
  display_name: Lightweight task
  description: Makes a small change and checks it, with one review.
  category: software
  complexity: light
  version: 1.0.0

limits:
  max_step_executions: 10

phases:
  - id: task
    name: Task
    spec: Keep the change as small as the request allows, and follow the project's conventions.
    links:
      - id: implement
        name: Make the change
        prompt: |
          Read the code that this request touches, then carry it out:

          {{requirement}}
        on_success: next
        on_gate_fail: implement

      - id: verify
        name: Check the change
        prompt: |
          Run the tests and linters that cover the change, and read the diff. Mend what you find.
          Report each command and its result.
        acceptance_criteria: |
          1. The workspace does what the request asks, and nothing unrelated has changed.
          2. The checks were run and passed, or the report says why there are none.
        gates:
          - name: review
            type: ai_criteria_review
            min_score: 70
        on_success: end
        on_gate_fail: implement
        max_rework: 2
