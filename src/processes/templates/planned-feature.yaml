process:
  name: planned-feature
  guid: 29b7f6d3-0e4c-41a8-8d65-7fa2c91b04e7
  display_name: Planned feature
  description: Writes a plan for you to approve, then builds, tests and documents it.
  category: software
  complexity: standard
  version: 1.0.0

limits:
  max_step_executions: 20

phases:
  - id: planning
    name: Planning
    links:
      - id: plan
        name: Write the plan
        prompt: |
          Study the code, and write PLAN.md for the request below: what users will see, what changes
          where, how it will be tested, and what you are unsure of. Change nothing else.

          {{requirement}}
        expected_artifacts:
          - name: plan
            type: file
            path: PLAN.md
        gates:
          - name: your approval of PLAN.md
            type: human_approval
        on_success: next
        on_gate_fail: plan
        max_rework: 3

  - id: building
    name: Building
    spec: PLAN.md has been approved. Follow it, and report where you had to depart from it.
    links:
      - id: build
        name: Build and test
        prompt: Build the feature with its tests, and run the whole test suite.
        acceptance_criteria: |
          1. Everything in PLAN.md is built, or the report says why not.
          2. New behaviour has tests, and the suite passes.
        gates:
          - name: code review
            type: ai_criteria_review
            min_score: 75
        on_success: next
        on_gate_fail: build
        max_rework: 3

      - id: document
        name: Update the docs
        prompt: Bring the project's docs in line with the feature, and remove PLAN.md.
        on_success: end
        on_gate_fail: document
