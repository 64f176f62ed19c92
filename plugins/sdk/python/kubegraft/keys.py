"""Key generation that would take seconds in WebAssembly."""

from typing import Literal

from ._host import current


def generate_rsa(bits: Literal[2048, 3072, 4096] = 2048) -> bytes:
    """A private key as PKCS#8 DER. The host keeps no copy."""
    return current().generate_rsa(bits)
