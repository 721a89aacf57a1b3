---
argument_specs:
  main:
    short_description: Install system packages, and add the service user
    options:
      host_packages: {type: list, elements: str, required: true, description: The packages that the host lacks.}
      host_daemons: {type: list, elements: str, required: true, description: The units that those bring.}
      host_user: {type: str, required: true, description: The account that the services run as.}
      host_home: {type: str, required: true, description: "Its home, for weights and compile caches."}
