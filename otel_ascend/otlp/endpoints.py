"""Where each signal goes, read from the standard OTEL_* variables.

Endpoints and headers may hold secrets, so messages name those variables and never their values.
"""

import base64
import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from otel_ascend.errors import UserError
from otel_ascend.otlp.segments import SIGNALS, Signal

if TYPE_CHECKING:
    import ssl

_OTLP_EXPORTERS = {"otlp", "otlp_proto_grpc", "otlp_proto_http"}
_OTHER_EXPORTERS = {"none", "console", "logging", "prometheus", "zipkin"}
# The specification counts the timeout in milliseconds and the Python SDK in seconds. No useful
# timeout is under 200 ms or over 200 s, so the size of the number tells which was meant.
_SECONDS_BELOW = 200
_LONGEST_TIMEOUT = 3600.0


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files, which are read anew for each connection so that they can rotate."""

    authority: str | None = None
    certificate: str | None = None
    key: str | None = None

    def context(self) -> "ssl.SSLContext":
        import ssl

        context = ssl.create_default_context(cafile=self.authority)
        if self.certificate:
            # Without a password, OpenSSL would ask for an encrypted key's on the job's terminal.
            context.load_cert_chain(self.certificate, self.key, password="")
        return context


@dataclass(frozen=True)
class Endpoint:
    protocol: str  # "grpc" or "http/protobuf"
    address: str  # host:port
    tls: Tls | None
    gzip: bool
    timeout: float  # seconds
    path: str = field(repr=False)  # with the query; HTTP only
    headers: Mapping[str, str] = field(repr=False)

    @property
    def origin(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.address}"

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\]):\d+", self.address))

    def redact(self, text: str) -> str:
        """Removes our secrets from a backend's words, which may quote the request."""
        secrets = {self.path.partition("?")[2], *self.headers.values()}
        scheme, _, credentials = self.headers.get("authorization", "").partition(" ")
        if scheme == "Basic":
            with contextlib.suppress(ValueError):
                secrets.add(base64.b64decode(credentials).decode())
        words = {word for secret in secrets for word in re.split(r"[\s:=&]", secret)}
        for word in sorted(words | secrets, key=len, reverse=True):
            if len(word) > 3:  # a shorter one, such as a tenant's number, is in any text
                text = text.replace(word, "***")
        return text


class _Variable(NamedTuple):
    name: str
    value: str

    def choice(self, default: str, *options: str) -> str:
        value = self.value.lower() or default
        if value not in options:
            raise UserError(f"{self.name} must be {' or '.join(options)}, not {self.value!r}")
        return value


@dataclass
class _Variables:
    """One signal's view of the environment, in which its own variable beats the general one."""

    environ: Mapping[str, str] = field(repr=False)
    signal: Signal

    def __getitem__(self, option: str) -> _Variable:
        for scope in (f"{self.signal.upper()}_", ""):
            name = f"OTEL_EXPORTER_OTLP_{scope}{option}"
            if value := self.environ.get(name, "").strip():
                break
        return _Variable(name, value)


def load_endpoints(environ: Mapping[str, str]) -> dict[Signal, Endpoint]:
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return {}
    views = (_Variables(environ, signal) for signal in SIGNALS)
    return {view.signal: _endpoint(view) for view in views if _is_exported(view)}


def _is_exported(variables: _Variables) -> bool:
    if not variables["ENDPOINT"].value:
        return False
    name = f"OTEL_{variables.signal.upper()}_EXPORTER"
    value = variables.environ.get(name, "")
    exporters = set(value.lower().replace(",", " ").split())
    if not exporters or exporters & _OTLP_EXPORTERS:
        return True
    if exporters <= _OTHER_EXPORTERS:
        return False
    raise UserError(f"{name} must be otlp or none, not {value!r}")


def _endpoint(variables: _Variables) -> Endpoint:
    url = _url(variables)
    secure = url.scheme == "https"
    host = f"[{url.hostname}]" if ":" in str(url.hostname) else url.hostname
    path = url.path or "/"
    if variables["ENDPOINT"].name == "OTEL_EXPORTER_OTLP_ENDPOINT":
        path = f"{path.rstrip('/')}/v1/{variables.signal}"
    headers = _headers(variables["HEADERS"])
    if url.username is not None:
        credentials = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
        headers.setdefault("authorization", f"Basic {base64.b64encode(credentials).decode()}")
    usual_protocol = "grpc" if url.port == 4317 else "http/protobuf"
    return Endpoint(
        protocol=variables["PROTOCOL"].choice(usual_protocol, "grpc", "http/protobuf"),
        address=f"{host}:{url.port or (443 if secure else 80)}",
        tls=_tls(variables) if secure else None,
        gzip=variables["COMPRESSION"].choice("none", "gzip", "none") == "gzip",
        timeout=_timeout(variables["TIMEOUT"]),
        path=f"{path}?{url.query}" if url.query else path,
        headers=headers,
    )


def _url(variables: _Variables) -> SplitResult:
    name, text = variables["ENDPOINT"]
    if "://" not in text:
        insecure = variables["INSECURE"].choice("false", "true", "false") == "true"
        text = f"{'http' if insecure else 'https'}://{text}"
    try:
        url = urlsplit(text)
        if (
            url.scheme in ("http", "https")
            and re.fullmatch(r"[\w.:%-]+", url.hostname or "")
            and url.port != 0
            and text.isprintable()
            and " " not in text
            and "@" not in url.path + url.query + url.fragment  # a password with a bare / ? or #
        ):
            return url
    except ValueError:
        pass
    raise UserError(f"{name} must be an http or https URL, such as http://localhost:4318")


def _headers(variable: _Variable) -> dict[str, str]:
    headers = {}
    for number, entry in enumerate(variable.value.split(","), 1):
        if not entry.strip():
            continue
        name, equals, value = (unquote(part).strip() for part in entry.partition("="))
        if not (equals and re.fullmatch(r"[\w.-]+", name, re.A) and re.fullmatch("[ -~]*", value)):
            raise UserError(
                f"{variable.name} must be name=value pairs in printable ASCII, separated by "
                f"commas, and entry {number} is not"
            )
        headers[name.lower()] = value
    return headers


def _timeout(variable: _Variable) -> float:
    try:
        number = float(variable.value or 10_000)
    except ValueError:
        number = math.nan
    if not number >= 0:
        raise UserError(f"{variable.name} must be a number of milliseconds, not {variable.value!r}")
    seconds = number if number < _SECONDS_BELOW else number / 1000
    return min(seconds or math.inf, _LONGEST_TIMEOUT)


def _tls(variables: _Variables) -> Tls:
    authority, certificate, key = files = [
        variables[option] for option in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")
    ]
    for name, path in (file for file in files if file.value):
        if "-----BEGIN" in path:
            raise UserError(f"{name} must be the path of a PEM file, not its content")
        try:
            open(path, "rb").close()
        except OSError as error:
            raise UserError(f"{name}: cannot read {path}: {error.strerror}") from None
    if key.value and not certificate.value:
        raise UserError(f"{key.name} is set, so {certificate.name} must be too")
    if authority.value:
        problem = f"{authority.name}: {authority.value} holds no PEM certificate"
        _check(Tls(authority.value), problem)
    tls = Tls(*(file.value or None for file in files))
    if certificate.value:
        problem = f"{certificate.name} and {key.name} must be a PEM certificate and its own key"
        _check(tls, f"{problem}, unencrypted")
    return tls


def _check(tls: Tls, problem: str) -> None:
    try:
        tls.context()
    except OSError:
        raise UserError(problem) from None
