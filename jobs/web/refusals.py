"""How errors become replies."""

from starlette.responses import JSONResponse

from betatrail.stream.errors import BetatrailError, NotFoundError, StoreError


class RefusedError(BetatrailError):
    """A refusal that only HTTP has."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


STATUS: dict[type, int] = {NotFoundError: 404, StoreError: 503}
RETRY = {"Retry-After": "1"}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: RETRY, 503: RETRY}


def refusal(error: BetatrailError) -> JSONResponse:
    status = error.status if isinstance(error, RefusedError) else STATUS.get(type(error), 400)
    detail = str(error).encode(errors="replace").decode()
    return JSONResponse({"detail": detail}, status, HEADERS.get(status))
