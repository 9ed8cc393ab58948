/* A stand-in for libmspti, with a device behind it. It keeps the real library's habits:
 *
 * - `request`, and a flush's `complete`, run under the lock that every record takes;
 * - a buffer 80% full is completed on a thread of its own, late and in any order;
 * - a flush does not drain the device, and records of a disabled kind vanish;
 * - a host call carries its thread's last correlation id, which may be stale;
 * - its destructor waits for its thread, which a forked child does not have.
 *
 * -DOLD makes it CANN 8.1's, which hears nothing unless preloaded. STANDIN_FAULT breaks it.
 * Records are written by byte offset, so that they share no definition with the shim.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MARKER = 1, KERNEL, API, HCCL, COMMUNICATION = 9, QUEUE = 1 << 18, STREAMS = 8 };

#define PUT(record, offset, type, value) memcpy((record) + (offset), &(type){value}, sizeof(type))
#define U32(offset, value) PUT(bytes, offset, uint32_t, value)
#define U64(offset, value) PUT(bytes, offset, uint64_t, value)
#define TEXT(offset, value) PUT(bytes, offset, const char *, value)

struct buffer {
    uint8_t *bytes;
    size_t size, valid;
};
struct task {
    uint8_t bytes[72];
    uint64_t due;
};

static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(uint8_t *, size_t, size_t);
static pthread_mutex_t record_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer current;
static atomic_bool enabled[13], subscribed, device_on, exiting;
static atomic_int completing;
static atomic_ullong correlations, marks;
static thread_local uint64_t last_correlation;
static thread_local uint32_t thread_id;
static struct {
    struct task *tasks;
    size_t head, tail;
    uint64_t free_at;
} streams[STREAMS];

static uint64_t now() {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static uint32_t thread() { return thread_id ? thread_id : (thread_id = gettid()); }

static bool fault(const char *name) {
    return getenv("STANDIN_FAULT") && !strcmp(getenv("STANDIN_FAULT"), name);
}

static bool preloaded() {
    return getenv("LD_PRELOAD") && strstr(getenv("LD_PRELOAD"), "libmspti.so");
}

static void *complete_late(void *argument) {
    struct buffer *buffer = argument;
    static atomic_uint turn;
    usleep(turn++ % 2 ? 0 : 30000);
    complete(buffer->bytes, buffer->size, buffer->valid);
    free(buffer);
    completing--;
    return nullptr;
}

static void record(const uint8_t *bytes) {
    static const size_t sizes[] = {0, 56, 56, 48, 56, 64, 56, 56, 24, 72};
    if (!enabled[bytes[0]]) return;
    size_t size = sizes[bytes[0]], unused;
    pthread_mutex_lock(&record_lock);
    if (current.bytes && current.valid >= 0.8 * current.size) {
        pthread_t worker;
        completing++;
        pthread_create(&worker, nullptr, complete_late,
                       memcpy(malloc(sizeof current), &current, sizeof current));
        pthread_detach(worker);
        current = (struct buffer){0};
    }
    if (!current.bytes) request(&current.bytes, &current.size, &unused);
    if (size <= current.size - current.valid) {
        memcpy(current.bytes + current.valid, bytes, size);
        current.valid += size;
    }
    pthread_mutex_unlock(&record_lock);
}

static void drain_device() {
    pthread_mutex_lock(&device_lock);
    uint64_t time = now();
    for (int i = STREAMS - 1; i >= 0; i--)
        while (streams[i].tail < streams[i].head &&
               streams[i].tasks[streams[i].tail % QUEUE].due <= time)
            record(streams[i].tasks[streams[i].tail++ % QUEUE].bytes);
    pthread_mutex_unlock(&device_lock);
}

static void *run_device(void *unused) {
    for (; !exiting; usleep(20000)) drain_device();
    device_on = false;
    return unused;
}

/* Queues a record whose start and end are at these offsets. */
static void enqueue(uint8_t *bytes, uint32_t stream, int start, int end, uint64_t duration) {
    if (!enabled[bytes[0]]) return;
    pthread_mutex_lock(&device_lock);
    __auto_type queue = &streams[stream];
    if (!queue->tasks) queue->tasks = malloc(QUEUE * sizeof(struct task));
    if (queue->head - queue->tail == QUEUE) abort();
    if (queue->head == queue->tail) queue->head = queue->tail = 0;
    uint64_t time = now(), begin = queue->free_at > time ? queue->free_at : time;
    if (start) U64(start, begin);
    if (end) U64(end, begin + duration);
    struct task *task = &queue->tasks[queue->head++ % QUEUE];
    memcpy(task->bytes, bytes, sizeof task->bytes);
    task->due = queue->free_at = begin + duration;
    pthread_mutex_unlock(&device_lock);
}

__attribute__((constructor)) static void load() {
    if (fault("crash")) raise(SIGSEGV);
}

__attribute__((destructor)) static void unload() {
    exiting = true;
    while (device_on) usleep(1000);
}

int msptiSubscribe(void **handle, void *callback, void *data) {
    if (atomic_exchange(&subscribed, true)) return 2;
    *handle = &subscribed;
    pthread_t device;
    if (!atomic_exchange(&device_on, true) &&
        !pthread_create(&device, nullptr, run_device, nullptr))
        pthread_detach(device);
    return 0;
}

int msptiUnsubscribe(void *handle) {
    subscribed = false;
    return handle != &subscribed;
}

int msptiActivityRegisterCallbacks(void *on_request, void *on_complete) {
    request = on_request;
    complete = on_complete;
    return !on_request || !on_complete;
}

#ifdef OLD
int msptiActivityEnable(int kind) {
    if (kind < 1 || kind > 8) return 1;
    enabled[kind] = preloaded();
    return 0;
}
#else
int msptiActivityEnable(int kind) {
    if (kind < 1 || kind > 12) return 1;
    if (kind >= HCCL && kind <= 7 && !preloaded()) return 6;
    if (fault("refuse")) return 999;
    enabled[kind] = true;
    return 0;
}

bool msptiActivityIsEnabled(int kind) { return enabled[kind]; }
#endif

int msptiActivityDisable(int kind) {
    while (fault("hang") && getenv("OTEL_ASCEND_SESSION")) sleep(1); /* not when tried */
    drain_device();
    enabled[kind] = false;
    return 0;
}

#ifndef ANCIENT
int msptiActivityFlushAll(uint32_t ignored) {
    while (completing) usleep(1000);
    pthread_mutex_lock(&record_lock);
    if (current.bytes) complete(current.bytes, current.size, current.valid);
    current = (struct buffer){0};
    pthread_mutex_unlock(&record_lock);
    return 0;
}
#endif

/* What follows plays the job and the runtime. Texts must live until exit, as MSPTI's do. */

void standin_host_call(const char *name, uint64_t start) {
    uint8_t bytes[72] = {API};
    U64(4, start ? start : now()), U64(12, now()), U32(24, thread());
    U64(28, last_correlation), TEXT(36, name);
    record(bytes);
}

static void queue_kernel(const char *name, uint32_t stream, uint64_t duration, uint64_t id) {
    uint8_t bytes[72] = {KERNEL};
    U32(20, 3), U32(24, stream), U64(28, id), TEXT(36, "KERNEL_AIVEC"), TEXT(44, name);
    enqueue(bytes, stream, 4, 12, duration);
}

uint64_t standin_kernel(const char *name, uint32_t stream, uint64_t duration) {
    uint64_t start = now();
    queue_kernel(name, stream, duration, last_correlation = ++correlations);
    standin_host_call(name, start);
    return last_correlation;
}

void standin_kernels(const char **names, size_t name_count, size_t count, uint64_t duration) {
    for (size_t i = 0; i < count; i++) standin_kernel(names[i % name_count], 2, duration);
}

void standin_replay(const char *name, uint64_t duration, uint64_t captured) {
    queue_kernel(name, 2, duration, captured);
}

void standin_mistimed(const char *name, uint64_t start, uint64_t end) {
    uint8_t bytes[72] = {KERNEL};
    U64(4, start), U64(12, end), U64(28, last_correlation = ++correlations);
    TEXT(36, ""), TEXT(44, name);
    standin_host_call(name, 0);
    enqueue(bytes, 2, 0, 0, 0);
}

/* An all-reduce of bfloat16, and the kernel that carries it out. */
void standin_collective(uint64_t count, uint64_t duration) {
    uint64_t start = now();
    uint8_t bytes[72] = {COMMUNICATION};
    queue_kernel("hcom_allReduce_AivKernel", 6, duration, ++correlations);
    U32(4, 11), U64(8, count), U32(16, 3), U32(20, 5), TEXT(40, "MESH-RING");
    TEXT(48, "hcom_allReduce_"), TEXT(56, "group"), U64(64, last_correlation = ++correlations);
    enqueue(bytes, 5, 24, 32, duration);
    bytes[0] = HCCL;
    U32(20, 3), U32(24, 5), PUT(bytes, 28, double, 2.0 * count / duration);
    TEXT(36, "HcclAllReduce"), TEXT(44, "group");
    enqueue(bytes, 5, 4, 12, duration);
    standin_host_call("hcom_allReduce_", start);
}

/* `flag` is 1 for an instant, 2 for a start and 4 for the end of range `id`. Stream 0 is none. */
uint64_t standin_mark(uint32_t flag, uint64_t id, const char *text, const char *domain,
                      uint32_t stream) {
    uint8_t bytes[72] = {MARKER};
    U32(4, stream ? flag << 3 : flag), U64(12, now()), U64(20, id = id ? id : ++marks);
    U32(28, getpid()), U32(32, thread()), TEXT(36, text), TEXT(44, domain);
    record(bytes);
    U32(8, 1), U32(28, 3), U32(32, stream), TEXT(36, ""), TEXT(44, "");
    if (stream) enqueue(bytes, stream, 12, 0, 0);
    return id;
}

/* A subscriber that throws everything away. */
static void lend(uint8_t **buffer, size_t *size, size_t *records) {
    static uint8_t bytes[2 << 20];
    *buffer = bytes;
    *size = sizeof bytes;
}

static void discard(uint8_t *buffer, size_t size, size_t valid) {}

int standin_subscribe() {
    void *handle;
    return msptiSubscribe(&handle, nullptr, nullptr) ||
           msptiActivityRegisterCallbacks(lend, discard) ||
           msptiActivityEnable(KERNEL) || msptiActivityEnable(API) ||
           msptiActivityEnable(COMMUNICATION);
}
