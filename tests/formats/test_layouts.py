"""One made-up job, in every format and arrangement of files."""

import shutil
import sqlite3
import struct
from contextlib import closing

import pytest

from otel_ascend.catalog import core, imported
from otel_ascend.records import Fact, Steps
from tests.formats import made
from tests.formats.made import as_csv, write
from tests.formats.reading import Read

JOB = made.job()


@pytest.fixture
def folder(tmp_path):
    return made.torch_folder(tmp_path, JOB, rank=2)


def test_each_kernel_comes_once_with_the_detail_of_all_files(folder):
    found = Read(folder)
    assert [(k.step, k.name, k.type, k.start, k.end) for k in found.kernels] == [
        (k.step, k.name, k.type, k.start, k.end) for k in JOB
    ]
    assert found.steps == [(2, *mark) for mark in made.marks(JOB)]
    assert found.kernels[0].attributes == {
        core.CORE: "AI_CORE",
        core.TASK_ID: 0,
        core.STREAM_ID: 2,
        core.DEVICE_ID: made.DEVICE,
        imported.INPUT_SHAPES: "32,3;64",
        imported.LAUNCHER: "aten::op0",
        "ascend.op.aic_mac_ratio": 0.125,
    }
    assert found.kernels[5].attributes == {
        core.CORE: "HCCL",
        core.DEVICE_ID: made.DEVICE,
        core.BYTES: 4096,
        imported.ALGORITHM: "MESH",
        imported.GROUP: "group",
        imported.LINK: "HCCS",
        imported.LINK_BYTES: 4096,
        imported.BANDWIDTH: 1.5e9,
        imported.LAUNCHER: "aten::op5",
    }
    assert [row.name for row in found.ranges] == [f"aten::op{k.task}" for k in JOB]


@pytest.mark.parametrize("pattern", ["kernel_d*", "trace_view*", "*.db", "op_sum*", "msprof*"])
def test_a_lone_file_is_known_by_its_content(folder, tmp_path, pattern):
    alone = write(tmp_path / "elsewhere/renamed.txt", next(folder.rglob(pattern)).read_bytes())
    found = Read(alone)
    assert found.times == made.times(JOB)
    assert [kernel.type for kernel in found.kernels] == [kernel.type for kernel in JOB]


def test_a_file_named_alone_keeps_its_folders_rank(folder):
    assert Read(next(folder.rglob("kernel_details.csv"))).devices == {(2, made.DEVICE)}


def test_a_copy_or_a_second_mention_counts_once(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "backup" / folder.name)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert Read(tmp_path, folder).times == made.times(JOB)


def test_files_of_several_ranks_gathered_in_one_folder(tmp_path):
    jobs = {rank: made.job(seed=rank) for rank in (3, 11)}
    for rank, job in jobs.items():
        write(tmp_path / f"kernel_details_rank{rank}.csv", as_csv(made.kernel_details(job)))
        write(tmp_path / f"trace_view_rank{rank}.json", made.trace(job))
    found = Read(tmp_path)
    assert [(k.rank, k.start) for k in found.kernels] == [
        (rank, k.start) for rank, job in jobs.items() for k in job
    ]
    assert all(found.each(imported.LAUNCHER))


def test_slices_join(tmp_path):
    output = tmp_path / "PROF_1/mindstudio_profiler_output"
    for number, part in enumerate((JOB[:9], JOB[9:])):
        name = f"op_summary_slice_{number}_2025010915480{number}.csv"
        write(output / name, as_csv(made.op_summary(part)))
    found = Read(tmp_path)
    assert found.times == made.times(JOB)
    assert found.devices == {(0, made.DEVICE)}


def test_one_table_of_two_devices_gives_two_ranks(tmp_path):
    titles, *rows = made.op_summary(JOB)
    twins = [["5", *row[1:]] for row in rows]
    found = Read(write(tmp_path / "op_summary.csv", as_csv([titles, *rows, *twins])))
    assert found.times == 2 * made.times(JOB)
    assert found.devices == {(0, 4), (1, 5)}


@pytest.mark.parametrize("scheduled", [True, False])
def test_mindspore_folder(tmp_path, scheduled):
    """Written as MindSpore's viewers do: no device column, and the rank in the device's place."""
    folder = tmp_path / "node1_77_20250109154803000_ascend_ms"
    output = folder / "ASCEND_PROFILER_OUTPUT"
    launchers = [f"Kernel::KernelLaunch::Default/Op{k.task}" for k in JOB]
    named = [k._replace(name=f"{by}/{k.name}") for k, by in zip(JOB, launchers, strict=True)]
    write(
        folder / "profiler_info_12.json", {"ms_profiler_info": {"rank_id": "12", "device_id": "4"}}
    )
    table = write(
        output / "kernel_details.csv", as_csv(made.kernel_details(named, ["Device_id", "Step Id"]))
    )
    events = made.trace(JOB, mindspore=True)
    write(
        output / "trace_view.json", [e for e in events if scheduled or "#" not in e.get("name", "")]
    )
    write(output / "communication.json", made.communication(JOB, None if scheduled else "step0"))
    write(
        output / "memory_record.csv",
        "Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB),Device Type\n"
        f"MindSpore,{made.us(JOB[0].start)},1.5,2,NPU:12\nAPP,{made.us(JOB[0].end)},0.0,3,NPU:12\n",
    )
    found = Read(folder)
    assert found.times == made.times(JOB)
    assert found.devices == {(12, 4)}
    assert [k.step for k in found.kernels] == [k.step if scheduled else None for k in JOB]
    assert found.each(imported.LAUNCHER) == Read(table).each(imported.LAUNCHER) == launchers
    assert found.each(imported.BANDWIDTH) == [1.5e9 if k.collective else None for k in JOB]
    assert found.memory == {
        ("ascend.memory.allocated", "MindSpore"): 3 << 19,
        ("ascend.memory.reserved", "MindSpore"): 2 << 20,
        ("ascend.memory.reserved", "APP"): 3 << 20,
    }


def test_msprof_of_2023_with_nanoseconds_since_boot(tmp_path):
    job, device = made.job(epoch=56_635_864_664_910), tmp_path / "PROF_1/device_1"
    rows = [[k.name, k.type, "AI_CORE", k.start, made.us(k.end - k.start)] for k in job]
    titles = ["Op Name", "OP Type", "Task Type", "Task Start Time", "Task Duration(us)"]
    write(device / "summary/op_summary_1_1_1.csv", as_csv([titles, *rows]))
    write(device / "info.json.1", {"rank_id": 9, "devices": "1"})
    assert "times count from boot" in Read(tmp_path).notices
    write(
        device / "start_info.1",
        {"collectionTimeBegin": "1692340080000000", "clockMonotonicRaw": "500"},
    )
    found, boot = Read(tmp_path), 1692340080000000_000 - 500
    assert found.times == [(start + boot, end + boot) for start, end in made.times(job)]
    assert found.devices == {(9, 1)}


def test_msprof_iterations_become_steps(tmp_path):
    write(tmp_path / "op_summary_20250109154803.csv", as_csv(made.op_summary(JOB)))
    titles = ["Iteration ID", "FP Start(us)", "Iteration End(us)", "Iteration Time(us)"]
    rows = [[n, 0, made.us(end) + "\t", made.us(end - start)] for n, start, end in made.marks(JOB)]
    write(tmp_path / "step_trace_20250109154803.csv", as_csv([titles, *rows]))
    assert [kernel.step for kernel in Read(tmp_path).kernels] == [k.step for k in JOB]


def test_a_kernel_that_outlives_its_host_step_stays_in_it(tmp_path):
    events = made.trace(JOB)
    for event in events:
        if event["pid"] in (3, 4) and "ts" in event:
            event["ts"] = made.us(int(event["ts"].replace(".", "")) + 3 * made.STEP_NS)
    found = Read(write(tmp_path / "trace_view.json", events))
    assert [kernel.step for kernel in found.kernels] == [k.step for k in JOB]


@pytest.mark.parametrize(
    ("metadata", "stage"),
    [
        (
            {
                "parallel_group_info": {
                    "g": {"group_name": "pp", "group_rank": 2, "global_ranks": [0, 1, 2]}
                }
            },
            (2, 3),
        ),
        (
            {"distributed_args": {"rank": 2, "world_size": 4, "pipeline_model_parallel_size": 2}},
            (1, 2),
        ),
        ({"parallel_group_info": {"g": {"group_name": "dp", "group_rank": 2}}}, None),
    ],
)
def test_the_pipeline_stage_comes_before_the_steps(folder, metadata, stage):
    write(folder / "profiler_metadata.json", metadata)
    found = Read(folder)
    assert found.stages == ({2: {"stage": stage[0], "stages": stage[1]}} if stage else {})
    kinds = [type(record) for record in found.records]
    assert Fact not in kinds[kinds.index(Steps) :]


def test_a_database_with_a_live_log_is_read_whole_and_left_alone(tmp_path):
    path = made.database(tmp_path / "msprof_1.db", JOB, rank=0)
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode=WAL")
        writer.execute("UPDATE RANK_DEVICE_MAP SET rankId = 6")
        before = {file: file.read_bytes() for file in tmp_path.iterdir()}
        assert Read(tmp_path).devices == {(6, made.DEVICE)}
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_legacy_slices_join_in_numeric_order_within_a_record(tmp_path):
    log = b"".join(
        struct.pack(
            "<BBHHHQI44x", end, 0, 0x6BD3, 0, 30_000 + task, 1000 + 50 * task + 20 * end, 519
        )
        for task in range(12)
        for end in (0, 1)
    )
    for number, begin in enumerate(range(0, len(log), 130)):
        write(
            tmp_path / f"hwts.log.data.45.dev.profiler_default_tag.1.slice_{number}",
            log[begin : begin + 130],
        )
    names = "".join(f"Default/Conv2D-op{task} 32 {30_000 + task} 3\n" for task in range(12))
    write(tmp_path / "Framework.host.vm.task_desc_info.1.slice_0", names)
    found = Read(tmp_path)
    assert found.times == [(10_000 + 500 * task, 10_200 + 500 * task) for task in range(12)]
    assert {kernel.type for kernel in found.kernels} == {"Conv2D"}
