/* Takes the place of the vendor's profiler in libprofapi, to which the CANN runtime reports. */
#include "shim.h"

#include <dlfcn.h>
#include <string.h>

#include "launches.h"
#include "profapi_abi.h"

static int32_t (*register_callback)(int32_t slot, void *function, uint32_t size);
static int32_t (*send_command)(void *command, uint32_t size);
static uint64_t (*cycle_time)();

static uint64_t started_devices, first_ticks;
static int64_t first_ns, recent_rounds[MAX_ROUNDS + 1];
/* The runtime names its task types when it is told to start. These are its usual kernels. */
static bool is_kernel[256] = {[0] = true, [1] = true, [66] = true, [108] = true, [109] = true};

static int32_t on_api(uint32_t aging, const struct api_report *report) {
    (void)aging;
    if (!report || report->level != LEVEL_NODE || report->type != NODE_LAUNCH) return 0;
    lock();
    if (collecting)
        note_call((struct sighting){.begin = report->begin, .end = report->end,
                                    .name = report->name, .thread = report->thread,
                                    .task = ABSENT, .stream = ABSENT, .device = ABSENT});
    unlock();
    return 0;
}

static void read_track(const struct compact_report *report) {
    bool wide = report->type == TASK_TRACK_V2;
    uint64_t type = wide ? report->track_v2.task_type : report->track.task_type;
    if (type >= COUNT(is_kernel) || !is_kernel[type]) return;
    note_task((struct sighting){
        .begin = report->time,
        .end = report->time,
        .name = report->track.name,
        .thread = report->thread,
        .task = wide ? (int32_t)(report->track_v2.task & INT32_MAX) : report->track.task,
        .stream = wide ? (int32_t)report->track_v2.stream : report->track.stream,
        .device = report->track.device,
    });
}

static int32_t on_compact(uint32_t aging, const struct compact_report *report, uint32_t size) {
    (void)aging;
    if (!report || size < sizeof *report) return 0;
    bool track = report->type == TASK_TRACK || report->type == TASK_TRACK_V2;
    lock();
    if (collecting && report->level == LEVEL_RUNTIME && track) read_track(report);
    if (collecting && report->level == LEVEL_NODE && report->type == NODE_BASIC_INFO)
        note_type(report->node.name, report->node.type);
    unlock();
    return 0;
}

/* With its slot empty, a report would go to a buffer that nobody has set up. */
static int32_t on_unused() { return 0; }

static int32_t on_type_name(uint16_t level, uint32_t type, const char *name, size_t length) {
    if (level != LEVEL_RUNTIME || type >= COUNT(is_kernel) || !name) return 0;
    lock();
    is_kernel[type] = length >= 6 && !memcmp(name, "KERNEL", 6);
    unlock();
    return 0;
}

static uint64_t on_hash(const char *text, size_t length) {
    if (!text) return 0;
    uint64_t hash = vendor_hash(text, length);
    lock();
    if (collecting) note_text(hash, text, length);
    unlock();
    return hash;
}

static int32_t command(uint32_t type, uint32_t device) {
    struct command command = {
        .switches = SWITCH_NODE_INFO | SWITCH_TASK_TIME | SWITCH_RUNTIME_TRACE,
        .device_count = 1,
        .devices = {device},
        .model = UINT32_MAX,
        .type = type,
    };
    return send_command(&command, sizeof command);
}

/* Also called for the devices that are open when we register. */
static int32_t on_device_state(const struct device_state *state, uint32_t size) {
    if (!state || size < sizeof *state || state->device >= MAX_DEVICES) return 0;
    uint64_t bit = UINT64_C(1) << state->device;
    lock();
    bool fresh = collecting && state->open && !(started_devices & bit);
    started_devices = state->open ? started_devices | bit : started_devices & ~bit;
    unlock();
    if (fresh) command(COMMAND_START, state->device);
    return 0;
}

static const struct {
    enum slot slot;
    void *function;
} callbacks[] = {
    {SLOT_HASH, on_hash},    {SLOT_TYPE_NAME, on_type_name}, {SLOT_API, on_api},
    {SLOT_EVENT, on_unused}, {SLOT_COMPACT, on_compact},     {SLOT_ADDITIONAL, on_unused},
    {SLOT_DEVICE_STATE, on_device_state},
};

/* Reports are timed by a cycle counter or by the raw clock, as the runtime decided at its start. */
static uint64_t ticks() {
    return cycle_time ? cycle_time() : (uint64_t)clock_ns(CLOCK_MONOTONIC_RAW);
}

/* Of a few readings, the quickest is the one that no other thread interrupted. */
static struct host_clock read_clock(int64_t *steady_ns) {
    struct host_clock best = {};
    int64_t quickest = INT64_MAX;
    for (int attempt = 0; attempt < 3; attempt++) {
        int64_t before = clock_ns(CLOCK_MONOTONIC);
        struct host_clock clock = {.ticks = ticks(), .wall_ns = clock_ns(CLOCK_REALTIME)};
        int64_t taken = clock_ns(CLOCK_MONOTONIC) - before;
        if (taken >= quickest) continue;
        best = clock;
        quickest = taken;
        *steady_ns = before;
    }
    return best;
}

static void write_round(bool last) {
    int64_t now = 0;
    struct host_clock clock = read_clock(&now);
    clock.ns_per_tick = (double)(now - first_ns) / (double)(clock.ticks - first_ticks);
    memmove(recent_rounds, recent_rounds + 1, sizeof recent_rounds - sizeof *recent_rounds);
    recent_rounds[MAX_ROUNDS] = clock.wall_ns;
    lock();
    clock.plausible = plausible_times();
    write_launches(&clock, last);
    write_progress(recent_rounds[0]);
    unlock();
}

static bool flush() {
    write_round(false);
    return false;
}

static void empty_slots(size_t count) {
    while (count) register_callback(callbacks[--count].slot, nullptr, sizeof(void *));
}

static void stop() {
    lock();
    uint64_t devices = started_devices;
    unlock();
    for (uint32_t device = 0; device < MAX_DEVICES; device++)
        if (devices >> device & 1) command(COMMAND_STOP, device);
    empty_slots(COUNT(callbacks));
    write_round(true);
}

static const char *start(void *library) {
    const char *missing;
    if ((missing = bind_function(library, "MsprofRegisterProfileCallback", &register_callback)) ||
        (missing = bind_function(library, "profSetProfCommand", &send_command)))
        return missing;
    cycle_time = dlsym(library, "MsprofSysCycleTime");
    first_ticks = read_clock(&first_ns).ticks;
    for (size_t i = 0; i < COUNT(callbacks); i++) {
        if (register_callback(callbacks[i].slot, callbacks[i].function, sizeof(void *)) == 0)
            continue;
        empty_slots(i);
        return problem("it is too old: it takes no callback of type %d", callbacks[i].slot);
    }
    return nullptr;
}

const struct source profapi_source = {start, flush, stop};
