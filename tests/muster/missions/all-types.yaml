name: all-types
x-tool: &tool
  type: TOOL
  tool_config: {tool_name: probe}

nodes:
  survey:
    type: AGENT
    agent_config:
      agent_name: surveyor
      task: {goal: Look around.}
    retry_policy: {max_retries: 2, backoff_strategy: exponential, initial_delay: 0.5s}
  any:
    type: CONDITION
    dependencies: [survey]
    condition_config:
      expression: nodes.survey.findings_count > 0
      true_branch: [fan]
      false_branch: [notify]
  fan:
    type: PARALLEL
    parallel_config:
      max_concurrency: 2
      sub_nodes:
        - {<<: *tool, id: left}
        - {<<: *tool, id: right, dependencies: [left]}
  notify:
    type: PLUGIN
    plugin_config: {plugin_name: chat, method: post}
  gather:
    type: JOIN
    join_config: {wait_for: [notify, fan], strategy: CUSTOM, aggregator: size(sources)}
  last:
    <<: *tool
    tool_config: {tool_name: report, input: {seen: "{{nodes.right}}"}}

edges:
  - {from: any, to: notify}
  - {from: gather, to: last, condition: "true"}
