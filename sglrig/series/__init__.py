"""Maintains the patch series: runs their cases, edits one as commits, and carries one to a new release."""
