---
argument_specs:
  main:
    short_description: Install system packages, and add the service users
    options:
      host_packages: {type: list, elements: str, required: true, description: The packages that the host lacks.}
      host_daemons: {type: list, elements: str, required: true, description: The units that those bring.}
      host_unpacked: {type: list, elements: str, required: true, description: Packages to unpack and not install.}
      host_unpacked_folder: {type: str, required: true, description: Where their files go.}
      host_user: {type: str, required: true, description: The account of the workers and the monitoring.}
      host_router_user: {type: str, required: true, description: The account of the router.}
      host_home: {type: str, required: true, description: "Its home, for weights and compile caches."}
