"""The HTTP server: what it offers, and to whom."""

import ipaddress
import logging
import socket
from collections.abc import Callable
from contextlib import closing
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

import msgspec
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from delta.dashboard import routes
from delta.dashboard.plotly_figure import Json
from delta.dashboard.run_cache import RunCache
from delta.errors import DeltaError, InputError, NoSuchRunError, StoreError
from delta.runtime.stop import Stop
from delta.storage import store_at

log = logging.getLogger(__name__)

HEADERS = {
    # Plotly styles its own elements, and draws images as data. No other site can be reached.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
MAX_CONNECTIONS = 200


def serve(where: str, host: str, port: int, stop: Stop, announce: Callable[[str], None]) -> None:
    """Until it is stopped."""
    with closing(store_at(where)) as store, _listen(host, port) as listener:
        run_cache = RunCache(store)
        n_runs = len(run_cache.runs())
        address, port = listener.getsockname()[:2]
        is_local = ipaddress.ip_address(address).is_loopback
        if not is_local:
            log.warning("there is no password: whoever reaches port %d can see every run", port)
        options = uvicorn.Config(
            _app(run_cache, is_local),
            log_level="warning",
            lifespan="off",
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(options)

        def run() -> None:
            try:
                server.run([listener])
            finally:
                stop.trip(DeltaError("the web server has ended: see above, and start it again"))

        # On the main thread, uvicorn would take the signals.
        (thread := Thread(target=run, name="http")).start()
        try:
            log.info("serving %s, with %d runs so far; Ctrl-C ends it", store, n_runs)
            announce(
                f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
            )
            stop.wait()
        finally:
            server.should_exit = True
            thread.join()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {host}, port {port} ({cause}): choose another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _app(run_cache: RunCache, is_local: bool) -> Starlette:
    def route(answer: Callable[[RunCache, routes.Query], Json]) -> Route:
        def respond(request: Request) -> Response:
            try:
                return _json(answer(run_cache, request.query_params))
            except NoSuchRunError as error:
                return _json({"error": str(error)}, 404)
            except InputError as error:
                return _json({"error": str(error)}, 400)
            except StoreError as error:
                return _json({"error": str(error)}, 503)

        return Route(f"/api/{answer.__name__}", respond)

    async def guard(request: Request, proceed: RequestResponseEndpoint) -> Response:
        # Another site's page can point a name of its own at the loopback address.
        if is_local and not _is_loopback(request.headers.get("host", "")):
            response = _json({"error": "that is not this server's name: use localhost"}, 400)
        else:
            response = await proceed(request)
        response.headers.update(HEADERS)
        if request.url.path == "/plotly.js":  # a browser also keeps what it has compiled
            response.headers["Cache-Control"] = "max-age=86400"
        return response

    script = _plotly_script()
    api = routes.runs, routes.run, routes.views, routes.modes, routes.frame
    page = StaticFiles(directory=str(files("delta.dashboard") / "page"), html=True)
    return Starlette(
        routes=[
            *map(route, api),
            Route("/plotly.js", lambda _: FileResponse(script)),
            Mount("/", page),
        ],
        middleware=[Middleware(BaseHTTPMiddleware, guard)],
    )


def _json(content: Json, status: int = 200) -> Response:
    return Response(
        msgspec.json.encode(content, enc_hook=np.generic.item), status, None, "application/json"
    )


def _is_loopback(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


def _plotly_script() -> Path:
    """The package is needed for this file alone, so it is not imported."""
    if (spec := find_spec("plotly")) and spec.origin:
        return Path(spec.origin).parent / "package_data/plotly.min.js"
    raise InputError("the dashboard needs the package plotly: install it")
