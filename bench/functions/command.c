/* Copies stdin to stdout and adds 1 to byte 0. Built as a native program and as a WASI command.
 *
 * It has the options and the log of an ordinary small tool. The benchmarks pass no options, but
 * the parsing and formatting behind them give the module the code and data of a real command,
 * which a fresh instance has to set up for every event. */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct options {
    unsigned char step;
    bool verbose;
};

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...) {
    char stamp[32];
    time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime(&now));
    fprintf(stderr, "%s ", stamp);

    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

static bool parse(int argc, char *argv[], struct options *options) {
    static const struct option known[] = {
        {"step", required_argument, NULL, 's'},
        {"verbose", no_argument, NULL, 'v'},
        {NULL, 0, NULL, 0},
    };
    for (int option; (option = getopt_long(argc, argv, "s:v", known, NULL)) != -1;) {
        if (option == 'v') options->verbose = true;
        else if (option != 's' || sscanf(optarg, "%hhu", &options->step) != 1) return false;
    }
    return optind >= argc;
}

int main(int argc, char *argv[]) {
    struct options options = {.step = 1};
    if (!parse(argc, argv, &options)) {
        say("usage: command [--step N] [--verbose]");
        return 2;
    }

    unsigned char chunk[4096];
    size_t total = 0;
    for (size_t len; (len = fread(chunk, 1, sizeof chunk, stdin)) > 0; total += len) {
        if (total == 0) chunk[0] += options.step;
        if (fwrite(chunk, 1, len, stdout) < len) break;
    }
    if (fflush(stdout) != 0 || ferror(stdin) || ferror(stdout)) {
        say("failed after %zu bytes: %s", total, strerror(errno));
        return 1;
    }
    if (options.verbose) say("copied %.1f kB", (double)total / 1000);
    return 0;
}
