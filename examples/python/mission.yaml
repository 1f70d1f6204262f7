name: proofread
description: Find the misspelt words of a page, and fix them until none is left.

nodes:
  scan:
    type: NODE_TYPE_TOOL
    tool_config:
      tool_name: spellcheck
      input: { file: page.txt }

  fix:
    type: NODE_TYPE_JOB
    dependencies: [scan]
    timeout: 2m
    job_config:
      bank: editors
      job:
        goal: Fix the misspelt words.
        repositories:
          - { connector: local, project: site, deliverable: PUSH_BRANCH }
        inputs: { from_nodes: [scan] }
      acceptance: { verifier_component: tool/proofreader, passing_score: 1 }
      max_passes: 3
