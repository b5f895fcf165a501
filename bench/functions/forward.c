/* Passes the body on without reading it. Built as a DLF. */
#include <tactus.h>

int tactus_handle(tactus_event *e) {
    tactus_forward(e);
    return 0;
}
