---
argument_specs:
  main:
    short_description: Delete what deploys put on a host's disk
    options:
      remove_paths: {type: list, elements: str, required: true, description: "What to delete, in order."}
      remove_root: {type: str, required: true, description: The folder that held them.}
