"""Replays agents' conversations on SGLang's own prefix cache, at the pool sizes of a rehearsed worker."""
