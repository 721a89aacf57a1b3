"""Turns a plan into the text of systemd units, and into commands that run as a unit would."""
