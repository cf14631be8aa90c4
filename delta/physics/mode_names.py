"""Names a mode by its numbers, as far as they are certain."""

from math import isnan

# The other integers must be this many errors away from the fitted m.
SURE_SIGMAS = 2.5


def name_of_numbers(m: float | None, m_error: float | None, n: int | None) -> str:
    """Return "2/1", "m = 2", "n = 1" or "". The signs, which tell the direction, are left out."""
    whole = None
    if m is not None and m_error is not None and not isnan(m):
        whole = abs(round(m)) if 1 - abs(m - round(m)) > SURE_SIGMAS * m_error else None
    if whole is None:
        return "" if n is None else f"n = {abs(n)}"
    return f"m = {whole}" if n is None else f"{whole}/{abs(n)}"
