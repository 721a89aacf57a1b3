"""DeepSeek-V4's sparse-MLA decode and indexer kernels. docs/tuning-kernels.md has the contract."""

from sglrig_kernels.interface import indexer_logits, sparse_mla_decode

__all__ = ["indexer_logits", "sparse_mla_decode"]
