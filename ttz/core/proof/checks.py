"""How proof code refuses a proposal."""


class NoProofError(ValueError):
    """A condition of a proof does not hold, so it has nothing to say."""


def check(condition: object, what: str) -> None:
    if not condition:
        raise NoProofError(what)
