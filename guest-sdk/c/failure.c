// Fails the task, and names the current line or key.

#include "failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

size_t sb_current_item = SB_NO_ITEM;

void sb_fail(const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    // The host refuses a message that is not UTF-8, and this one may quote any bytes.
    for (char *at = message; *at; at++) *at = *at & 0x80 ? '?' : *at;
    fflush(stdout);
    host_fail(sb_current_item != SB_NO_ITEM, sb_current_item, message, strlen(message), NULL, 0);
    abort();
}
