/* The parts of libprofapi's binary interface that we use. */
#pragma once
#include <stdint.h>

enum slot {
    SLOT_COMPACT = 4,
    SLOT_ADDITIONAL = 5,
    SLOT_API = 9,
    SLOT_EVENT = 10,
    SLOT_TYPE_NAME = 11,
    SLOT_HASH = 12,
    SLOT_DEVICE_STATE = 16
};
enum { LEVEL_RUNTIME = 5000, LEVEL_NODE = 10000 };
enum { NODE_BASIC_INFO = 0, NODE_LAUNCH = 5, TASK_TRACK = 802, TASK_TRACK_V2 = 808 };
enum { COMMAND_START = 1, COMMAND_STOP = 2, MAX_DEVICES = 64 };
enum { SWITCH_NODE_INFO = 0x2, SWITCH_TASK_TIME = 0x800, SWITCH_RUNTIME_TRACE = 0x4000000 };

struct api_report {
    uint16_t magic, level;
    uint32_t type, thread, reserved;
    uint64_t begin, end, name;
};

struct compact_report {
    uint16_t magic, level;
    uint32_t type, thread, length;
    uint64_t time;
    union {
        struct __attribute__((packed)) {
            uint64_t name;
            uint32_t task_type;
            uint64_t type;
        } node;
        struct {
            uint16_t device, stream, task, wraps;
            uint64_t task_type, name;
        } track;
        struct {
            uint16_t device, reserved;
            uint32_t stream, task, task_type;
            uint64_t name;
        } track_v2;
        uint8_t bytes[40];
    };
};

struct device_state {
    uint32_t chip, device;
    uint8_t open;
};

struct command {
    uint64_t switches, high_switches;
    uint32_t device_count, devices[MAX_DEVICES], model, type, cache;
    uint8_t parameters[5132];
};
static_assert(sizeof(struct command) == 5424, "the size of MsprofCommandHandle");
