---
argument_specs:
  main:
    short_description: Delete runtimes
    options:
      prune_folder: {type: str, required: true, description: The folder that holds the runtimes.}
      prune_files_folder: {type: str, required: true, description: The folder that holds the small files.}
      prune_mark: {type: str, required: true, description: The name of the file that marks one as complete.}
      prune_kept: {type: list, elements: str, required: true, description: The names of those that stay.}
