/* What the shim tells the agent. bridge/frames.py describes each frame and reads it. */
#pragma once
#include <stdint.h>

enum frame_kind {
    FRAME_MESSAGE = 3,
    FRAME_NAMES = 16,
    FRAME_KERNELS,
    FRAME_LAUNCHES,
    FRAME_MARKER,
    FRAME_PROGRESS,
    FRAME_LOSSES,
    FRAME_REPORT = 32
};

/* Header words that count what found no room in the ring. */
enum drop_word { FULL_KERNELS = 16, FULL_LAUNCHES, FULL_RANGES, FULL_REPORTS };

enum loss {
    INVALID_KERNELS,
    INVALID_LAUNCHES,
    INVALID_RANGES,
    INVALID_REPORTS,
    UNFINISHED_KERNELS,
    UNREADABLE_BUFFERS,
    NO_MEMORY,
    LOSS_KINDS
};

#define ABSENT (-1)
#define STOPPED INT64_MAX
#define COLLECTIVE_CORE "COMMUNICATION"

struct kernel_row {
    int64_t start, end, launch;
    uint32_t name;
    int32_t task, stream, device;
    int64_t bytes;
};

struct launch_row {
    int64_t start, end, thread;
    uint32_t name;
    int32_t task, stream, device;
};

struct marker_head {
    int64_t time;
    uint64_t id;
    uint32_t flag, on_device, owner[2];
};

struct report_head {
    int32_t device;
    char tag[64];
};
