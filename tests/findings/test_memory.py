import numpy as np
import pytest

from otel_ascend.catalog import host
from otel_ascend.diagnose.memory_growth import MemoryGrowth
from otel_ascend.records import STEP_ROW, Fact
from tests.core.builders import EPOCH, RANK

MB, GB = 1 << 20, 1 << 30


def follow(used, size=64 * GB):
    """What holds after each second, at ten steps a second."""
    rule, rows, found = MemoryGrowth(), np.zeros(10, STEP_ROW), []
    for second, amount in enumerate(used):
        rows["number"] = np.arange(10) + second * 10 + 1
        rule.steps(RANK, rows)
        data = {"memory": amount, "memory_free": size - amount}
        rule.observe(Fact(RANK, host.LOAD_FACT, EPOCH + second * 10**9, data))
        found.append(next(rule.findings(), None))
    return found


def test_a_leak_gives_its_rate_and_the_time_left_and_clears_when_it_stops():
    found = follow([GB + 100 * MB * min(second, 20) for second in range(60)])
    assert found[5].kind == "memory_growth"
    assert found[20].evidence["bytes_per_step"] == 10 * MB
    assert found[20].evidence["time_left_s"] == pytest.approx((63 * 1024 - 2000) / 100, abs=1)
    assert found[-1] is None


def test_a_slow_leak_under_a_sawtooth_is_found():
    assert follow([GB + second * MB // 10 + second % 3 * 200 * MB for second in range(9000)])[-1]


@pytest.mark.parametrize(
    "shape",
    [
        lambda t: 4 * GB - 3 * GB * np.exp(-t / 2),  # an allocator warming up
        lambda t: GB + (t > 100) * 5 * GB,
        lambda t: GB + (t > 60) * (t % 7) * 80 * MB,
        lambda t: GB + np.random.default_rng(0).uniform(0, 400 * MB, len(t)) * (t > 30),
    ],
)
def test_memory_that_levels_off_or_swings_is_no_leak(shape):
    assert not any(follow(shape(np.arange(5000.0)).tolist()))
