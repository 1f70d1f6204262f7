name: scan-fix-verify
description: Find unquoted expansions in a shell script, fix them, and push the fix once the tests pass.
version: "1.0.0"

nodes:
  scan:
    id: scan
    type: NODE_TYPE_TOOL
    tool_config:
      tool_name: scanner

  fix:
    id: fix
    type: NODE_TYPE_JOB
    dependencies: [scan]
    timeout: 10m
    job_config:
      bank: fixers
      job:
        goal: Fix what the scanner found, and keep the tests passing.
        repositories:
          - connector: connector/local
            project: acme/backup
            base_branch: main
            deliverable: PUSH_BRANCH
        inputs:
          from_nodes: [scan]
      acceptance:
        verifier_component: tool/tests
        passing_score: 1
      max_passes: 3
