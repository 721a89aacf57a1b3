"""What a runtime needs from the operating system, and the Debian or Ubuntu package that gives it."""

# package -> how the probe tells that it is there
_EVERYWHERE = {
    "gcc": "command:gcc",  # for worker/sglrig_worker/loopback.c
    "git": "command:git",
    "libc6-dev": "file:/usr/include/netinet/in.h",
    "libcurl4": "library:libcurl.so.4",
    "libibverbs1": "library:libibverbs.so.1",
    "libnuma1": "library:libnuma.so.1",
}
# Triton and FlashInfer compile their kernels at run time.
_WITH_CUDA = {
    "g++": "command:g++",
    "ibverbs-providers": "library:libmlx5.so.1",
    "numactl": "command:numactl",  # without it, SGLang silently binds no rank to its card's NUMA node
    "python3-dev": "header:Python.h",
}


def system_needs(device: str) -> dict[str, str]:
    return _EVERYWHERE | (_WITH_CUDA if device == "cuda" else {})


def deploy_needs(prometheus: bool, grafana: bool) -> dict[str, str]:
    return (
        {"nftables": "command:nft"}
        | ({"prometheus": "command:prometheus"} if prometheus else {})
        | ({"grafana": "file:/usr/share/grafana/bin/grafana"} if grafana else {})
    )
