#pragma once

#include "prealloc/system/id_set.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace prealloc {

/// Reads /sys and /proc, of the running system or of a copy under another root.
///
/// A file that is absent reads as nothing. Any other failure throws, so that a denied read is
/// never taken for an empty pool.
class Sysroot {
public:
    Sysroot() = default;
    explicit Sysroot(std::string root) : root_(std::move(root)) {}

    [[nodiscard]] bool is_live() const { return root_.empty(); }
    [[nodiscard]] std::string path(const std::string& absolute) const { return root_ + absolute; }

    [[nodiscard]] std::optional<std::string> text(const std::string& file) const;
    /// Like `text`, for facts one can do without: any failure reads as empty.
    [[nodiscard]] std::string text_or_empty(const std::string& file) const;
    [[nodiscard]] std::optional<std::uint64_t> number(const std::string& file) const;
    [[nodiscard]] std::optional<IdSet> ids(const std::string& file) const;
    /// Every N for which `directory` has an entry named `prefix`N`suffix`, ascending.
    [[nodiscard]] std::vector<std::uint64_t> numbered(const std::string& directory,
                                                      std::string_view prefix,
                                                      std::string_view suffix = {}) const;
    /// Writes to a file that exists already.
    void write(const std::string& file, std::string_view text) const;

private:
    std::string root_;
};

} // namespace prealloc
