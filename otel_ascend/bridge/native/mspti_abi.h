/* The parts of MSPTI's binary interface that we use. They are the same from CANN 8.1 on. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { MSPTI_OK = 0, MSPTI_SECOND_SUBSCRIBER = 2, MSPTI_NEEDS_PRELOAD = 6 };
enum { KIND_MARKER = 1, KIND_KERNEL, KIND_API, KIND_HCCL, KIND_COMMUNICATION = 9 };

/* Records follow one another with no length, and these are their sizes by kind. */
static const uint8_t record_sizes[] = {0, 56, 56, 48, 56, 64, 56, 56, 24, 72, 48, 48, 48};

/* Bytes in an element, by a communication record's data type. */
static const uint8_t element_sizes[] = {1, 2, 4, 2, 4, 8, 8, 1, 2, 4, 8, 2, 16, 0, 1, 1, 1, 1};

#define RECORD struct __attribute__((packed, may_alias))

RECORD any_record {
    uint32_t kind;
};

RECORD marker_record {
    uint32_t kind, flag, on_device;
    uint64_t time, id;
    uint32_t owner[2];
    const char *name, *domain;
};

RECORD kernel_record {
    uint32_t kind;
    uint64_t start, end;
    uint32_t device, stream;
    uint64_t correlation;
    const char *core, *name;
};

RECORD api_record {
    uint32_t kind;
    uint64_t start, end;
    uint32_t process, thread;
    uint64_t correlation;
    const char *name;
};

RECORD hccl_record {
    uint32_t kind;
    uint64_t start, end;
    uint32_t device, stream;
    double bytes_per_ns;
    const char *name, *group;
};

RECORD communication_record {
    uint32_t kind, data_type;
    uint64_t count;
    uint32_t device, stream;
    uint64_t start, end;
    const char *algorithm, *name, *group;
    uint64_t correlation;
};

typedef void request_function(uint8_t **buffer, size_t *size, size_t *max_records);
typedef void complete_function(uint8_t *buffer, size_t size, size_t valid);
