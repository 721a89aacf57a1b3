---
argument_specs:
  main:
    short_description: Copies the bundle of onhost/ to a host
    options:
      onhost_folders: {type: list, elements: path, required: true, description: Outermost first. The last gets the bundle}
      onhost_bundle: {type: path, required: true, description: The bundle on this machine}
