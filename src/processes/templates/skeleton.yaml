process:
  name: skeleton
  guid: 00000000-0000-4000-8000-000000000000
  display_name: Skeleton
  description: Say what this Process is for.
  category: general
  complexity: light # light, lightweight, standard, medium or complex
  version: 1.0.0

limits: # each is optional, and is checked before a step starts
  max_step_executions: 20
  max_total_tokens: 2000000

phases: # they only group the steps, which run in this order
  - id: main
    name: Main
    spec: What every step of this phase should know.
    links: # the steps
      - id: work
        name: Do the work
        # {{requirement}} is the input of the run, and {{last_output}} the previous step's report.
        prompt: |
          {{requirement}}
        acceptance_criteria: |
          What must be true when the step is done.
        gates: # optional, and judged in order
          - name: review
            type: ai_criteria_review # or human_approval
            min_score: 70 # out of 100
        on_success: end # next, end, break (wait for a person), or an id
        on_gate_fail: work
        max_rework: 2 # after so many repeats, the run waits for a person
