// Runs the script whose bytes are BODY, with this program's arguments.
#include <string.h>
#include <unistd.h>

// The launcher tells what a QEMU can do by the names among its constants.
const char mentions[] = MENTIONS;

int main(int count, char** given) {
    static char body[] = {BODY, 0};
    char* words[count + 4];
    words[0] = "sh";
    words[1] = "-c";
    words[2] = body;
    memcpy(words + 3, given, (count + 1) * sizeof *given);
    return execv("/bin/sh", words);
}
