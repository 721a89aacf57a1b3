"""A light worker in SGLang's place, for the sandbox hosts. It imports neither SGLang nor torch."""
