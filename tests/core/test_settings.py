import pytest

from otel_ascend.errors import UserError
from otel_ascend.settings import load


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.toml", 'trace = "none"\ndevice_trace = "off"\nmax_size = "1.5GB"'),
        ("a.yaml", "# ours\r\nTrace: NONE\r\n\r\ndevice-trace: off\r\nmax_size: 1536 MiB"),
        ("a.json", '\ufeff{\n\t"trace": "none",\n\t"max_size": 1610612736,\n\t"out": null\n}'),
    ],
)
def test_config_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    settings = load({"config": tmp_path / name}, {})
    assert (settings.trace, settings.device_trace, settings.max_size) == ("none", "off", 3 << 29)


def test_flag_beats_variable_beats_file(tmp_path):
    (tmp_path / "c.yaml").write_text("trace_every: 3")
    environ = {"OTEL_ASCEND_CONFIG": str(tmp_path / "c.yaml"), "OTEL_ASCEND_TRACE_EVERY": ""}
    assert load({}, environ).trace_every == 3
    environ["OTEL_ASCEND_TRACE_EVERY"] = "2"
    assert load({}, environ).trace_every == 2
    assert load({"trace_every": "1"}, environ).trace_every == 1


def test_the_standard_sampler_variables_count():
    assert load({}, {"OTEL_TRACES_SAMPLER": "always_off"}).trace == "none"
    ratio = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.05"}
    assert load({}, ratio).trace_every == 20


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("trace: some", "trace in .* must be one of auto, all, none, not 'some'"),
        ("trace_evry: 3", "no setting 'trace_evry'; did you mean trace_every"),
        ("cpu_sample_rate: .nan", "must be a number from 0 to 50"),
        ("max_size: 12", "must be a size from 1MB"),
        ("out: [a]", "must be text"),
        ("- trace", "must hold"),
        ('{"trace": ', "cannot read"),
    ],
)
def test_a_wrong_setting_is_named_with_what_it_takes(tmp_path, content, message):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(UserError, match=message) as caught:
        load({"config": tmp_path / "c.yaml"}, {})
    assert "\n" not in str(caught.value)
