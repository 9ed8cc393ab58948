/* What profapi.c hands to launches.c, with the lock held. */
#pragma once
#include "shim.h"

enum { MAX_ROUNDS = 3 }; /* of flushing, that half of a launch waits for the other */

struct sighting { /* a node's launch or a task, in ticks of the runtime's clock */
    uint64_t begin, end, name;
    uint32_t thread;
    int32_t task, stream, device;
    uint8_t rounds;
    bool has_task;
};

struct host_clock {
    uint64_t ticks;
    int64_t wall_ns;
    double ns_per_tick;
    struct clock_range plausible;
};

void note_text(uint64_t hash, const char *value, size_t length);
void note_type(uint64_t name, uint64_t type);
void note_call(struct sighting call);
void note_task(struct sighting task);
void write_launches(const struct host_clock *clock, bool last);
