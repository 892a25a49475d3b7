// Which line or key a failure names. `sb_fail` itself is declared in shufflebox.h.
//
// The SDK is in layers, and each file uses only those before it:
//
//   host.h  <  failure  <  buffer  <  codec.h (key.c, value.c)  <  table  <  stage  <  emit  <  task.c

#ifndef SHUFFLEBOX_FAILURE_H
#define SHUFFLEBOX_FAILURE_H

#include "shufflebox.h"

#define SB_NO_ITEM SIZE_MAX

// The line or key that the job's code is working on, as an index into the latest batch, or SB_NO_ITEM.
extern size_t sb_current_item;

#endif
