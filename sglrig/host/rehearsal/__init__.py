"""Asks a release's own code what it will decide for each worker, before any card is used."""
