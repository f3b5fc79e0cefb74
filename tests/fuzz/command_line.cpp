// The input is a command line with a word on each line.
#include "round_trip.hpp"

void fuzz(std::string_view input) {
    qemu::Argv argv(1);
    for (const char letter : input) {
        if (letter == '\n' || letter == '\0') {
            argv.emplace_back();
        } else {
            argv.back() += letter;
        }
    }
    read_and_rewrite(argv, "[object \"c\"]\nqom-type = \"memory-backend-ram\"\nsize = \"1G\"\n");
}
