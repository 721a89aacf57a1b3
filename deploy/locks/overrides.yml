# Pins of SGLang that the package index does not have, and what a CPU lock takes in the place of each.
# An entry holds for any release, commit or wheel with exactly that pin. Without `use`, the package is left out.
# A CUDA lock takes none of these: an older build of a kernel may load, and then compute something else.

sglang-kernel==0.4.12:
  why: The CPU runtime has a shim in its place.
sgl-deep-ep==0.1.3.post2:
  why: It holds only CUDA kernels, for expert parallelism.
sgl-deep-gemm==0.3.0:
  why: It holds only CUDA kernels, for FP8 products.
sgl-fa3==0.1.0.post1:
  why: It holds only CUDA kernels, for attention.
sgl-flash-mla==1.0.5:
  why: It holds only CUDA kernels, for attention.
sgl-deepseek-recipe==0.2.3:
  use: deepseek-recipe==0.2.0
  why: DeepSeek's own package has the same module, and every case passes on it.
tml-renderers==0.4.2:
  use: tml-renderers==0.4.1
  why: Only models that have no profile here use it.
flashinfer-python==0.7.7:
  use: flashinfer-python[cu13]==0.7.6.post1
  why: It needs nccl-extensions 0.2.0, which the index does not have. The CPU runs none of its kernels.
