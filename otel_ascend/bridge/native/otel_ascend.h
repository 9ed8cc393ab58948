/* Reporter calls from native code. Link with -lotel_ascend.
 *
 * The names and layouts are those of CANN's profiling headers, so include one or the other.
 */
#ifndef OTEL_ASCEND_H
#define OTEL_ASCEND_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ReporterData {
    char tag[64]; /* names the stream, such as "framework" or "hwts" */
    int32_t deviceId;
    size_t dataLen;
    uint8_t *data; /* copied during the call */
} ReporterData;

typedef struct MsprofHashData {
    int32_t deviceId;
    size_t dataLen;
    uint8_t *data;
    uint64_t hashId; /* set by the call */
} MsprofHashData;

enum MsprofReporterModuleId {
    MSPROF_MODULE_DATA_PREPROCESS,
    MSPROF_MODULE_HCCL,
    MSPROF_MODULE_ACL,
    MSPROF_MODULE_FRAMEWORK,
    MSPROF_MODULE_RUNTIME,
    MSPROF_MODULE_MSPROF
};

enum MsprofReporterCallbackType {
    MSPROF_REPORTER_REPORT,       /* takes a ReporterData, or its older form with a 32-byte tag */
    MSPROF_REPORTER_INIT,         /* takes nothing, and may be left out */
    MSPROF_REPORTER_UNINIT,       /* the same: no data is buffered */
    MSPROF_REPORTER_DATA_MAX_LEN, /* sets a uint32_t to the payload size that any ring can take */
    MSPROF_REPORTER_HASH          /* takes an MsprofHashData */
};

enum MsprofErrorCode { MSPROF_ERROR_NONE = 0, MSPROF_ERROR_MEM_NOT_ENOUGH = 1, MSPROF_ERROR = 5 };

/* Any thread may call this. It never waits for the agent or the GIL, and without an agent it
 * succeeds and does nothing. `len` is the size of the struct that `data` points to. */
int32_t MsprofReporterCallback(uint32_t moduleId, uint32_t type, void *data, uint32_t len);

#ifdef __cplusplus
}
#endif
#endif
