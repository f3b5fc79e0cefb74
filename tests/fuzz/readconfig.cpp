// The input is a -readconfig file.
#include "round_trip.hpp"

void fuzz(std::string_view input) {
    try {
        std::string whole;
        for (const auto& section : qemu::parse_config(input)) {
            whole += section.text;
        }
        require(whole == input, "the sections add up to the file");
    } catch (const qemu::Unreadable&) {
        return;
    }
    read_and_rewrite({"qemu-system-x86_64", "-readconfig", "file"}, input);
}
