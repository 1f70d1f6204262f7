# A tool node, then a job node in the spelling that people write.
name: lint-and-repair
version: 1.10

nodes:
  lint:
    type: tool
    tool_config:
      tool_name: linter
      input:
        level: 2
  repair:
    type: JOB
    dependencies: [lint]
    timeout: 1h 30m
    job_config:
      bank: repairers
      job:
        goal: |
          Repair {{vars.area}}.
          Start with {{nodes.lint.findings.0.title}}.
        repositories:
          - connector: connector/origin
            project: shop/web
            deliverable: PUSH_BRANCH
        credential_names: [registry-token]
        inputs:
          from_nodes: [lint]
          world_nodes: [finding-7]
        context:
          depth: 3
          labels: [a, true]
        constraints:
          max_turns: 12
          max_budget_usd: 2.5
          deadline: 45m
      acceptance:
        verifier_component: tool/unit-tests
        passing_score: 0.9
      max_passes: 4
