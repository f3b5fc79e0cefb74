// The input is a size, a number or a list, as QEMU, the kernel or an operator writes them.
#include "fuzz.hpp"

#include "config/usage_error.hpp"
#include "config/values.hpp"
#include "prealloc/system/sizes.hpp"
#include "qemu/key_values.hpp"
#include "qemu/names.hpp"
#include "qemu/unreadable.hpp"
#include "qemu/values.hpp"

#include <cerrno>
#include <chrono>

namespace {

void check_qemus_numbers(const std::string& text) {
    if (const auto number = qemu::parse_unsigned(text)) {
        char* end = nullptr;
        errno = 0;
        require(std::strtoull(text.c_str(), &end, 0) == *number && errno == 0 &&
                    end == text.data() + text.size(),
                "a number is what strtoull, which QEMU calls, makes of it");
    }
    if (const auto size = qemu::parse_size(text)) {
        require(qemu::parse_size(std::to_string(*size)) == size, "a size can be written back");
    }
    try {
        const auto ids = qemu::parse_key_values(text, "ids").id_list("ids");
        const auto written = qemu::rewrite_key_values({}, {{"ids", ids}}, "");
        require(qemu::parse_key_values(written, "").id_list("ids") == ids,
                "QEMU's list can be written back");
    } catch (const qemu::Unreadable&) {
    }
}

void check_our_numbers(const std::string& text) {
    if (const auto size = prealloc::parse_size(text)) {
        require(prealloc::parse_size(std::to_string(*size)) == size,
                "our size can be written back");
        require(!prealloc::format_size(*size).empty(), "a size can be shown");
    }
    if (const auto ids = prealloc::IdSet::parse(text)) {
        require(prealloc::IdSet::parse(ids->to_string()) == ids, "a list can be written back");
        require(prealloc::IdSet::from_mask(ids->to_mask()) == *ids, "a mask holds the same ids");
    }
}

template <typename Check>
void unless_refused(const Check& check) {
    try {
        require(check(), "a flag's value is within its bounds");
    } catch (const config::UsageError&) {
    }
}

} // namespace

void fuzz(std::string_view input) {
    const std::string text(input);
    check_qemus_numbers(text);
    check_our_numbers(text);
    unless_refused([&] { return config::parse_page_size(text) >= prealloc::KiB; });
    unless_refused([&] { return config::parse_count(text, 1, 9) - 1 < 9; });
    unless_refused([&] { return !config::parse_ids(text, "").empty(); });
    unless_refused([&] {
        const auto time = config::parse_seconds(text);
        return time >= std::chrono::milliseconds(10) && time <= std::chrono::hours(1);
    });
    require(qemu::as_bytes(qemu::as_utf8(text)) == text, "a name can be written back");
}
