import json
from pathlib import Path

import pytest

from otel_ascend import service_config
from otel_ascend.agent.config_files import ConfigFiles, with_service_file
from otel_ascend.agent.plan import Plan
from otel_ascend.settings import Settings, load

AS_CREATED = {
    "enable": 0,
    "prof_dir": "/data/prof",
    "profiler_level": "INFO",
    "acl_task_time": 0,
    "acl_prof_task_time_level": "",
    "timelimit": 0,
    "domain": "",
}


def read(**keys):
    return service_config.read(Path("s.json"), json.dumps(keys).encode())


def test_the_file_that_the_tool_creates_only_turns_tracing_off():
    values, problems = read(**AS_CREATED, a_later_key=[1])
    assert values.pop("out").startswith("/data/prof/")
    assert (values, problems) == ({"trace": "none", "trace_level": "spans"}, [])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"enable": True}, {"trace": "all", "step_limit": 0, "time_limit": 0}),
        ({"metric_enable": False}, {"metrics": False}),
        ({"profiler_level": "error"}, {"trace_level": "phases"}),
        ({"profiler_level": 30}, {"trace_level": "spans"}),
        ({"timelimit": 99999, "profiler_step_num": -1}, {"time_limit": 7200, "step_limit": 0}),
        ({"domain": " Request; KVCache ;"}, {"domains": ("Request", "KVCache")}),
        ({"acl_task_time": 2}, {"device_trace": "kernels", "profiler": False}),
        (
            {"acl_task_time": 1, "acl_prof_task_time_level": "L1;10"},
            {"profiler": True, "task_time_level": "L1", "profiler_seconds": 10},
        ),
        (
            {"acl_task_time": 1, "aclDataTypeConfig": "ACL_PROF_OP_ATTR, ACL_PROF_AICPU"},
            {"task_time_level": "L2"},
        ),
        ({"aclprofAicoreMetrics": "acl_aicore_memory_ub"}, {"aicore_metrics": "memory_ub"}),
        (
            {"acl_task_time": 3, "torch_prof_step_num": 7, "torch_prof_stack": True},
            {"profiler_steps": 7, "profiler_stacks": True},
        ),
        ({"enable": 0, "acl_task_time": 3}, {"profiler": False}),
        (
            {"host_system_usage_freq": 10, "npu_memory_usage_freq": 4},
            {"cpu_sample_rate": 10, "device_health_interval": 0.25},
        ),
        (
            {"host_system_usage_freq": -1, "npu_memory_usage_freq": -1},
            {"cpu_sample_rate": 0, "device_health": False},
        ),
    ],
)
def test_keys_become_settings(keys, expected):
    values, problems = read(**{"enable": 1, **keys})
    settings = Settings(**values)
    assert ({name: getattr(settings, name) for name in expected}, problems) == (expected, [])


@pytest.mark.parametrize("value", [[1], {"a": 1}, 1.5, float("inf"), float("nan"), "?", -7, 10**30])
def test_no_value_of_any_key_raises(value):
    for key in service_config._KEYS:
        values, problems = read(**{"enable": 1, "acl_task_time": 3, key: value})
        Plan(Settings(**values))
        assert all(problem.startswith(f"{key} in s.json must be ") for problem in problems)


def test_an_old_mistake_is_tolerated_and_a_new_one_is_refused(tmp_path, monkeypatch, capfd):
    path = tmp_path / "s.json"
    path.write_text('{"enable": 1, "host_system_usage_freq": 100}')
    monkeypatch.setenv(service_config.VARIABLE, str(path))
    settings = with_service_file(load({}, {}))
    assert settings.trace == "all"
    assert "from 1 to 50, or -1 for off, not 100" in capfd.readouterr().err
    files = ConfigFiles(settings)

    def save(content):
        path.write_text(content)
        assert not files.look(), "a file that is still changing is left alone"
        assert files.look()
        return files.take()

    assert save('{"enable": 0, "host_system_usage_freq": 100}')[0].trace == "none"
    refused, [problem] = save('{"enable": 1, "acl_task_time": 9}')
    assert refused is None
    assert "acl_task_time" in problem
    assert "0, 1, 2 or 3" in problem
    path.unlink()
    assert not any(files.look() for _ in range(3))


def test_limits_and_captures_make_one_plan():
    plan = Plan(Settings(trace="all", profiler=True, profiler_steps=2, step_limit=6))
    plan.capture(range(9, 11), {"trace": "all", "profiler": True})
    plan.switch(10, Settings())
    steps = [plan.at(key) for key in range(1, 12)]
    assert [s.trace for s in steps] == ["all"] * 6 + ["none"] * 2 + ["all"] * 2 + ["auto"]
    assert [key for key, s in enumerate(steps, 1) if s.profiler] == [2, 3, 9, 10]
