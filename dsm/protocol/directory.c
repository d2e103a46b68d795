/*
 * The home's side of the protocol.
 *
 * An entry describes the page as it will be once every message sent so far has
 * had its effect. Each order names the version that it applies to, which lets
 * its receiver tell whether it came before or after a request of its own.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "dsm/protocol/directory.h"

#define SET_WORDS (DSM_MAX_NODES / 64)
#define INLINE_NODES 31
#define OUT_OF_LINE (1u << INLINE_NODES)

typedef struct NodeSet {
    uint64_t words[SET_WORDS];
} NodeSet;

typedef struct __attribute__((packed, aligned(4))) Entry {
    /* Counts the grants of Modified. 0: nobody has touched the page. */
    uint64_t version:DSM_VERSION_BITS;
    uint64_t keeper:16;
    /* Without the keeper: a bit per node, or OUT_OF_LINE and a set's index. */
    uint32_t sharers;
} Entry;

G_STATIC_ASSERT(sizeof(Entry) == 12);

static NodeSet *large_set(DsmDirectory *directory, const Entry *entry)
{
    return &g_array_index(directory->sets, NodeSet,
                          entry->sharers & ~OUT_OF_LINE);
}

static NodeSet take_sharers(DsmDirectory *directory, Entry *entry)
{
    NodeSet set = { { entry->sharers } };

    if (entry->sharers & OUT_OF_LINE) {
        uint32_t index = entry->sharers & ~OUT_OF_LINE;

        set = *large_set(directory, entry);
        g_array_append_val(directory->free_sets, index);
    }
    entry->sharers = 0;
    return set;
}

static void move_out_of_line(DsmDirectory *directory, Entry *entry)
{
    GArray *free_sets = directory->free_sets;
    NodeSet set = { { entry->sharers } };
    uint32_t index = directory->sets->len;

    if (free_sets->len) {
        index = g_array_index(free_sets, uint32_t, free_sets->len - 1);
        g_array_set_size(free_sets, free_sets->len - 1);
    } else {
        g_array_set_size(directory->sets, index + 1);
    }
    entry->sharers = OUT_OF_LINE | index;
    *large_set(directory, entry) = set;
}

static void add_sharer(DsmDirectory *directory, Entry *entry, DsmNode node)
{
    if (!(entry->sharers & OUT_OF_LINE)) {
        if (node < INLINE_NODES) {
            entry->sharers |= 1u << node;
            return;
        }
        move_out_of_line(directory, entry);
    }
    large_set(directory, entry)->words[node / 64] |= UINT64_C(1) << node % 64;
}

/* Returns how many nodes will send @requester an ACK. */
static unsigned invalidate_sharers(DsmDirectory *directory, Entry *entry,
                                   DsmPage page, DsmNode requester)
{
    NodeSet sharers = take_sharers(directory, entry);
    DsmMessage order = {
        .type = DSM_INVALIDATE,
        .requester = requester,
        .page = page,
        .version = entry->version,
    };
    unsigned count = 0;

    for (int i = 0; i < SET_WORDS; i++) {
        for (uint64_t word = sharers.words[i]; word; word &= word - 1) {
            DsmNode node = i * 64 + __builtin_ctzll(word);

            if (node != requester) {
                directory->send(directory->opaque, node, &order);
                count++;
            }
        }
    }
    return count;
}

bool dsm_directory_request(DsmDirectory *directory, DsmNode from,
                           const DsmMessage *request)
{
    Entry *entry = dsm_table_get(&directory->entries, request->page);
    bool untouched = !entry->version;
    bool from_keeper = !untouched && from == entry->keeper;
    bool current = request->version == entry->version;
    DsmNode to = entry->keeper;
    DsmMessage answer = {
        .type = DSM_FORWARD,
        /* The first to touch a page is likely to write it, and alone. */
        .state = untouched ? DSM_MODIFIED : request->state,
        .content = untouched ? DSM_CONTENT_ZERO :
                   current ? DSM_CONTENT_UNCHANGED : DSM_CONTENT_DATA,
        .requester = from,
        .page = request->page,
        .version = entry->version,
    };

    if (request->version > entry->version ||
        (from_keeper && (!current || request->state != DSM_MODIFIED))) {
        return false;
    }

    if (answer.state == DSM_SHARED) {
        add_sharer(directory, entry, from);
    } else {
        answer.acks = invalidate_sharers(directory, entry, request->page, from);
        entry->keeper = from;
        entry->version++;
    }
    if (untouched || from_keeper) {
        to = from;
        answer.type = DSM_GRANT;
        answer.version = entry->version;
    }
    directory->send(directory->opaque, to, &answer);
    return true;
}

void dsm_directory_init(DsmDirectory *directory)
{
    dsm_table_init(&directory->entries, sizeof(Entry));
    directory->sets = g_array_new(false, false, sizeof(NodeSet));
    directory->free_sets = g_array_new(false, false, sizeof(uint32_t));
}

void dsm_directory_destroy(DsmDirectory *directory)
{
    dsm_table_destroy(&directory->entries);
    g_array_unref(directory->sets);
    g_array_unref(directory->free_sets);
}

static void release_entry(void *entry, void *directory)
{
    take_sharers(directory, entry);
}

void dsm_directory_forget(DsmDirectory *directory, uint32_t region)
{
    dsm_table_forget(&directory->entries, region, release_entry, directory);
}

size_t dsm_directory_bytes(const DsmDirectory *directory)
{
    return dsm_table_bytes(&directory->entries) +
           directory->sets->len * sizeof(NodeSet);
}
