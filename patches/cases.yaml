# What patched SGLang must do. docs/upgrading.md#cases explains the keys.

# Whether it thinks
- {id: default, thinking: true, prefix: absolute}
- {id: effort-none, request: {reasoning_effort: none}, thinking: false}
- {id: effort-unknown, request: {reasoning_effort: banana}, status: 400}
- {id: kwargs-effort-none, request: {chat_template_kwargs: {reasoning_effort: none}}, thinking: false}
- {id: kwargs-effort-unknown, request: {chat_template_kwargs: {reasoning_effort: banana}}, status: 400}
- {id: kwargs-off, request: {chat_template_kwargs: {thinking: false}}, thinking: false}
- {id: kwargs-enable-off, request: {chat_template_kwargs: {enable_thinking: false}}, thinking: false}
- {id: kwargs-text-off, request: {chat_template_kwargs: {thinking: "false"}}, thinking: false}
- {id: kwargs-zero, request: {chat_template_kwargs: {enable_thinking: 0}}, thinking: false}
- {id: kwargs-null, request: {chat_template_kwargs: {thinking: null}}, thinking: true}
- {id: kwargs-nonsense, request: {chat_template_kwargs: {thinking: perhaps}}, status: 400}
- {id: type-disabled, request: {thinking: {type: disabled}}, thinking: false}
- {id: switch-outranks-effort, request: {thinking: {type: disabled}, reasoning_effort: high}, thinking: false}
- {id: switch-outranks-none, request: {thinking: {type: enabled}, reasoning_effort: none}, thinking: true}
- {id: reasoning-object-off, request: {reasoning: {enabled: false}}, thinking: false}
- {id: output-config-none, request: {output_config: {effort: none}}, thinking: false}
- id: contradiction
  request: {thinking: {type: enabled}, chat_template_kwargs: {thinking: false}}
  status: 400
  error_has: [thinking.type, chat_template_kwargs.thinking]
- {id: responses-default, api: responses, thinking: true}
- {id: responses-none, api: responses, request: {reasoning: {effort: none}}, thinking: false}
- {id: messages-default, api: messages, thinking: true}
- {id: messages-disabled, api: messages, request: {thinking: {type: disabled}}, thinking: false}
- {id: qwen-default, model: qwen, thinking: true}
- {id: qwen-type-disabled, model: qwen, request: {thinking: {type: disabled}}, thinking: false}
- {id: qwen-effort-none, model: qwen, request: {output_config: {effort: none}}, thinking: false}

# The server's default
- {id: server-off, env: &off {SGLANG_DEFAULT_THINKING: "0"}, thinking: false}
- {id: server-off-effort-on, env: *off, request: {reasoning_effort: high}, thinking: true}
- {id: server-off-adaptive, env: *off, request: {thinking: {type: adaptive}}, thinking: true}
- {id: server-off-summary-is-no-effort, env: *off, request: {reasoning: {summary: auto}}, thinking: false}
- id: server-env-on
  env: {SGLANG_DEFAULT_THINKING: "1"}
  request: {response_format: {type: json_schema, json_schema: {name: x, schema: {type: object}}}}
  answer: '{"a": 1}'
  thinking: true
- {id: server-flag-off, flags: &flag {default_chat_template_kwargs: {enable_thinking: false}}, thinking: false}
- {id: server-flag-yields, flags: *flag, request: {output_config: {effort: low}}, thinking: true, prefix: none}
- {id: server-tier, env: {SGLANG_DSV4_REASONING_EFFORT: max}, thinking: true, prefix: beyond}
- id: a-begun-answer-goes-on
  request: {continue_final_message: true, messages: [{role: user, content: hi}, {role: assistant, content: Good}]}
  output: " morning"
  content: " morning"
  reasoning: ""
  prompt_has: [</think>Good]
- id: a-begun-answer-stays-an-answer-when-asked-to-think
  request:
    reasoning_effort: high
    continue_final_message: true
    messages: [{role: user, content: hi}, {role: assistant, content: Good}]
  output: " morning"
  content: " morning"

# The effort's prefix
- {id: effort-minimal, request: {reasoning_effort: minimal}, thinking: true, prefix: none}
- {id: effort-medium, request: {reasoning_effort: medium}, thinking: true, prefix: absolute}
- {id: effort-xhigh, request: {reasoning_effort: xhigh}, thinking: true, prefix: absolute}
- {id: effort-max, request: {reasoning_effort: max}, thinking: true, prefix: beyond}
- {id: reasoning-object-max, request: {reasoning: {effort: max}}, thinking: true, prefix: beyond}
- {id: output-config-xhigh, request: {output_config: {effort: xhigh}}, thinking: true, prefix: absolute}
- {id: off-has-no-prefix, request: {thinking: {type: disabled}, reasoning_effort: max}, prefix: none}
- {id: original-default, model: original, thinking: true, prefix: none}
- {id: original-medium, model: original, request: {reasoning_effort: medium}, thinking: true, prefix: none}
- {id: original-max, model: original, request: {reasoning_effort: max}, thinking: true, prefix: absolute}

# The conversation
- id: trailing-system-opens-a-turn
  request: {messages: [{role: user, content: FIRST}, {role: system, content: REMINDER}]}
  thinking: true
  prompt_has: [FIRST, <system-reminder>REMINDER</system-reminder>]
- id: responses-later-system-keeps-its-place
  api: responses
  request:
    input: &later [{role: user, content: FIRST}, {role: system, content: REMINDER}, {role: user, content: SECOND}]
  prompt_has: &in-place [FIRST, <system-reminder>REMINDER</system-reminder>, SECOND]
- {id: messages-later-system-keeps-its-place, api: messages, request: {messages: *later}, prompt_has: *in-place}
- {id: qwen-later-system, model: qwen, request: {messages: *later}, prompt_has: *in-place}
- id: developer-message-survives
  request:
    messages:
      - {role: developer, content: RULES}
      - {role: user, content: FIRST}
      - {role: assistant, content: ok}
      - {role: user, content: SECOND}
  prompt_has: [RULES, FIRST, SECOND]
- id: qwen-developer-role
  model: qwen
  request: {messages: [{role: developer, content: RULES}, {role: user, content: FIRST}]}
  prompt_has: [RULES, FIRST]
- id: reasoning-sent-back-under-its-other-name
  tools: true
  request:
    messages:
      - {role: user, content: hi}
      - &calls
        role: assistant
        content: null
        reasoning: EARLIER
        tool_calls: [{id: c1, type: function, function: {name: bash, arguments: '{"command": "ls"}'}}]
      - &result {role: tool, tool_call_id: c1, content: RESULT}
  prompt_has: [EARLIER, RESULT]
- id: qwen-reminder-keeps-the-reasoning
  model: qwen
  tools: true
  request: {messages: [{role: user, content: hi}, *calls, *result, {role: system, content: REMINDER}]}
  prompt_has: [EARLIER, RESULT, REMINDER]
- id: text-parts-stay-apart
  request: {messages: [{role: user, content: [{type: text, text: FIRST}, {type: text, text: SECOND}]}]}
  prompt_has: ["FIRST\n\nSECOND"]
- id: a-greeting-opens-its-turn
  request: {messages: [{role: assistant, content: HELLO}, {role: user, content: hi}]}
  prompt_has: [<｜Assistant｜></think>HELLO]
- id: a-call-without-arguments
  request:
    messages:
      - {role: user, content: hi}
      - {role: assistant, tool_calls: [{id: c1, type: function, function: {name: bash, arguments: "{}"}}]}
      - *result
  prompt_has: ["name=\"bash\">\n</｜DSML｜invoke>"]
- id: tool-schemas-as-deepseek-writes-them
  tools: true
  prompt_has: ['{"name": "bash", "description": "Runs a command", "parameters": {', "}}}\n\nYou MUST"]
- id: user-interrupts-a-call
  tools: true
  request: {messages: [{role: user, content: hi}, *calls, {role: user, content: STOP}]}
  prompt_has: [STOP]
- id: a-result-without-its-call
  request: {messages: [{role: user, content: hi}, *result]}
  prompt_has: [RESULT]
- id: results-of-an-interrupted-turn-keep-their-order
  request:
    messages:
      - {role: user, content: hi}
      - role: assistant
        tool_calls:
          - {id: a, type: function, function: {name: bash, arguments: "{}"}}
          - {id: b, type: function, function: {name: bash, arguments: "{}"}}
          - {id: c, type: function, function: {name: bash, arguments: "{}"}}
      - {role: tool, tool_call_id: b, content: SECOND}
      - {role: tool, tool_call_id: a, content: FIRST}
  prompt_has: [FIRST, SECOND]
- id: dotted-tool-name
  request: {tools: [{type: function, function: {name: fs.read, parameters: {type: object}}}]}
  prompt_has: [fs.read]
- id: empty-parameters
  request: {tools: [{type: function, function: {name: clock_now, parameters: {}}}]}
  prompt_has: [clock_now]
- {id: json-object-unannounced, request: {response_format: {type: json_object}}, answer: '{"a": 1}', thinking: true}
- id: schema-of-a-string
  request: {response_format: {type: json_schema, json_schema: {name: x, schema: {type: string}}}}
  answer: '"yes"'
  thinking: true
- id: responses-schema-of-a-number
  api: responses
  request: {text: {format: {type: json_schema, name: x, schema: {type: number}}}}
  answer: "42"
  thinking: true

# Tool calls
- id: indentation-survives
  tools: true
  output: |-
    R</think>

    <D:tool_calls>
    <D:invoke name="bash">
    <D:parameter name="command" string="true">    pass
    </D:parameter>
    </D:invoke>
    </D:tool_calls>
  calls: [[bash, {command: "    pass\n"}]]
- id: arguments-are-always-json
  tools: true
  output: |-
    R</think>

    <D:tool_calls>
    <D:invoke name="bash">
    <D:parameter name="command" string="false">ls -la</D:parameter>
    <D:parameter name="timeout" string="false">NaN</D:parameter>
    <D:parameter name="items" string="false">[1, "two"]</D:parameter>
    </D:invoke>
    </D:tool_calls>
  calls: [[bash, {command: ls -la, timeout: NaN, items: [1, two]}]]
- id: markup-in-an-argument-survives
  tools: true
  output: |-
    R</think>

    <D:tool_calls>
    <D:invoke name="bash">
    <D:parameter name="command" string="true">echo '<think></think></D:invoke>'</D:parameter>
    </D:invoke>
    </D:tool_calls>
  calls: [[bash, {command: "echo '<think></think></｜DSML｜invoke>'"}]]
- id: qwen-arguments-are-not-guessed
  model: qwen
  tools: true
  output: |-
    R
    </think>

    <tool_call>
    <function=bash>
    <parameter=command>
    null
    </parameter>
    <parameter=timeout>
    soon
    </parameter>
    <parameter=items>
    ['a', None]
    </parameter>
    </function>
    </tool_call>
  calls: [[bash, {command: "null", timeout: soon, items: [a, null]}]]
- id: qwen-markup-in-an-argument-survives
  model: qwen
  tools: true
  output: "R</think><tool_call>\n<function=bash>\n<parameter=command>\n<parameter=x>\n</function>\n</parameter>\n</function>\n</tool_call>"
  calls: [[bash, {command: "<parameter=x>\n</function>"}]]
- id: qwen-leaves-out-closing-tags
  model: qwen
  tools: true
  output: "R</think><tool_call>\n<function=bash>\n<parameter=command>\nls\n<parameter=timeout>\n5\n</function>\n</tool_call>"
  calls: [[bash, {command: ls, timeout: 5}]]

# Output that was cut off
- id: half-an-argument-is-no-call
  tools: true
  output: &half "R</think>\n\n<D:tool_calls>\n<D:invoke name=\"bash\">\n<D:parameter name=\"command\" string=\"true\">rm -r build"
  cut_off: true
- {id: a-stop-string-closes-no-call, tools: true, output: *half, finish: stop-string, cut_off: true}
- {id: the-limit-closes-no-call, tools: true, output: *half, finish: length, cut_off: true}
- id: qwen-half-an-argument-is-no-call
  model: qwen
  tools: true
  output: "R</think>\n\n<tool_call>\n<function=bash>\n<parameter=command>\nrm -r build"
  cut_off: true
- id: qwen-takes-back-a-cut-off-call
  model: qwen
  tools: true
  request:
    messages:
      - {role: user, content: hi}
      - {role: assistant, tool_calls: [{id: c1, type: function, function: {name: bash, arguments: '{"command": "rm'}}]}
      - {role: user, content: AGAIN}
  prompt_has: [AGAIN]

# Where the thought ends
- {id: answer-without-closing-think, output: Good morning, content: Good morning}
- {id: qwen-answer-without-closing-think, model: qwen, output: Good morning, content: Good morning}
- {id: a-thought-at-the-limit, output: Good, finish: length, reasoning: Good, content: ""}
- {id: a-thought-at-a-stop-string, output: Good, finish: stop-string, reasoning: Good, content: ""}
- id: a-thought-at-a-stop-token
  api: chat
  request: {stop_token_ids: [0]}
  output: Good
  finish: stop-token
  reasoning: Good
  content: ""
- {id: an-empty-answer-stays-empty, output: R</think>, reasoning: R, content: ""}
- id: call-without-closing-think
  tools: true
  output: &unclosed "R\n\n<D:tool_calls>\n<D:invoke name=\"bash\">\n</D:invoke>\n</D:tool_calls>"
  reasoning: R
  content: ""
  calls: [[bash, {}]]
- {id: a-draft-at-the-limit-is-no-call, tools: true, output: *unclosed, finish: length, content: "", calls: []}
- id: a-drafted-call-does-not-fire
  tools: true
  output: "R\n\n<D:tool_calls>\n<D:invoke name=\"bash\">\n</D:invoke>\n</D:tool_calls>\nNo.</think>ANSWER"
  content: ANSWER
  calls: []
- id: qwen-names-the-tag-while-thinking
  model: qwen
  tools: true
  output: "the <tool_call> tag is not needed\n</think>\n\nANSWER"
  content: ANSWER
  calls: []
- id: qwen-names-the-tag-and-then-calls
  model: qwen
  tools: true
  output: "I write <tool_call> now\n<tool_call>\n<function=bash>\n</function>\n</tool_call>"
  reasoning: I write <tool_call> now
  calls: [[bash, {}]]
- id: qwen-answer-names-the-think-tag
  model: qwen
  output: "R\n</think>\n\nIt opens with <think> always"
  content: It opens with <think> always

- {id: cpu-prefill, probe: cpu_prefill}
