/* Rows refer to names by number, so that each name crosses the ring once. */
#include "shim.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NAMES = 1 << 16, SLOTS = 2 * MAX_NAMES, ROWS_IN_FRAME = 4096, TEXT_IN_FRAME = 1 << 17 };

static struct {
    uint64_t hash; /* 0 if free */
    uint32_t id;
} slots[SLOTS];
static uint32_t known, sent;
static struct list unsent; /* the texts of names from `sent` on */

void *list_extend(struct list *list, size_t count, size_t item_size) {
    if (list->count + count > list->capacity) {
        size_t capacity = 2 * (list->count + count);
        char *items = realloc(list->items, capacity * item_size);
        if (!items) {
            lose(NO_MEMORY, 1);
            return nullptr;
        }
        list->items = items;
        list->capacity = capacity;
    }
    list->count += count;
    return list->items + (list->count - count) * item_size;
}

/* The id that CANN gives a text. Its profiler may answer in our place, so we must agree. */
uint64_t vendor_hash(const char *text, size_t length) {
    uint32_t high = 0, low = 0;
    for (size_t i = 0; i < length; i++) {
        high = high * 29 + (uint32_t)text[i];
        low = low * 131 + (uint32_t)text[i];
    }
    return (uint64_t)high << 32 | low;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    __uint128_t product = (__uint128_t)(hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t hash_text(uint64_t hash, const char *text, size_t length) {
    uint64_t word;
    for (hash += length + 1; length >= 8; text += 8, length -= 8) {
        memcpy(&word, text, 8);
        hash = mix(hash, word);
    }
    for (word = 0; length; length--) word = word << 8 | (uint8_t)text[length - 1];
    return mix(hash, word);
}

bool names_full() { return known == MAX_NAMES; }

/* Rows that use the old numbers must have been written. */
void names_reset() {
    memset(slots, 0, sizeof slots);
    known = sent = 0;
    unsent.count = 0;
}

static bool send_names() {
    while (unsent.count) {
        size_t size = 0;
        uint32_t count = 0;
        for (; size < unsent.count && size < TEXT_IN_FRAME; count++)
            for (int field = 0; field < 3; field++) size += strlen(unsent.items + size) + 1;
        if (!ring_write(FRAME_NAMES, &sent, sizeof sent, unsent.items, size)) return false;
        sent += count;
        unsent.count -= size;
        memmove(unsent.items, unsent.items + size, unsent.count);
    }
    return true;
}

/* The table must not be full. Gives UINT32_MAX without memory. */
uint32_t name_id(const char *name, const char *type, const char *core) {
    const char *texts[] = {name ? name : "", type ? type : "", core ? core : ""};
    size_t lengths[3], total = 0;
    uint64_t hash = UINT64_C(0x243F6A8885A308D3);
    for (int i = 0; i < 3; i++) {
        lengths[i] = strnlen(texts[i], MAX_TEXT);
        total += lengths[i] + 1;
        hash = hash_text(hash, texts[i], lengths[i]);
    }
    hash += !hash;
    size_t slot = hash % SLOTS;
    while (slots[slot].hash && slots[slot].hash != hash) slot = (slot + 1) % SLOTS;
    if (slots[slot].hash) return slots[slot].id;
    char *text = list_extend(&unsent, total, 1);
    if (!text) return UINT32_MAX;
    for (int i = 0; i < 3; i++) {
        text = mempcpy(text, texts[i], lengths[i]);
        *text++ = '\0';
    }
    slots[slot].hash = hash;
    return slots[slot].id = known++;
}

/* Empties the list into the ring, after any names that the agent has not had. */
void write_rows(enum frame_kind kind, struct list *rows, size_t row_size, enum drop_word word) {
    bool named = send_names();
    for (size_t first = 0; first < rows->count; first += ROWS_IN_FRAME) {
        size_t count = rows->count - first < ROWS_IN_FRAME ? rows->count - first : ROWS_IN_FRAME;
        if (!named ||
            !ring_write(kind, rows->items + first * row_size, count * row_size, nullptr, 0))
            ring_count(word, count);
    }
    rows->count = 0;
}
