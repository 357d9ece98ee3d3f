"""The arithmetic of an access key."""


def check_digit(body: str) -> str:
    total = sum((ord(character) - 48) * (2 + place % 8) for place, character in enumerate(reversed(body)))
    return str(total * 10 % 11 % 10)


def natural_key(key: str) -> str:
    """State, issuer, model, series and number: what SEFAZ authorizes only once."""
    return key[:2] + key[6:34]
