// page_cache MIB: fills that much memory with small pages that the kernel counts and reclaims as
// clean cache, for a lab has no disk. Then it repeats its input to show that it is alive.
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char** argv) {
    const size_t size = argc == 2 ? strtoul(argv[1], NULL, 10) << 20 : 0;
    char* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || madvise(memory, size, MADV_POPULATE_WRITE) != 0 ||
        madvise(memory, size, MADV_FREE) != 0) {
        return 2;
    }
    char text[256];
    for (ssize_t length; (length = read(0, text, sizeof(text))) > 0;) {
        if (write(1, text, length) != length) {
            return 1;
        }
    }
    return 0;
}
