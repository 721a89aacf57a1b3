---
argument_specs:
  main:
    short_description: Carry out one change to a host's units
    options:
      services_stop: {type: list, elements: str, required: true, description: Units to stop.}
      services_delete: {type: list, elements: str, required: true, description: Unit files and links to delete.}
      services_write: {type: dict, required: true, description: The path and the text of each unit to write.}
      services_link: {type: dict, required: true, description: The path and the target of each link to make.}
      services_job: {type: list, elements: str, required: true, description: A command to run before the start.}
      services_start: {type: list, elements: str, required: true, description: Units to start.}
      services_give_back: {type: list, elements: str, required: true, description: Others' units to start.}
