/* Reports a task's name and its time on the device from C, with no Python in the process.
 *
 *     shim=$(python -m otel_ascend.bridge.native)
 *     cc examples/native/report_tasks.c -I$shim -L$shim -Wl,-rpath,$shim -lotel_ascend -o report
 *     otel-ascend run -- ./report
 */
#include <stdio.h>
#include <string.h>

#include "otel_ascend.h"

enum { TASK_STARTED = 0, TASK_ENDED = 1, MAGIC = 0x6BD3 };

struct task_record { /* of the device's hardware task scheduler */
    uint8_t event, core;
    uint16_t magic, block, task;
    uint64_t ticks; /* of 10 ns */
    uint32_t stream;
    uint8_t padding[44];
};

static int report(const char *tag, const void *payload, size_t size) {
    ReporterData data = {.deviceId = 0, .dataLen = size, .data = (uint8_t *)payload};
    snprintf(data.tag, sizeof data.tag, "%s", tag);
    return MsprofReporterCallback(MSPROF_MODULE_FRAMEWORK, MSPROF_REPORTER_REPORT, &data,
                                  sizeof data);
}

int main() {
    const char *names = "Default/Conv2D-op1 7;Default/ReLU-op2 8;";
    struct task_record times[] = {
        {.event = TASK_STARTED, .magic = MAGIC, .task = 7, .stream = 1, .ticks = 1000},
        {.event = TASK_ENDED, .magic = MAGIC, .task = 7, .stream = 1, .ticks = 5000},
        {.event = TASK_STARTED, .magic = MAGIC, .task = 8, .stream = 1, .ticks = 5100},
        {.event = TASK_ENDED, .magic = MAGIC, .task = 8, .stream = 1, .ticks = 6100},
    };
    return report("framework", names, strlen(names)) || report("hwts", times, sizeof times);
}
