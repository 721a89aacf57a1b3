"""`sglrig import`: turns hand-made SGLang services into a host file. It reads them, and runs nothing."""
