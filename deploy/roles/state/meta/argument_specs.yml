---
argument_specs:
  main:
    short_description: Write a host's state
    options:
      state_path: {type: str, required: true, description: The state's file.}
      state_text: {type: str, required: true, description: Its new content.}
