/* Joins a kernel to the moment of its launch.
 *
 * MSPTI numbers kernels and collectives with one counter as they are launched. The record of the
 * host's call carries the number that its thread took last, so it may stand for several, and a
 * later call may repeat it. We keep a window from the oldest number that is still on the device.
 */
#include "shim.h"

#include <stdlib.h>

enum { FIRST_SIZE = 1 << 12, MAX_SIZE = 1 << 22, KERNELS_IN_A_CALL = 16 };

/* Some numbers are never reported. We give one up when the device is this far past it. */
constexpr int64_t OVERTAKEN = 5 * SECOND;

static struct entry {
    uint64_t time : 63, finished : 1;
} *entries;
static uint64_t size, first = 1, end = 1, newest_finished;
static int64_t first_time, newest_finished_time;

static struct entry *at(uint64_t id) { return &entries[id & (size - 1)]; }

static bool grow(uint64_t needed) {
    uint64_t larger = size ? size : FIRST_SIZE;
    while (larger < needed) larger *= 2;
    struct entry *moved = calloc(larger, sizeof *moved);
    if (!moved) return false;
    for (uint64_t id = first; id < end; id++) moved[id & (larger - 1)] = *at(id);
    free(entries);
    entries = moved;
    size = larger;
    return true;
}

static struct entry *reach(uint64_t id) {
    if (id < first || id == UINT64_MAX) return nullptr;
    if (id - first >= MAX_SIZE) first = id - (id < end + MAX_SIZE ? MAX_SIZE / 2 : FIRST_SIZE);
    if (end < first) end = first;
    if (id - first >= size && !grow(id - first + 1)) return nullptr;
    for (; end <= id; end++) *at(end) = (struct entry){0};
    return at(id);
}

void note_launch(uint64_t id, int64_t time) {
    struct entry *entry = reach(id);
    if (!first_time) first_time = time;
    if (entry && (!entry->time || time < (int64_t)entry->time)) entry->time = (uint64_t)time;
}

int64_t find_launch(uint64_t id) {
    /* A graph's kernels keep the numbers of its capture at every replay. */
    if (id < first || (id < end && at(id)->finished)) return LAUNCH_UNKNOWN;
    for (uint64_t next = id; next < end && next < id + KERNELS_IN_A_CALL; next++)
        if (at(next)->time) return (int64_t)at(next)->time;
    return LAUNCH_NOT_YET;
}

void note_finished(uint64_t id, int64_t launch) {
    struct entry *entry = reach(id);
    if (!entry || entry->finished) return;
    *entry = (struct entry){.time = (uint64_t)launch, .finished = true};
    if (id > newest_finished) newest_finished = id;
    if (launch > newest_finished_time) newest_finished_time = launch;
}

int64_t launches_finished_until(int64_t now) {
    for (; first < end; first++) {
        struct entry *entry = at(first);
        if (entry->time) first_time = (int64_t)entry->time;
        if (!entry->finished && newest_finished_time - first_time < OVERTAKEN) return first_time;
    }
    return now;
}

static uint64_t unfinished_from(uint64_t id) {
    uint64_t count = 0;
    for (id = id > first ? id : first; id < end; id++) count += at(id)->time && !at(id)->finished;
    return count;
}

/* One that a later launch has overtaken is either on a slower stream or never reported. */
bool launches_may_run() { return unfinished_from(first) > 0; }
uint64_t launches_running() { return unfinished_from(newest_finished + 1); }

/* The next subscriber may count from 1 again, or go on from any number. */
void forget_launches() {
    first = end = 1;
    newest_finished = 0;
    first_time = newest_finished_time = 0;
}
