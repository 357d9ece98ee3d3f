"""The arithmetic of an access key."""

from retoma_simulators.sefaz import states


def check_digit(body: str) -> str:
    total = sum((ord(character) - 48) * (2 + place % 8) for place, character in enumerate(reversed(body)))
    return str(total * 10 % 11 % 10)


def natural_key(key: str) -> str:
    """State, issuer, model, series and number: what SEFAZ authorizes only once."""
    return key[:2] + key[6:34]


def is_for_svc(key: str) -> bool:
    return key[34:35] in states.SVCS


def authority_of(key: str) -> str:
    return states.SVCS.get(key[34]) or states.BY_CODE[key[:2]].home
