---
argument_specs:
  main:
    short_description: Copy the agent's bundles and the monitoring's configuration
    options:
      files_folders: {type: list, elements: str, required: true, description: "Their folders, outermost first."}
      files_copies: {type: dict, required: true, description: Each path on the host and its file here.}
