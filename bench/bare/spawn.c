/* Times posix_spawn and waitpid of a program, over and over, and prints the nanoseconds that
 * each took, one to a line. The program reads and writes /dev/null: pipes are a platform's cost. */
#define _POSIX_C_SOURCE 200809L

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const int64_t SECOND = 1000000000;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void run(char *const command[]) {
    char *const environment[] = {NULL};
    pid_t child;
    int error = posix_spawn(&child, command[0], NULL, NULL, command, environment);
    if (error) errx(1, "%s: %s", command[0], strerror(error));
    int status;
    if (waitpid(child, &status, 0) < 0) err(1, "waitpid");
    if (status != 0) errx(1, "%s ended with wait status %d", command[0], status);
}

/* Points stdin and stdout at /dev/null once, so that no spawn pays for file actions, and returns
 * what stdout was. */
static FILE *silence_children(void) {
    FILE *report = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w");
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (!report || null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0)
        err(1, "redirect to /dev/null");
    return report;
}

int main(int argc, char *argv[]) {
    int seconds = argc > 2 ? atoi(argv[1]) : 0;
    if (seconds <= 0) errx(2, "usage: spawn SECONDS PROGRAM [ARGUMENT...]");

    FILE *report = silence_children();
    for (int64_t end = now() + seconds * SECOND, start; (start = now()) < end;) {
        run(argv + 2);
        fprintf(report, "%" PRId64 "\n", now() - start);
    }
    if (fclose(report) != 0) err(1, "write");
    return 0;
}
