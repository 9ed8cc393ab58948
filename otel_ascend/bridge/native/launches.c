/* Joins the CANN runtime's reports into launches.
 *
 * A node launch gives an operator's name and the time of the call, its basic info the type, and
 * the runtime's tracks the tasks that the same thread made during the call. Any may come first.
 */
#include "shim.h"

#include <stdlib.h>
#include <string.h>

#include "launches.h"

enum { MAX_TEXTS = 1 << 20, MAX_HELD = 1 << 20 };

static struct text {
    uint64_t hash, type; /* of the text, and of its operator type if it is an operator's name */
    char *value;
} *texts;
static size_t text_slots, text_count;
static struct list calls, tasks, rows;

static struct text *slot_of(struct text *table, size_t slots, uint64_t hash) {
    size_t slot = (hash * UINT64_C(0x9E3779B97F4A7C15) >> 32) % slots;
    while (table[slot].hash && table[slot].hash != hash) slot = (slot + 1) % slots;
    return &table[slot];
}

static struct text *add_text(uint64_t hash) {
    if (2 * text_count >= text_slots && text_count < MAX_TEXTS) {
        size_t slots = text_slots ? 2 * text_slots : 1024;
        struct text *table = calloc(slots, sizeof *table);
        if (!table) return nullptr;
        for (size_t i = 0; i < text_slots; i++)
            if (texts[i].hash) *slot_of(table, slots, texts[i].hash) = texts[i];
        free(texts);
        texts = table;
        text_slots = slots;
    }
    struct text *text = slot_of(texts, text_slots, hash);
    if (!hash || (!text->hash && text_count == MAX_TEXTS)) return nullptr;
    text_count += !text->hash;
    text->hash = hash;
    return text;
}

static struct text find_text(uint64_t hash) {
    return texts ? *slot_of(texts, text_slots, hash) : (struct text){0};
}

void note_text(uint64_t hash, const char *value, size_t length) {
    struct text *text = add_text(hash);
    if (text && !text->value) text->value = strndup(value, length < MAX_TEXT ? length : MAX_TEXT);
}

void note_type(uint64_t name, uint64_t type) {
    struct text *text = add_text(name);
    if (text) text->type = type;
}

static void hold(struct list *list, struct sighting item) {
    lose(NO_MEMORY, list->count == MAX_HELD);
    struct sighting *place = list->count < MAX_HELD ? list_extend(list, 1, sizeof item) : nullptr;
    if (place) *place = item;
}

void note_call(struct sighting call) { hold(&calls, call); }
void note_task(struct sighting task) { hold(&tasks, task); }

static int by_thread_and_time(const void *left, const void *right) {
    const struct sighting *a = left, *b = right;
    if (a->thread != b->thread) return a->thread < b->thread ? -1 : 1;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

static struct sighting *call_around(const struct sighting *task) {
    struct sighting *sorted = (struct sighting *)calls.items;
    size_t low = 0, high = calls.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (by_thread_and_time(&sorted[middle], task) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    struct sighting *call = low ? &sorted[low - 1] : nullptr;
    return call && call->thread == task->thread && task->begin <= call->end ? call : nullptr;
}

static uint64_t wall_time(const struct host_clock *clock, uint64_t ticks) {
    double ago = (double)(int64_t)(clock->ticks - ticks) * clock->ns_per_tick;
    return ticks && ago > -1e18 && ago < 1e18 ? (uint64_t)(clock->wall_ns - (int64_t)ago) : 0;
}

static void add_row(const struct sighting *call, const struct sighting *task,
                    const struct host_clock *clock) {
    uint64_t start = wall_time(clock, call->begin), end = wall_time(clock, call->end);
    if (!is_plausible(clock->plausible, start, end)) {
        lose(INVALID_LAUNCHES, 1);
        return;
    }
    if (names_full()) {
        write_rows(FRAME_LAUNCHES, &rows, sizeof(struct launch_row), FULL_LAUNCHES);
        names_reset();
    }
    struct text name = find_text(call->name);
    const char *value = name.value ? name.value : find_text(task->name).value;
    uint32_t id = name_id(value, find_text(name.type).value, "");
    struct launch_row *row = id == UINT32_MAX ? nullptr : list_extend(&rows, 1, sizeof *row);
    if (row)
        *row = (struct launch_row){(int64_t)start, (int64_t)end, call->thread, id,
                                   task->task,     task->stream, task->device};
}

/* Whatever has been here for a whole round is written. A task with no call waits longer. */
void write_launches(const struct host_clock *clock, bool last) {
    if (calls.count) qsort(calls.items, calls.count, sizeof(struct sighting), by_thread_and_time);
    struct sighting *items = (struct sighting *)tasks.items;
    size_t kept = 0;
    for (size_t i = 0; i < tasks.count; i++) {
        struct sighting *task = &items[i], *call = call_around(task);
        if (last || (call ? call->rounds > 0 : task->rounds >= MAX_ROUNDS)) {
            add_row(call ? call : task, task, clock);
            if (call) call->has_task = true;
        } else {
            task->rounds++;
            items[kept++] = *task;
        }
    }
    tasks.count = kept;
    items = (struct sighting *)calls.items;
    kept = 0;
    for (size_t i = 0; i < calls.count; i++) {
        if (items[i].has_task) continue;
        if (last || items[i].rounds++ >= MAX_ROUNDS)
            add_row(&items[i], &items[i], clock);
        else
            items[kept++] = items[i];
    }
    calls.count = kept;
    write_rows(FRAME_LAUNCHES, &rows, sizeof(struct launch_row), FULL_LAUNCHES);
}
