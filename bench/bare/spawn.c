/* Times posix_spawn and waitpid of a program that reads a file and writes /dev/null: pipes are a
 * platform's cost. */
#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "repeat.h"

extern char **environ;
static char **command;

static void run(void) {
    if (lseek(STDIN_FILENO, 0, SEEK_SET) < 0) err(1, "rewind the input");
    pid_t child;
    int error = posix_spawn(&child, command[0], NULL, NULL, command, environ);
    if (error) errx(1, "%s: %s", command[0], strerror(error));
    int status;
    if (waitpid(child, &status, 0) < 0) err(1, "waitpid");
    if (status != 0) errx(1, "%s ended with wait status %d", command[0], status);
}

/* Redirects stdin and stdout once, so that no spawn pays for file actions, and returns what stdout
 * was. */
static FILE *redirect(const char *input) {
    FILE *report = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w");
    int in = open(input, O_RDONLY | O_CLOEXEC), out = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (!report || dup2(in, STDIN_FILENO) < 0 || dup2(out, STDOUT_FILENO) < 0) err(1, "redirect");
    return report;
}

int main(int argc, char *argv[]) {
    if (argc < 4) errx(2, "usage: spawn SECONDS INPUT PROGRAM [ARGUMENT...]");
    command = argv + 3;
    repeat(atof(argv[1]), run, redirect(argv[2]));
}
