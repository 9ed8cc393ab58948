/* Turns MSPTI's records into rows. */
#include "shim.h"

#include <string.h>

#include "mspti_abi.h"

enum { MAX_WAITING = 1 << 18 };

struct waiting_kernel { /* for the record of its launch */
    struct kernel_row row;
    uint64_t correlation;
    int64_t since;
};

static struct list waiting, ready;
static int64_t read_at;

static void add_ready(struct waiting_kernel *kernel, int64_t launch) {
    struct kernel_row *row = list_extend(&ready, 1, sizeof *row);
    if (launch > kernel->row.start) launch = kernel->row.start;
    note_finished(kernel->correlation, launch > 0 ? launch : kernel->row.start);
    kernel->row.launch = launch > 0 ? launch : LAUNCH_UNKNOWN;
    if (row) *row = kernel->row;
}

void write_kernels(int64_t waiting_since) {
    struct waiting_kernel *kernels = (struct waiting_kernel *)waiting.items;
    size_t kept = 0;
    for (size_t i = 0; i < waiting.count; i++) {
        int64_t launch = find_launch(kernels[i].correlation);
        if (launch == LAUNCH_NOT_YET && kernels[i].since > waiting_since)
            kernels[kept++] = kernels[i];
        else
            add_ready(&kernels[i], launch);
    }
    waiting.count = kept;
    write_rows(FRAME_KERNELS, &ready, sizeof(struct kernel_row), FULL_KERNELS);
}

static void add_kernel(const struct kernel_record *record, int64_t bytes, struct clock_range now) {
    int64_t launch = find_launch(record->correlation);
    if (!is_plausible(now, record->start, record->end)) {
        if (launch > 0) note_finished(record->correlation, launch);
        lose(INVALID_KERNELS, 1);
        return;
    }
    if (names_full() || waiting.count == MAX_WAITING) write_kernels(INT64_MAX);
    if (names_full()) names_reset();
    struct waiting_kernel kernel = {
        .row = {.start = (int64_t)record->start,
                .end = (int64_t)record->end,
                .name = name_id(record->name, "", record->core),
                .task = ABSENT,
                .stream = (int32_t)record->stream,
                .device = (int32_t)record->device,
                .bytes = bytes},
        .correlation = record->correlation,
        .since = read_at,
    };
    struct waiting_kernel *place;
    if (kernel.row.name == UINT32_MAX) return;
    if (launch != LAUNCH_NOT_YET)
        add_ready(&kernel, launch);
    else if ((place = list_extend(&waiting, 1, sizeof kernel)))
        *place = kernel;
}

static void add_communication(const struct communication_record *record, struct clock_range now) {
    struct kernel_record kernel = {KIND_KERNEL,     record->start,  record->end,
                                   record->device,  record->stream, record->correlation,
                                   COLLECTIVE_CORE, record->name};
    int64_t size = record->data_type < COUNT(element_sizes) ? element_sizes[record->data_type] : 0;
    bool known = size && record->count < UINT64_C(1) << 48;
    add_kernel(&kernel, known ? size * (int64_t)record->count : ABSENT, now);
}

static void add_hccl(const struct hccl_record *record, struct clock_range now) {
    struct kernel_record kernel = {KIND_KERNEL,    record->start, record->end,     record->device,
                                   record->stream, 0,             COLLECTIVE_CORE, record->name};
    double bytes = record->bytes_per_ns * (double)(record->end - record->start);
    add_kernel(&kernel, bytes > 0 && bytes < 1e15 ? (int64_t)(bytes + 0.5) : ABSENT, now);
}

static void add_marker(const struct marker_record *record, struct clock_range now) {
    if (!is_plausible(now, record->time, record->time)) {
        lose(INVALID_RANGES, 1);
        return;
    }
    struct marker_head head = {(int64_t)record->time, record->id, record->flag, record->on_device,
                               {record->owner[0], record->owner[1]}};
    const char *name = record->name ? record->name : "";
    const char *domain = record->domain ? record->domain : "";
    char text[2 * MAX_TEXT + 1], *end = mempcpy(text, name, strnlen(name, MAX_TEXT));
    *end++ = '\0';
    end = mempcpy(end, domain, strnlen(domain, MAX_TEXT));
    if (!ring_write(FRAME_MARKER, &head, sizeof head, text, (size_t)(end - text)))
        ring_count(FULL_RANGES, 1);
}

static uint32_t kind_at(const uint8_t *record) { return ((const struct any_record *)record)->kind; }

/* Notes the launches, and gives the length that can be read. */
static size_t read_launches(const uint8_t *buffer, size_t valid, struct clock_range now) {
    size_t offset = 0;
    while (offset + sizeof(struct any_record) <= valid) {
        uint32_t kind = kind_at(buffer + offset);
        if (!kind || kind >= COUNT(record_sizes) || offset + record_sizes[kind] > valid) break;
        const struct api_record *call = (const void *)(buffer + offset);
        if (kind == KIND_API && is_plausible(now, call->start, call->start))
            note_launch(call->correlation, (int64_t)call->start);
        offset += record_sizes[kind];
    }
    return offset;
}

void read_records(const uint8_t *buffer, size_t valid) {
    struct clock_range now = plausible_times();
    size_t length = read_launches(buffer, valid, now);
    lose(UNREADABLE_BUFFERS, length < valid);
    read_at = clock_ns(CLOCK_MONOTONIC);
    for (size_t offset = 0; offset < length; offset += record_sizes[kind_at(buffer + offset)]) {
        const void *record = buffer + offset;
        switch (kind_at(record)) {
        case KIND_KERNEL: add_kernel(record, ABSENT, now); break;
        case KIND_COMMUNICATION: add_communication(record, now); break;
        case KIND_HCCL: add_hccl(record, now); break;
        case KIND_MARKER: add_marker(record, now); break;
        }
    }
    write_kernels(0);
}
