"""Short hashes for detecting changed inputs."""

import hashlib


def compute_digest(*parts: object) -> str:
    """Hash the `repr` of some values.

    Args:
        *parts: Values with a deterministic `repr`. For a digest that is stored outside the cache, pass only built-in
            types, since the `repr` of a named tuple or a model changes if its class or a field is renamed.

    Returns:
        24 hexadecimal digits.
    """
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
