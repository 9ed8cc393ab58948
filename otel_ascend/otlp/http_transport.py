"""OTLP over HTTP, with protobuf bodies."""

import contextlib
import gzip
import re
import ssl
import time
import urllib.request
from email.utils import mktime_tz, parsedate_tz
from http.client import BadStatusLine, RemoteDisconnected
from typing import Any
from urllib.parse import unquote

import urllib3
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from urllib3 import exceptions

from otel_ascend.otlp import transport
from otel_ascend.otlp.endpoints import Endpoint
from otel_ascend.otlp.segments import Signal
from otel_ascend.otlp.transport import Fate, Outcome

_MAX_ANSWER_BYTES = 1 << 16
_BUSY = {408, 429, 502, 503, 504}
_REFUSED = {400, 409, 413, 422, 500}  # a Collector answers 500 to data that it can never take


class HttpTransport:
    def __init__(self, signal: Signal, endpoint: Endpoint) -> None:
        self._signal, self._endpoint = signal, endpoint
        self._pool = _pool(endpoint)
        self._headers = {
            "user-agent": transport.USER_AGENT,
            **endpoint.headers,
            "content-type": "application/x-protobuf",
            **({"content-encoding": "gzip"} if endpoint.gzip else {}),
        }

    def export(self, request: bytes) -> Outcome:
        try:
            response = self._pool.urlopen(
                "POST",
                self._endpoint.origin + self._endpoint.path,
                body=gzip.compress(request, 1) if self._endpoint.gzip else request,
                headers=self._headers,
                timeout=self._endpoint.timeout,
                retries=False,
                redirect=False,  # would carry the headers to another host
                preload_content=False,
            )
            with response:
                return self._judge(response, response.read(_MAX_ANSWER_BYTES))
        except exceptions.HTTPError as error:
            return _judge_error(error)

    def close(self) -> None:
        self._pool.clear()

    def _judge(self, response: urllib3.BaseHTTPResponse, body: bytes) -> Outcome:
        code = response.status
        if 200 <= code < 300:
            return self._judge_success(body)
        problem, detail = f"answers HTTP {code}", _explanation(body)
        if code in _BUSY:
            delay = _retry_after(response.headers.get("retry-after", ""))
            return Outcome(Fate.BUSY, problem, detail, retry_after=delay)
        if code == 400 and re.search(rb"\b(HTTPS|SSL|TLS)\b", body):  # as Go and nginx put it
            return Outcome(Fate.MISCONFIGURED, problem, detail, transport.CHECK_CONNECTION)
        if code in _REFUSED:
            return Outcome(Fate.REFUSED, f"refused {self._signal} with HTTP {code}", detail)
        if code == 404:
            return transport.unserved(self._signal, "HTTP 404")
        advice = transport.CHECK_HEADERS if code in (401, 403) else transport.CHECK_PROTOCOL
        return Outcome(Fate.MISCONFIGURED, problem, detail, advice)

    def _judge_success(self, body: bytes) -> Outcome:
        response = transport.RESPONSES[self._signal]()
        if not _parse(body, response) and _is_page(body):
            problem = "answers with a web page, not OTLP"
            return Outcome(Fate.MISCONFIGURED, problem, advice=transport.CHECK_ENDPOINT)
        return transport.accepted(self._signal, response)


def _pool(endpoint: Endpoint) -> urllib3.PoolManager:
    context = endpoint.tls.context() if endpoint.tls else None
    proxy = urllib.request.getproxies().get("https" if endpoint.tls else "http")
    if not proxy or endpoint.is_loopback or urllib.request.proxy_bypass(endpoint.address):
        return urllib3.PoolManager(ssl_context=context)
    url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    headers = urllib3.make_headers(proxy_basic_auth=url.auth and unquote(url.auth))
    return urllib3.ProxyManager(url.url, proxy_headers=headers, ssl_context=context)


def _parse(body: bytes, message: Any) -> bool:
    """Some backends answer a protobuf request in JSON."""
    with contextlib.suppress(DecodeError, json_format.ParseError, UnicodeDecodeError):
        if body.startswith(b"{"):
            json_format.Parse(body, message, ignore_unknown_fields=True)
        else:
            message.ParseFromString(body)
        return True
    return False


def _is_page(body: bytes) -> bool:
    return bool(re.search(rb"<[a-z!?][^>]*>", body[:1024], re.IGNORECASE))


def _explanation(body: bytes) -> str:
    status = Status()
    if _parse(body, status) and status.message:
        return str(status.message)
    return "" if _is_page(body) else body.decode(errors="replace")


def _retry_after(text: str) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return mktime_tz(date) - time.time()
    return None


def _judge_error(error: exceptions.HTTPError) -> Outcome:
    cause = error.args[-1]
    if isinstance(error, exceptions.ProxyError):
        return Outcome(Fate.ABSENT, "is not reached through the proxy", advice="check no_proxy")
    if isinstance(error, exceptions.NewConnectionError):
        return transport.unreachable(getattr(error.__cause__, "strerror", None) or "")
    if isinstance(error, exceptions.TimeoutError) or isinstance(cause, TimeoutError):
        return transport.TIMED_OUT
    if isinstance(cause, ssl.SSLCertVerificationError):
        return transport.untrusted(cause.verify_message)
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        return transport.broken_off(Fate.MISCONFIGURED, f"TLS: {cause.reason}")
    if isinstance(cause, BadStatusLine) and not isinstance(cause, RemoteDisconnected):
        return transport.broken_off(Fate.MISCONFIGURED, "its answer is not HTTP/1")
    return transport.broken_off(Fate.BUSY)
