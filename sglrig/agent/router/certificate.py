"""The TLS certificate. A renewed one serves from the next connection on."""

import logging
import ssl

from sglrig.agent.router.keys import version_of


class Certificate:
    def __init__(self, cert: str, key: str) -> None:
        self._files = cert, key
        self._versions = list(map(version_of, self._files))
        self._context = self._loaded()

    def context(self) -> ssl.SSLContext:
        """Keeps the pair that it has while the files do not match, as in the middle of a renewal."""
        if (versions := list(map(version_of, self._files))) != self._versions:
            self._versions = versions
            try:
                self._context = self._loaded()
                logging.info("The certificate %s was read again", self._files[0])
            except OSError as error:
                logging.error("The earlier certificate stays, since %s and %s fail: %s", *self._files, error)
        return self._context

    def _loaded(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(*self._files, password="")  # or OpenSSL would ask for one
        return context
