process:
  name: bug-fix
  guid: c83a4e19-52d0-4f76-9b2a-e1075d6c38f4
  display_name: Bug fix
  description: Pins a bug down with a failing test, then fixes its cause.
  category: software
  complexity: light
  version: 1.0.0

limits:
  max_step_executions: 12

phases:
  - id: repair
    name: Repair
    links:
      - id: reproduce
        name: Reproduce the bug
        prompt: |
          Write a test that fails because of this bug, and run it. Change no other code yet.

          {{requirement}}
        acceptance_criteria: |
          A new test fails, and the reported output shows that this bug is the reason.
        gates:
          - name: the test shows the bug
            type: ai_criteria_review
            min_score: 70
        on_success: next
        on_gate_fail: reproduce
        max_rework: 2

      - id: fix
        name: Fix the cause
        prompt: |
          Find why the new test fails, and fix the cause. Look for the same mistake elsewhere.
          Then run the whole test suite.
        acceptance_criteria: |
          1. The new test passes, and has not been weakened.
          2. The other tests pass as they did before.
          3. The report names the cause.
        gates:
          - name: the cause is fixed
            type: ai_criteria_review
            min_score: 75
        on_success: end
        on_gate_fail: fix
        max_rework: 2
