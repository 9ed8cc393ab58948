"""The real backends on a loopback address of their own, run from collector-config's files."""

import json
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme
import urllib3
import yaml

from tests.support import ROOT, environment, wait_until

CONFIG = ROOT / "collector-config"
PINNED = os.environ.get("STACK") == "pinned"
_FOLDERS = [".tools/pinned/bin"] * PINNED + [".tools/stack/bin", ".tools"]


def tool(name):
    found = shutil.which(name, path=os.pathsep.join(str(ROOT / folder) for folder in _FOLDERS))
    assert found, f"{name} is missing; `make test-stack` installs it"
    return found


def output(name, *arguments, env=None):
    done = subprocess.run(
        [tool(name), *map(str, arguments)],
        env=environment(**env or {}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write_secrets(folder, address):
    folder.mkdir()
    authority = trustme.CA()
    server = authority.issue_cert(address)
    authority.cert_pem.write_to_path(folder / "ca.crt")
    server.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    server.private_key_pem.write_to_path(folder / "tls.key")
    (folder / "token").write_text(secrets.token_hex() + "\n")
    return folder


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.notifications.append(json.loads(body))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Stack:
    """Programs are added by name. Each can be stopped, and started again on the same port."""

    def __init__(self, folder):
        self.folder = folder
        # Outgoing connections come from 127.0.0.1, so none takes a stopped program's port.
        self.address = "127." + ".".join(str(random.SystemRandom().randint(2, 250)) for _ in "xyz")
        self.secrets = write_secrets(folder / "secrets", self.address)
        self.processes, self.notifications = {}, []
        self._ports, self._commands, self._collectors = {}, {}, []
        self._webhook = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.stop(name, signal.SIGKILL)
        if self._webhook:
            self._webhook.shutdown()
            self._webhook.server_close()

    def port(self, name):
        while name not in self._ports:
            with socket.create_server((self.address, 0)) as listener:
                if (port := listener.getsockname()[1]) not in self._ports.values():
                    self._ports[name] = port
        return self._ports[name]

    def at(self, name):
        return f"{self.address}:{self.port(name)}"

    def _add(self, name, program, *arguments, **env):
        self._commands[name] = [tool(program), *map(str, arguments)], environment(**env)

    def _add_collector(self, name, tier, files, **env):
        self._collectors.append({"targets": [self.at(f"{name} metrics")], "labels": {"tier": tier}})
        self._add(
            name,
            "otelcol",
            *(f"--config={CONFIG / 'collector' / file}" for file in files),
            LISTEN_HOST=self.address,
            METRICS_HOST=self.address,
            GRPC_PORT=self.port(name),
            HTTP_PORT=self.port(f"{name} http"),
            METRICS_PORT=self.port(f"{name} metrics"),
            QUEUE_DIR=self.folder / f"{name}-queue",
            SECRETS_DIR=self.secrets,
            **env,
        )

    def add_gateway(self, name="gateway"):
        self._add_collector(
            name,
            "gateway",
            ["gateway.yaml", "gateway-secure.yaml"],
            QUEUED_ADDRESS=self.at(f"{name} queued"),
            TRACES_ENDPOINT=f"http://{self.at('traces')}",
            EVENTS_URL=f"http://{self.at('events')}/insert/opentelemetry/v1/logs",
            REMOTE_WRITE_URL=f"http://{self.at('prometheus')}/api/v1/write",
        )

    def add_node(self, name="node", gateway="gateway"):
        self._add_collector(name, "node", ["node.yaml"], GATEWAY_ENDPOINT=self.at(gateway))

    def add_stores(self, keep_traces=True):
        """After the Collectors, which Prometheus scrapes."""
        self._add_prometheus()
        self._add_alertmanager()
        if keep_traces:
            self._add_jaeger()
        else:
            self._add_trace_sink("file", {"path": os.devnull, "format": "proto"})
        storage = f"-storageDataPath={self.folder / 'events'}"
        self._add("events", "victoria-logs", f"-httpListenAddr={self.at('events')}", storage)

    def _add_prometheus(self):
        folder = shutil.copytree(CONFIG / "prometheus", self.folder / "prometheus")
        alertmanagers = [{"targets": [self.at("alertmanager")]}]
        (folder / "targets/alertmanagers.yml").write_text(json.dumps(alertmanagers))
        (folder / "targets/collectors.yml").write_text(json.dumps(self._collectors))
        self._add(
            "prometheus",
            "prometheus",
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.at('prometheus')}",
            "--web.enable-remote-write-receiver",
            "--enable-feature=exemplar-storage",
        )

    def _add_alertmanager(self):
        self._webhook = ThreadingHTTPServer((self.address, self.port("webhook")), _Webhook)
        self._webhook.notifications = self.notifications
        threading.Thread(target=self._webhook.serve_forever, daemon=True).start()
        config = yaml.safe_load((CONFIG / "alertmanager/alertmanager.yml").read_text())
        for receiver in config["receivers"]:
            receiver["webhook_configs"] = [{"url": f"http://{self.at('webhook')}"}]
        (self.folder / "alertmanager.yml").write_text(json.dumps(config))
        self._add(
            "alertmanager",
            "alertmanager",
            f"--config.file={self.folder / 'alertmanager.yml'}",
            f"--storage.path={self.folder / 'alerts'}",
            f"--web.listen-address={self.at('alertmanager')}",
            "--cluster.listen-address=",
        )

    def _add_jaeger(self):
        if PINNED:
            self._add(
                "jaeger",
                "jaeger",
                f"--config={CONFIG / 'jaeger/jaeger.yaml'}",
                LISTEN_HOST=self.address,
                GRPC_PORT=self.port("traces"),
                PAGE_PORT=self.port("jaeger"),
                QUERY_PORT=self.port("jaeger query"),
                MAX_TRACES=20_000,
                OTEL_TRACES_SAMPLER="always_off",  # else it traces its own queries
            )
            return
        unused = ["collector.http-server.", "query.grpc-server.", "admin.http.", "http-server."]
        unused += [f"processor.{n}.server-" for n in ("jaeger-compact", "jaeger-binary")]
        unused += ["processor.zipkin-compact.server-"]
        self._add(
            "jaeger",
            "jaeger-all-in-one",
            f"--query.http-server.host-port={self.at('jaeger')}",
            f"--collector.grpc-server.host-port={self.at('jaeger spans')}",
            f"--reporter.grpc.host-port={self.at('jaeger spans')}",
            "--collector.queue-size=1000000",  # it drops what does not fit
            *(f"--{prefix}host-port={self.at(prefix)}" for prefix in unused),
            JAEGER_DISABLED="true",
        )
        # This Jaeger is older than OTLP, so a Collector translates for it.
        self._add_trace_sink("jaeger", {"endpoint": self.at("jaeger spans")})

    def _add_trace_sink(self, exporter, settings):
        config = {
            "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": self.at("traces")}}}},
            "exporters": {exporter: settings},
            "service": {
                "pipelines": {"traces": {"receivers": ["otlp"], "exporters": [exporter]}},
                "telemetry": {"metrics": {"level": "none"}},
            },
        }
        (self.folder / "traces.yaml").write_text(json.dumps(config))
        self._add("traces", "otelcol", f"--config={self.folder / 'traces.yaml'}")

    def start(self, *names):
        """All, unless some are named."""
        names = names or list(self._commands)
        for name in names:
            command, env = self._commands[name]
            with (self.folder / f"{name}.log").open("a") as log:
                self.processes[name] = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        for name in names:
            wait_until(lambda name=name: self._is_ready(name), 120)

    def _is_ready(self, name):
        assert self.processes[name].poll() is None, (self.folder / f"{name}.log").read_text()
        with socket.socket() as probe:
            if probe.connect_ex((self.address, self.port(name))):
                return False
        ready = f"http://{self.at(name)}/-/ready"
        return name != "prometheus" or urllib3.request("GET", ready, timeout=60).status == 200

    def stop(self, name, how=signal.SIGTERM):
        process = self.processes.pop(name)
        process.send_signal(how)
        process.wait()

    def get(self, name, path, **fields):
        answer = urllib3.request("GET", f"http://{self.at(name)}{path}", fields=fields, timeout=120)
        assert answer.status == 200, (fields, answer.data)
        return answer

    def query(self, text):
        return self.get("prometheus", "/api/v1/query", query=text).json()["data"]["result"]

    def events(self, text):
        lines = self.get("events", "/select/logsql/query", query=text).data.splitlines()
        return [json.loads(line) for line in lines]

    def traces(self, service, **fields):
        span = {"start": 1, "end": int((time.time() + 60) * 1e6), "limit": 20_000}
        return self.get("jaeger", "/api/traces", service=service, **span | fields).json()["data"]
