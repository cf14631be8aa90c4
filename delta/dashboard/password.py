"""The dashboard's optional password, which a browser or curl sends by HTTP Basic authentication."""

import asyncio
import base64
import hashlib
import logging
import secrets
from hmac import compare_digest

from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from delta.runtime.credentials import Credential
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)

PASSWORD = Credential("password", "--password-file", "DELTA_PASSWORD", min_length=8)
DELAY_AFTER_WRONG_S = 0.25
MAX_WAITING = 40  # This leaves most of the server's connections to those who have signed in.
CHALLENGE = {"WWW-Authenticate": 'Basic realm="Delta", charset="UTF-8"'}


class PasswordGuard:
    """A middleware that answers only requests with the password, under any user name.

    Passwords are checked one at a time, and a wrong one delays the next. Delaying only the wrong
    answers would slow nobody who guesses on many connections, and a limit for each address would
    hit the owner too, because all users of a login node have the same one.

    A browser that has given the password gets a cookie with which it skips that queue. The cookie
    does not replace the password, since a browser sends it to every port of the host.
    """

    def __init__(self, password: bytes, port: int, stop: Stop) -> None:
        self._digest = hashlib.sha256(password).digest()
        self._cookie_name = f"delta-{port}"
        self._cookie = secrets.token_hex()
        self._stop = stop
        self._turn = asyncio.Lock()
        self._n_waiting = 0
        self._n_wrong = 0

    async def __call__(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        """Return the answer to a request, or else a refusal."""
        if (guess := _basic_password(request)) is None:
            return _refusal("this dashboard has a password: give it, with any user name")
        cookie = request.cookies.get(self._cookie_name, "")
        if compare_digest(cookie.encode(), self._cookie.encode()):
            if self._is_right(guess):
                return await call_next(request)
            self._cookie = secrets.token_hex()  # A stolen cookie is good for one quick guess.
        if self._n_waiting >= MAX_WAITING:
            error = {"error": "too many wrong passwords are being tried: try again in a moment"}
            return JSONResponse(error, 429, {"Retry-After": "1"})
        if not await self._check_in_turn(guess):
            return _refusal("the password is wrong: give the one that `serve` was started with")
        response = await call_next(request)
        response.set_cookie(self._cookie_name, self._cookie, httponly=True, samesite="strict")
        return response

    def _is_right(self, guess: bytes) -> bool:
        # Digests have one length, so the time does not even reveal the password's.
        return compare_digest(hashlib.sha256(guess).digest(), self._digest)

    async def _check_in_turn(self, guess: bytes) -> bool:
        self._n_waiting += 1
        try:
            async with self._turn:
                if self._stop.reason:  # The queue must not hold up the server's end.
                    return False
                if self._is_right(guess):
                    return True
                self._n_wrong += 1
                if str(self._n_wrong).rstrip("0") == "1":  # The 1st, the 10th, the 100th ...
                    log.warning("requests with a wrong password so far: %d", self._n_wrong)
                await asyncio.sleep(DELAY_AFTER_WRONG_S)
                return False
        finally:
            self._n_waiting -= 1


def _basic_password(request: Request) -> bytes | None:
    """Return the password in a request's Authorization header, or None if it has none."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        return base64.b64decode(encoded).partition(b":")[2]
    except ValueError:
        return None


def _refusal(error: str) -> Response:
    return JSONResponse({"error": error}, 401, CHALLENGE)
