/* Writes this process's device ring, in the format of probe/ring.py. */
#include "shim.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { HEADER_BYTES = 512, HEAD = 0, ORDERED = 1, TAIL = 8, MAX_PAYLOAD = (1 << 24) - 1 };
enum { SMALLEST = 1 << 20, LARGEST = 32 << 20, NAME_SIZE = 64 };

static uint64_t *words;
static uint64_t capacity, head;
static bool failed;
static uint64_t losses[LOSS_KINDS];

/* Containers often have 64 MB of shared memory, and every rank needs its share. */
static uint64_t affordable(int folder) {
    struct statvfs space;
    uint64_t size = LARGEST;
    if (fstatvfs(folder, &space) == 0)
        while (size > SMALLEST && size > (uint64_t)space.f_bavail * space.f_frsize / 16) size /= 2;
    return size;
}

static bool map_file(int folder, const char *name) {
    int file = openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return false;
    capacity = affordable(folder);
    void *map = MAP_FAILED;
    /* Touching an unbacked page of a full /dev/shm would kill the job with SIGBUS. */
    if (posix_fallocate(file, 0, (off_t)(HEADER_BYTES + capacity)) == 0)
        map = mmap(nullptr, HEADER_BYTES + capacity, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (map == MAP_FAILED) {
        unlinkat(folder, name, 0);
        return false;
    }
    words = map;
    words[ORDERED] = 1;
    head = 0;
    return true;
}

/* The name that pairs with the probe's `<pid>-*.ring`, if there is one and it is free. */
static bool paired_name(DIR *folder, char name[NAME_SIZE]) {
    char prefix[16];
    size_t length = (size_t)snprintf(prefix, sizeof prefix, "%d-", getpid());
    for (struct dirent *entry; (entry = readdir(folder));) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (strncmp(entry->d_name, prefix, length) || !suffix || strcmp(suffix, ".ring")) continue;
        snprintf(name, NAME_SIZE, "%.*s.device", (int)(suffix - entry->d_name), entry->d_name);
        if (faccessat(dirfd(folder), name, F_OK, 0)) return true;
    }
    return false;
}

static int launched_rank() {
    const char *names[] = {"RANK", "RANK_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
                           "SLURM_PROCID"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *text = getenv(names[i]);
        if (text && *text >= '0' && *text <= '9') return atoi(text);
    }
    return 0;
}

/* With no probe to speak for it, the process becomes a rank by a hello of its own. */
static void say_hello(char name[NAME_SIZE]) {
    char instance[33], hello[160];
    snprintf(instance, sizeof instance, "%016" PRIx64 "%08x%08x", clock_ns(CLOCK_REALTIME),
             (unsigned)clock_ns(CLOCK_MONOTONIC), (unsigned)getpid());
    int length = snprintf(
        hello, sizeof hello,
        "{\"type\":\"hello\",\"rank\":%d,\"instance\":\"%s\",\"pid\":%d,\"attributes\":{}}",
        launched_rank(), instance, getpid());
    ring_write(FRAME_MESSAGE, hello, (size_t)length, nullptr, 0);
    snprintf(name, NAME_SIZE, "%d-%s.device", getpid(), instance);
}

/* Unless told to `announce` it, a ring with no probe stays `<pid>.early` for the probe to name. */
enum ring_state ring_open(bool announce) {
    if (words || failed) return words ? RING_OPEN : RING_FAILED;
    const char *session = getenv("OTEL_ASCEND_SESSION");
    DIR *folder = session ? opendir(session) : nullptr;
    if (!folder) return RING_NO_AGENT;
    char early[NAME_SIZE], name[NAME_SIZE];
    snprintf(early, sizeof early, "%d.early", getpid());
    unlinkat(dirfd(folder), early, 0);
    failed = !map_file(dirfd(folder), early);
    if (!failed) {
        bool paired = paired_name(folder, name);
        if (announce && !paired) say_hello(name);
        if (announce || paired) renameat(dirfd(folder), early, dirfd(folder), name);
    }
    closedir(folder);
    return failed ? RING_FAILED : RING_OPEN;
}

void ring_forget() {
    if (words) munmap(words, HEADER_BYTES + capacity);
    words = nullptr;
    memset(losses, 0, sizeof losses);
}

bool ring_write(enum frame_kind kind, const void *first, size_t first_size, const void *body,
                size_t body_size) {
    if (!words || body_size > MAX_PAYLOAD - first_size) return false;
    uint64_t length = first_size + body_size, size = (length + 15) & ~UINT64_C(7);
    uint64_t offset = head % capacity, skip = offset + size > capacity ? capacity - offset : 0;
    if (head + skip + size - __atomic_load_n(&words[TAIL], __ATOMIC_ACQUIRE) > capacity)
        return false;
    uint64_t *frames = words + HEADER_BYTES / 8;
    if (skip) frames[offset / 8] = 0;
    uint64_t *frame = skip ? frames : frames + offset / 8;
    *frame = length << 8 | kind;
    memcpy(frame + 1, first, first_size);
    if (body_size) memcpy((char *)(frame + 1) + first_size, body, body_size);
    head += skip + size;
    __atomic_store_n(&words[HEAD], head, __ATOMIC_RELEASE);
    return true;
}

void ring_count(enum drop_word word, uint64_t amount) {
    if (words) __atomic_fetch_add(&words[word], amount, __ATOMIC_RELAXED);
}

void lose(enum loss kind, uint64_t amount) { losses[kind] += amount; }

void write_losses() {
    static const uint64_t none[LOSS_KINDS];
    if (memcmp(losses, none, sizeof none) &&
        ring_write(FRAME_LOSSES, losses, sizeof none, nullptr, 0))
        memset(losses, 0, sizeof losses);
}
