"""SGLang imports each module here, because SGLANG_EXTERNAL_MODEL_PACKAGE names this package."""
