/* What the shim's files share.
 *
 * One lock guards all state. Vendor libraries call us while they hold locks of their own, so we
 * never call them while we hold ours. Functions declared here need it unless they say otherwise.
 */
#pragma once
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "frames.h"

#define EXPORT __attribute__((visibility("default")))
constexpr int64_t SECOND = 1'000'000'000;
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MAX_TEXT 1024

void lock();
void unlock();

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* ring.c */
enum ring_state { RING_OPEN, RING_NO_AGENT, RING_FAILED };
enum ring_state ring_open(bool announce);
void ring_forget();
bool ring_write(enum frame_kind kind, const void *head, size_t head_size, const void *body,
                size_t body_size);
void ring_count(enum drop_word word, uint64_t amount);
void lose(enum loss kind, uint64_t amount);
void write_losses();

/* rows.c */
struct list {
    char *items;
    size_t count, capacity;
};
void *list_extend(struct list *list, size_t count, size_t item_size); /* nullptr without memory */
bool names_full();
void names_reset();
uint32_t name_id(const char *name, const char *type, const char *core);
void write_rows(enum frame_kind kind, struct list *rows, size_t row_size, enum drop_word word);
uint64_t vendor_hash(const char *text, size_t length);

/* correlation.c: what MSPTI has launched and not yet reported, by correlation id */
enum { LAUNCH_UNKNOWN = 0, LAUNCH_NOT_YET = -1 };
void note_launch(uint64_t id, int64_t time);
int64_t find_launch(uint64_t id);
void note_finished(uint64_t id, int64_t launch);
int64_t launches_finished_until(int64_t now);
bool launches_may_run();
uint64_t launches_running();
void forget_launches();

/* mspti_records.c */
void read_records(const uint8_t *buffer, size_t valid);
void write_kernels(int64_t waiting_since); /* those waiting no longer than that may stay */

/* tracing.c */
void write_progress(int64_t time);
struct clock_range {
    uint64_t earliest, latest;
};
extern bool collecting; /* false once stopped, and in a forked child */
struct clock_range plausible_times();
static inline bool is_plausible(struct clock_range range, uint64_t start, uint64_t end) {
    return range.earliest <= start && start <= end && end <= range.latest;
}

/* A source of device work. These are called without the lock. */
struct source {
    const char *(*start)(void *library); /* gives nullptr, or what went wrong */
    bool (*flush)();                     /* says whether the device is still at work */
    void (*stop)();
};
extern const struct source mspti_source, profapi_source;
const char *problem(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *bind_function(void *library, const char *name, void *pointer);
