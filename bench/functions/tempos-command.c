/* The test function of TEMPOS, as a program. */
#include "tempos.h"

int main(void) {
    static unsigned char event[1 << 16];
    char answer[ANSWER_ROOM];
    size_t len = fread(event, 1, sizeof event, stdin);
    size_t size = feof(stdin) ? tempos(event, len, answer) : 0;
    return size == 0 || fwrite(answer, 1, size, stdout) != size;
}
