#!/bin/sh
# Writes sample.txt: a pattern, then a log of 100 lines in which every fifth one matches.
set -eu
cd "$(dirname "$0")"

awk 'BEGIN {
    print "(overheat|stall) E[0-9]+"
    for (i = 1; i <= 100; i++) {
        state = i % 10 == 0 ? "overheat E" i : i % 5 == 0 ? "stall E" i : "running"
        printf "08:%02d:%02d press-%d %s\n", i / 60, i % 60, i % 4, state
    }
}' >sample.txt
