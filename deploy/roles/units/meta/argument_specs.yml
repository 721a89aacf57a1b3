---
argument_specs:
  main:
    short_description: Write, enable and delete unit files. It starts and stops nothing
    options:
      units_delete: {type: list, elements: str, required: true, description: Unit files and links to delete.}
      units_write: {type: dict, required: true, description: The path and the text of each unit to write.}
      units_link: {type: dict, required: true, description: The path and the target of each link to make.}
