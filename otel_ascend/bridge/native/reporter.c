/* The reporter callback that native code calls. */
#include "shim.h"

#include <stdio.h>
#include <string.h>

#pragma GCC visibility push(default)
#include "otel_ascend.h"
#pragma GCC visibility pop

enum { MAX_LENGTH = 256 << 10, MAX_HASHED = 1 << 12 };

struct old_reporter_data { /* up to Graph Engine 1.5 */
    char tag[32];
    int32_t deviceId;
    size_t dataLen;
    uint8_t *data;
};

static int32_t refuse() {
    lose(INVALID_REPORTS, 1);
    write_losses();
    return MSPROF_ERROR;
}

static int32_t forward(int32_t device, const char *tag, size_t tag_size, const void *payload,
                       size_t length) {
    if (length && !payload) return refuse();
    struct report_head head = {.device = device};
    memcpy(head.tag, tag, strnlen(tag, tag_size));
    if (ring_write(FRAME_REPORT, &head, sizeof head, payload, length)) return MSPROF_ERROR_NONE;
    ring_count(FULL_REPORTS, 1);
    return MSPROF_ERROR_MEM_NOT_ENOUGH;
}

static int32_t report(const void *data, uint32_t size) {
    if (data && size == sizeof(ReporterData)) {
        const ReporterData *call = data;
        return forward(call->deviceId, call->tag, sizeof call->tag, call->data, call->dataLen);
    }
    if (data && size == sizeof(struct old_reporter_data)) {
        const struct old_reporter_data *call = data;
        return forward(call->deviceId, call->tag, sizeof call->tag, call->data, call->dataLen);
    }
    return refuse();
}

/* Later reports may hold the id in place of the text, so the agent gets the pair. */
static int32_t report_hash(const MsprofHashData *call) {
    char line[MAX_HASHED + 32];
    int length = snprintf(line, sizeof line, "%llu:%.*s\n", (unsigned long long)call->hashId,
                          (int)call->dataLen, (const char *)call->data);
    return forward(call->deviceId, "hash_dic", sizeof "hash_dic", line, (size_t)length);
}

int32_t MsprofReporterCallback(uint32_t moduleId, uint32_t type, void *data, uint32_t len) {
    (void)moduleId;
    if (type == MSPROF_REPORTER_INIT || type == MSPROF_REPORTER_UNINIT) return MSPROF_ERROR_NONE;
    if (type == MSPROF_REPORTER_DATA_MAX_LEN && data && len >= sizeof(uint32_t)) {
        *(uint32_t *)data = MAX_LENGTH;
        return MSPROF_ERROR_NONE;
    }
    MsprofHashData *hashed = type == MSPROF_REPORTER_HASH && len == sizeof *hashed ? data : nullptr;
    if (hashed && (!hashed->data || hashed->dataLen > MAX_HASHED)) hashed = nullptr;
    if (hashed) hashed->hashId = vendor_hash((const char *)hashed->data, hashed->dataLen);

    lock();
    enum ring_state state = ring_open(true);
    int32_t result = state == RING_NO_AGENT ? MSPROF_ERROR_NONE : MSPROF_ERROR_MEM_NOT_ENOUGH;
    if (state == RING_OPEN && hashed)
        result = report_hash(hashed);
    else if (state == RING_OPEN)
        result = type == MSPROF_REPORTER_REPORT ? report(data, len) : refuse();
    unlock();
    return result;
}
