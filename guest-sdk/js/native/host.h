// The types of `wit/`, as the component model's canonical ABI lays them out.

#ifndef SHUFFLEBOX_HOST_H
#define SHUFFLEBOX_HOST_H

#include "native.h"

#define IMPORT(interface, name) __attribute__((import_module("shufflebox:" interface "@1.0.0"), import_name(name)))

// A `list` of any type. What the host hands over is the guest's to free.
typedef struct {
    void *items;
    size_t count;
} List;

typedef struct {
    List data, ends;
} Column;

typedef struct {
    Column keys;
    List ends;
    Column orders, values;
    bool unfinished;
} Groups;

// Each moves what the host handed over into a JavaScript value.
JSValue adopt_bytes(List bytes);
JSValue adopt_groups(const Groups *groups);

IMPORT("job/host", "fail")
void host_fail(bool has_item, uint32_t item, const char *message, size_t, const char *stack, size_t);
IMPORT("runtime/interpreter", "set-loading") void host_set_loading(bool is_loading);

#endif
