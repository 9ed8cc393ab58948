"""Each shipped file, by the program or the schema that it is for."""

import json
import re
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from tests.stack import grafana
from tests.stack.programs import CONFIG, output, write_secrets
from tests.support import ROOT

pytestmark = pytest.mark.stack


@pytest.mark.parametrize(
    "files", [["node.yaml"], ["gateway.yaml"], ["gateway.yaml", "gateway-secure.yaml"]]
)
def test_the_collector_takes_its_config(tmp_path, files):
    env = dict.fromkeys(["TRACES_ENDPOINT", "EVENTS_URL", "REMOTE_WRITE_URL"], "http://127.0.0.1:9")
    env |= {"GATEWAY_ENDPOINT": "127.0.0.1:9", "QUEUE_DIR": tmp_path}
    env |= {"SECRETS_DIR": write_secrets(tmp_path / "secrets", "127.0.0.1")}
    configs = [f"--config={CONFIG / 'collector' / file}" for file in files]
    assert output("otelcol", "validate", *configs, env=env) == ""


def test_prometheus_takes_its_config():
    assert "SUCCESS" in output("promtool", "check", "config", CONFIG / "prometheus/prometheus.yml")


def test_compose_pins_its_images_binds_to_loopback_and_mounts_the_tested_files():
    line = ["-f", ROOT / "docker-compose.yml", "--profile=demo", "config", "--format=json"]
    services = json.loads(output("docker-compose", *line))["services"].values()
    assert all(
        "build" in each or re.search(r":v?\d+\.\d+\.\d+$", each["image"]) for each in services
    )
    assert {port["host_ip"] for each in services for port in each.get("ports", [])} == {"127.0.0.1"}
    mounts = [v for each in services for v in each.get("volumes", []) if v["type"] == "bind"]
    assert all((path := ROOT / v["source"]).exists() and CONFIG in path.parents for v in mounts)


def test_the_manifests_fit_kubernetes_schemas():
    text = output("kubectl", "kustomize", CONFIG)
    example = (CONFIG / "kubernetes/example-job.yaml").read_text()
    objects = [*yaml.safe_load_all(text), *yaml.safe_load_all(example)]
    for each in objects:
        kubernetes_validate.validate(each, "1.34", strict=True)
    assert {each["kind"] for each in objects} >= {"DaemonSet", "StatefulSet", "Job"}


def test_the_slurm_script_is_bash():
    assert subprocess.run(["bash", "-n", CONFIG / "slurm/train.sbatch"]).returncode == 0


def test_rules_and_dashboards_are_what_the_catalogue_generates(tmp_path):
    subprocess.run([sys.executable, CONFIG / "generate", tmp_path], check=True)
    made = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(made) == 1 + len(grafana.DASHBOARDS)
    for path in made:
        assert path.read_text() == (CONFIG / path.relative_to(tmp_path)).read_text(), "make docs"


@pytest.mark.parametrize("page", grafana.DASHBOARDS)
def test_a_dashboard_holds_only_what_grafanas_schema_knows_and_its_links_lead_somewhere(page):
    register_default_plugins()
    document = grafana.DASHBOARDS[page]
    assert json.loads(JSONEncoder().encode(Dashboard.from_json(document))) == document
    for target, query in re.findall(r"/d/otel-ascend-(\w+)\?([^\"]*)", json.dumps(document)):
        variables = {each["name"] for each in grafana.DASHBOARDS[target]["templating"]["list"]}
        assert set(re.findall(r"var-(\w+)=", query)) == variables
