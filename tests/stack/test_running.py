"""Real jobs, through a node's Collector and a gateway, into the real stores and Alertmanager."""

import json
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from tests.stack import grafana, scenes
from tests.stack.programs import Stack
from tests.support import recorded, sample, wait_until

pytestmark = [pytest.mark.stack, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def playing(tmp_path_factory):
    with (
        scenes.Scene(Stack(tmp_path_factory.mktemp("fleet"))) as first,
        scenes.Scene(Stack(tmp_path_factory.mktemp("outages"))) as second,
        ThreadPoolExecutor() as pool,
    ):
        yield {
            "fleet": (first, pool.submit(scenes.fleet, first)),
            "outages": (second, pool.submit(scenes.outages, second)),
        }


def _played(scene, story):
    story.result()
    return scene


@pytest.fixture
def fleet(playing):
    return _played(*playing["fleet"])


@pytest.fixture
def outages(playing):
    return _played(*playing["outages"])


def soon(check):
    """Passes once the check does, since queues take a while to drain."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def tags(item):
    return {tag["key"]: tag["value"] for tag in item["tags"]}


OUTAGE_RUNS = ["steady", "no-gateway", "no-stores"]


@pytest.mark.parametrize("run", OUTAGE_RUNS)
def test_outages_lose_no_span_or_event(outages, run):
    sent = recorded(outages.folder / "runs" / run)
    assert len(sent.spans) > 400
    assert run == "steady" or "training.overflow" in {event.name for event in sent.events}

    def arrived():
        spans = {span["spanID"] for trace in outages.stack.traces(run) for span in trace["spans"]}
        assert spans == {span.id.hex() for span in sent.spans}
        events = outages.stack.events(f'training.run.id:="{run}"')
        assert {(e["event_name"], e["_msg"], e.get("training.step.number")) for e in events} == {
            (e.name, e.body, str(e.attributes.get("training.step.number", "")) or None)
            for e in sent.events
        }

    soon(arrived)


@pytest.mark.parametrize("run", OUTAGE_RUNS)
def test_outages_and_an_old_point_leave_every_point_of_a_counter(outages, run):
    sent = defaultdict(list)
    for point in recorded(outages.folder / "runs" / run).points:
        if point.name == "training.step.duration":
            sent[str(point.rank)].append((point.time // 10**6, point.value))
    assert len(sent["0"]) >= (12 if run == "steady" else 1)

    def arrived():
        counts = f'training_step_duration_seconds_count{{training_run_id="{run}"}}[1h]'
        assert sent == {
            series["metric"]["training_rank"]: [
                (round(t * 1e3), int(v)) for t, v in series["values"]
            ]
            for series in outages.stack.query(counts)
        }

    soon(arrived)
    assert not outages.stack.query("last_over_time(too_old[3d])")


def test_an_imported_captures_kernels_are_in_jaeger(outages):
    sample(scenes.CAPTURE.name)

    def arrived():
        spans = [span for trace in outages.stack.traces("capture") for span in trace["spans"]]
        kinds = Counter(tags(span).get("ascend.task.kind") for span in spans)
        assert (kinds["compute"], kinds["communication"]) == (374, 8)
        assert not any(span["warnings"] for span in spans)

    soon(arrived)


@pytest.mark.parametrize(("token", "status"), [(None, 401), ("wrong", 401), ("right", 200)])
def test_the_gateway_wants_tls_and_its_token(outages, token, status):
    stack = outages.stack
    token = (stack.secrets / "token").read_text().strip() if token == "right" else token
    headers = {"content-type": "application/x-protobuf"}
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    with urllib3.PoolManager(ca_certs=str(stack.secrets / "ca.crt"), headers=headers) as client:
        place = f"{stack.at('gateway http')}/v1/logs"
        assert client.request("POST", f"https://{place}").status == status
        assert client.request("POST", f"http://{place}").status == 400


def test_both_ranks_of_a_step_are_in_jaeger_with_their_phases(fleet):
    wanted = json.dumps({"training.step.number": "3"})
    traces = fleet.stack.traces("healthy", operation="training.step", tags=wanted)
    places = set()
    for trace in traces:
        [root] = [span for span in trace["spans"] if not span["references"]]
        children = {
            span["operationName"].removeprefix("training.")
            for span in trace["spans"]
            if root["spanID"] in (parent["spanID"] for parent in span["references"])
        }
        assert children >= {"data", "forward", "backward"}
        assert not trace["warnings"] and not any(span["warnings"] for span in trace["spans"])
        process = tags(trace["processes"][root["processID"]])
        places.add((process["training.rank"], process["k8s.pod.name"], process["k8s.node.name"]))
    assert places == {(rank, f"healthy-healthy-{rank}", f"healthy-{rank}") for rank in (0, 1)}


def test_an_exemplar_leads_to_its_step_in_jaeger(fleet):
    targets = [t for panel in grafana.DASHBOARDS["job"]["panels"] for t in panel["targets"]]
    [text] = [target["expr"] for target in targets if target.get("exemplar")]
    query = grafana.filled(text, run="healthy", __rate_interval="1m")
    span = {"start": time.time() - 3600, "end": time.time()}
    found = fleet.stack.get("prometheus", "/api/v1/query_exemplars", query=query, **span).json()
    exemplar = found["data"][0]["exemplars"][0]
    labels = exemplar["labels"]
    [trace] = fleet.stack.get("jaeger", f"/api/traces/{labels['trace_id']}").json()["data"]
    [step] = [span for span in trace["spans"] if span["spanID"] == labels["span_id"]]
    assert step["operationName"] == "training.step"
    assert step["duration"] / 1e6 == pytest.approx(float(exemplar["value"]), abs=1e-5)


def test_pod_and_node_names_reach_metrics_and_events(fleet):
    [series] = fleet.stack.query('training_running{training_run_id="hang", training_rank="1"}')
    assert series["metric"]["k8s_pod_name"] == "hang-hang-1"
    assert series["metric"]["k8s_node_name"] == "hang-1"
    assert fleet.stack.events('k8s.pod.name:="hang-hang-1" k8s.node.name:="hang-1"')


@pytest.mark.parametrize(
    ("run", "receiver", "alert", "words"),
    [
        ("hang", "page", "TrainingHang", "after step 20. Look first at rank 1 on hang-1."),
        ("straggler", "ticket", "TrainingStraggler", "waiting for rank 1 on straggler-1."),
        ("sick", "page", "DeviceUncorrectedErrors", "on sick-0 (job sick, rank "),
    ],
)
def test_a_fault_makes_one_notification_of_one_alert(fleet, run, receiver, alert, words):
    [notification] = fleet.notified(run)
    [only] = notification["alerts"]
    assert (notification["receiver"], only["labels"]["alertname"]) == (receiver, alert)
    assert words in only["annotations"]["description"]


def test_healthy_and_ended_jobs_raise_nothing(fleet):
    wait_until(lambda: time.time() > fleet.ended_at + 120, 130)  # it would be silent by now
    runs = {
        notification["groupLabels"].get("training_run_id")
        for notification in fleet.stack.notifications
    }
    assert runs <= {"hang", "straggler", "sick", None}  # the last is a device that no job uses
    assert not fleet.stack.query('ALERTS{training_run_id="ended"}')
    assert not fleet.stack.query('ALERTS{training_run_id="healthy", severity="critical"}')
    assert not fleet.stack.query('training_loss{training_run_id="ended"}')
    assert fleet.stack.query('last_over_time(training_loss{training_run_id="ended"}[1h])')


def test_every_rule_evaluates(fleet):
    groups = fleet.stack.get("prometheus", "/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
    assert not fleet.stack.query('last_over_time(ALERTS{scope="pipeline"}[1h])')


@pytest.mark.parametrize("page", grafana.DASHBOARDS)
def test_every_panels_query_has_data(fleet, outages, page):
    """No one job has every signal, so a query may find them in any that its lists offer."""
    views = [(fleet.stack, {}), (outages.stack, {})]
    for variable in grafana.DASHBOARDS[page].get("templating", {}).get("list", []):
        views = [
            (stack, {**chosen, variable["name"]: value})
            for stack, chosen in views
            for value in grafana.choices(stack, variable, **chosen)
        ]

    def has_data(panel, target):
        answers = (grafana.ask(stack, panel, target, **chosen) for stack, chosen in views)
        return any(answers)

    def all_have():
        assert not [
            (panel["title"], target["refId"])
            for panel in grafana.DASHBOARDS[page]["panels"]
            for target in panel["targets"]
            if not has_data(panel, target)
        ]

    soon(all_have)
