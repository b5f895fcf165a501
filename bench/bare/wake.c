/* Times one byte to a sleeping process and back: all that a body in shared memory needs. */
#define _POSIX_C_SOURCE 200809L

#include <stdlib.h>
#include <unistd.h>

#include "repeat.h"

static int there[2], back[2];
static char byte;

static void call(void) {
    if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) errx(1, "no answer");
}

int main(int argc, char *argv[]) {
    if (argc != 2) errx(2, "usage: wake SECONDS");
    if (pipe(there) != 0 || pipe(back) != 0) err(1, "pipe");
    if (fork() == 0) {
        close(there[1]);
        while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1) {}
        return 0;
    }
    close(back[1]);
    repeat(atof(argv[1]), call, stdout);
}
