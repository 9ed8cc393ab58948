/* Drives every way into the shim from several threads at once, for the sanitizers. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "otel_ascend.h"

enum { THREADS = 4, ROUNDS = 20000 };

const char *otel_ascend_start(const char *mode, const char *path);
bool otel_ascend_stop(bool exiting);
uint64_t standin_kernel(const char *name, uint32_t stream, uint64_t duration);
void standin_collective(uint64_t count, uint64_t duration);
uint64_t standin_mark(uint32_t flag, uint64_t id, const char *, const char *, uint32_t stream);
void standin_launch(const char *name, const char *type, uint32_t stream);

static char names[THREADS * ROUNDS][16]; /* more than the shim's table holds */

static void report() {
    ReporterData data = {"framework", 0, 7, (uint8_t *)"Name 7;"};
    if (MsprofReporterCallback(MSPROF_MODULE_FRAMEWORK, 0, &data, sizeof data)) abort();
}

static void *launch(void *argument) {
    size_t thread = (size_t)argument;
    for (size_t i = 0; i < ROUNDS; i++) {
        char *name = names[thread * ROUNDS + i];
        sprintf(name, "Op%zu-op%zu", thread, i);
        standin_kernel(name, (uint32_t)thread, 100);
        standin_launch(name, "Op", (uint32_t)thread);
        if (i % 100) continue;
        standin_collective(1024, 100);
        standin_mark(4, standin_mark(2, 0, name, "stress", 1), "", "", 1);
        report();
    }
    return nullptr;
}

int main(int count, char **arguments) {
    report(); /* with no probe, this is what makes the process a rank */
    const char *problem = otel_ascend_start(arguments[1], arguments[2]);
    if (problem) return puts(problem), 1;
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) pthread_create(&threads[i], nullptr, launch, (void *)i);
    for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], nullptr);
    return !otel_ascend_stop(true);
}
