/* A stand-in for libprofapi, with a runtime that reports to it. Its habits are the real one's:
 *
 * - each slot holds one function, and slots 0 to 3 and 6 to 8 succeed without effect;
 * - devices that are already open are announced when the device slot is filled;
 * - nothing is reported until a start command, and an operator's type only at level 1;
 * - after that command a text's id is the vendor's own, whatever the hash slot returns;
 * - times are in ticks of a counter, and a task id has its count of wraps in the high half.
 *
 * Callbacks run under a lock. -DOLD lacks the slots for C functions.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PUT(offset, type, value) memcpy(bytes + (offset), &(type){value}, sizeof(type))
#define CALL(slot, result, parameters, ...) \
    (slots[slot] ? ((result(*) parameters)slots[slot])(__VA_ARGS__) : 0)

enum { DEVICE = 3, AIVEC = 66, EVENT_RECORD = 2, SIMT = 120 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *slots[17];
static atomic_ullong switches;
static uint32_t tasks[8] = {[2] = 65530};

uint64_t MsprofSysCycleTime() {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return (time.tv_sec * 1000000000ull + time.tv_nsec) / 10 + 123456789;
}

int32_t profSetProfCommand(uint8_t *command, uint32_t size) {
    uint32_t *words = (uint32_t *)command;
    if (size != 5424 || words[16 / 4] != 1 || words[20 / 4] != DEVICE) return -1;
    switches = words[280 / 4] == 1 ? *(uint64_t *)command : 0;
    if (switches) CALL(11, int32_t, (uint16_t, uint32_t, char *, size_t), 5000, SIMT, "KERNEL_SIMT", 11);
    return 0;
}

int32_t MsprofRegisterProfileCallback(int32_t slot, void *function, uint32_t size) {
    if (slot < 4 || (slot >= 6 && slot <= 8)) return 0;
#ifdef OLD
    if (slot > 8) return -1;
#endif
    pthread_mutex_lock(&lock);
    slots[slot] = function;
    pthread_mutex_unlock(&lock);
    uint32_t state[3] = {0, DEVICE, 1};
    if (slot == 16) CALL(16, int32_t, (void *, uint32_t), state, sizeof state);
    return 0;
}

static uint64_t hash(const char *text) {
    uint32_t by29 = 0, by131 = 0;
    CALL(12, uint64_t, (const char *, size_t), text, strlen(text));
    for (; *text; text++) by29 = by29 * 29 + *text, by131 = by131 * 131 + *text;
    return (uint64_t)by29 << 32 | by131;
}

static void report(uint8_t *bytes, uint16_t level, uint32_t type, int slot) {
    PUT(0, uint16_t, 0x5A5A), PUT(2, uint16_t, level), PUT(4, uint32_t, type);
    PUT(8, uint32_t, gettid());
    CALL(slot, int32_t, (uint32_t, void *, uint32_t), 1, bytes, 64);
}

static void track(uint32_t stream, uint64_t type, const char *kernel) {
    alignas(8) uint8_t bytes[64] = {};
    PUT(16, uint64_t, MsprofSysCycleTime()), PUT(24, uint16_t, DEVICE), PUT(26, uint16_t, stream);
    PUT(28, uint32_t, tasks[stream]++), PUT(32, uint64_t, type), PUT(40, uint64_t, hash(kernel));
    if (switches & 0x4000000) report(bytes, 5000, 802, 4);
}

/* An operator's launch: an event and a kernel, then the call, then what the operator is. */
void standin_launch(const char *name, const char *type, uint32_t stream) {
    alignas(8) uint8_t bytes[64] = {};
    pthread_mutex_lock(&lock);
    uint64_t begin = MsprofSysCycleTime();
    track(stream + 1, EVENT_RECORD, "");
    track(stream, AIVEC, "binary_0123456789abcdef_high_performance_210000000");
    uint64_t end = MsprofSysCycleTime();
    PUT(16, uint64_t, begin), PUT(24, uint64_t, end), PUT(32, uint64_t, hash(name));
    if (switches & 0x800) report(bytes, 10000, 5, 9);
    PUT(16, uint64_t, end), PUT(24, uint64_t, hash(name)), PUT(36, uint64_t, hash(type));
    if (switches & 0x2) report(bytes, 10000, 0, 4);
    pthread_mutex_unlock(&lock);
}

/* A custom kernel, which goes straight to the runtime. */
void standin_bare_launch(const char *kernel, uint32_t stream) {
    pthread_mutex_lock(&lock);
    track(stream, SIMT, kernel);
    pthread_mutex_unlock(&lock);
}
