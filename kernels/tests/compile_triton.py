"""python compile_triton.py SM FOLDER: writes each Triton kernel's cubin, and prints its shared bytes.

It is a process of its own, because Triton cannot compile where it interprets.
"""

import json
import sys
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget

from sglrig_kernels import triton_attention, triton_indexer

POINTERS = {
    "*bf16": "q out",
    "*u8": "cache cache0 cache1",
    "*i32": "indices0 indices1 lengths lengths0 lengths1 table",
    "*fp32": "sink lse sums weights logits",
    "fp32": "scale",
}


def build(name, kernel, constants, options, **types):
    types = {one: kind for kind, names in POINTERS.items() for one in names.split()} | types
    signature = {one: "constexpr" if one in constants else types.get(one, "i32") for one in kernel.arg_names}
    # As a launch finds them: pointers and byte strides are multiples of 16.
    aligned = {
        (param.num,): [["tt.divisibility", 16]]
        for param in kernel.params
        if not param.do_not_specialize and (signature[param.name][0] == "*" or "stride" in param.name)
    }
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", sm, 32), options)
    (folder / f"{name}.cubin").write_bytes(compiled.asm["cubin"])
    shared[name] = compiled.metadata.shared


sm, folder, shared = int(sys.argv[1]), Path(sys.argv[2]), {}
for split in (False, True):
    constants = {"HEADS": triton_attention.HEADS_PER_BLOCK, "SPLIT": split}
    build(f"attend-{split}", triton_attention.attend_kernel, constants, triton_attention.OPTIONS)
build("merge", triton_attention.merge_kernel, {}, {"num_warps": 4})
build("index", triton_indexer.index_kernel, {"FP8": sm >= 89}, triton_indexer.OPTIONS, q="*u8")
print(json.dumps(shared))
