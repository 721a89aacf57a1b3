"""Patches and deploys SGLang on Blackwell and Ampere workstations."""

from sglrig import compat

compat.install()
