"""Patches and deploys SGLang on Blackwell and Ampere workstations."""
