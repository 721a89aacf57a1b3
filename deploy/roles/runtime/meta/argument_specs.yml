---
argument_specs:
  main:
    short_description: Build a runtime beside those that the host has
    options:
      runtime_folders: {type: list, elements: str, required: true, description: The folders to make first.}
      runtime_files: {type: dict, required: true, description: Each tool's path on the host and on the controller.}
      runtime_command: {type: list, elements: str, required: true, description: Builds the runtime.}
      runtime_unit: {type: str, required: true, description: The transient unit that runs the command.}
      runtime_pythons: {type: str, required: true, description: Where uv may install a Python.}
      runtime_mark: {type: str, required: true, description: The file that a finished build leaves.}
