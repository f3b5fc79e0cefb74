#pragma once

#include "prealloc/system/text.hpp"

#include <compare>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace prealloc {

/// An ordered set of CPU or node ids, of any size.
class IdSet {
public:
    IdSet() = default;
    IdSet(std::initializer_list<int> ids) : IdSet(std::vector<int>(ids)) {}
    explicit IdSet(std::vector<int> ids);

    /// Reads the kernel's list format, "0-3,8".
    static std::optional<IdSet> parse(std::string_view list);
    /// The bit mask that the kernel's CPU and node calls take, and its inverse.
    [[nodiscard]] std::vector<unsigned long> to_mask() const;
    static IdSet from_mask(const std::vector<unsigned long>& mask);

    [[nodiscard]] std::string to_string() const;
    [[nodiscard]] const std::vector<int>& ids() const { return ids_; }
    [[nodiscard]] auto begin() const { return ids_.begin(); }
    [[nodiscard]] auto end() const { return ids_.end(); }
    [[nodiscard]] std::size_t size() const { return ids_.size(); }
    [[nodiscard]] bool empty() const { return ids_.empty(); }
    [[nodiscard]] int front() const { return ids_.at(0); }
    [[nodiscard]] bool contains(int id) const;
    [[nodiscard]] bool includes(const IdSet& other) const;
    /// This set without `unwanted`, unless that would leave nothing.
    [[nodiscard]] IdSet avoiding(const IdSet& unwanted) const;

    void insert(int id);
    IdSet& operator|=(const IdSet& other) { return *this = *this | other; }
    friend IdSet operator|(const IdSet& left, const IdSet& right);
    friend IdSet operator&(const IdSet& left, const IdSet& right);
    friend IdSet operator-(const IdSet& left, const IdSet& right);
    bool operator==(const IdSet& other) const { return ids_ == other.ids_; }
    bool operator<(const IdSet& other) const { return ids_ < other.ids_; }

private:
    std::vector<int> ids_;
};

/// The largest id that a list may name; eight times the kernel's own limit on CPUs.
inline constexpr int largest_id = 65535;

/// Reads "3,0-2" in the order written, repeats included.
[[nodiscard]] std::optional<std::vector<int>> parse_id_list(std::string_view list);

/// "node 1" or "nodes 0-2", for a `noun` of "node".
[[nodiscard]] std::string name_ids(std::string_view noun, const IdSet& ids);

} // namespace prealloc
