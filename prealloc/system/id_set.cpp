#include "prealloc/system/id_set.hpp"

#include "prealloc/system/text.hpp"

#include <algorithm>
#include <climits>
#include <iterator>

#include <fmt/core.h>
#include <fmt/format.h>

namespace prealloc {
namespace {
constexpr std::size_t word_bits = sizeof(unsigned long) * CHAR_BIT;
}

IdSet::IdSet(std::vector<int> ids) : ids_(std::move(ids)) {
    std::sort(ids_.begin(), ids_.end());
    ids_.erase(std::unique(ids_.begin(), ids_.end()), ids_.end());
}

std::optional<std::vector<int>> parse_id_list(std::string_view list) {
    std::vector<int> ids;
    for (const auto range : split(trim(list), ",")) {
        const auto dash = range.find('-');
        const auto first = parse_number(trim(range.substr(0, dash)));
        const auto last =
            dash == std::string_view::npos ? first : parse_number(trim(range.substr(dash + 1)));
        if (!first || !last || *first > *last || *last > largest_id || ids.size() > largest_id) {
            return std::nullopt;
        }
        for (auto id = *first; id <= *last; ++id) {
            ids.push_back(static_cast<int>(id));
        }
    }
    return ids;
}

std::optional<IdSet> IdSet::parse(std::string_view list) {
    auto ids = parse_id_list(list);
    return ids ? std::optional(IdSet(std::move(*ids))) : std::nullopt;
}

std::vector<unsigned long> IdSet::to_mask() const {
    std::vector<unsigned long> mask(empty() ? 1 : ids_.back() / word_bits + 1);
    for (const int id : ids_) {
        mask[id / word_bits] |= 1UL << (id % word_bits);
    }
    return mask;
}

IdSet IdSet::from_mask(const std::vector<unsigned long>& mask) {
    IdSet set;
    for (std::size_t word = 0; word < mask.size(); ++word) {
        for (auto bits = mask[word]; bits != 0; bits &= bits - 1) {
            set.ids_.push_back(static_cast<int>(word * word_bits) + __builtin_ctzl(bits));
        }
    }
    return set;
}

std::string IdSet::to_string() const {
    std::vector<std::string> ranges;
    for (std::size_t first = 0, last = 0; first < ids_.size(); first = ++last) {
        while (last + 1 < ids_.size() && ids_[last + 1] == ids_[last] + 1) {
            ++last;
        }
        ranges.push_back(first == last ? std::to_string(ids_[first])
                                       : fmt::format("{}-{}", ids_[first], ids_[last]));
    }
    return join(ranges, ",");
}

bool IdSet::contains(int id) const {
    return std::binary_search(ids_.begin(), ids_.end(), id);
}

bool IdSet::includes(const IdSet& other) const {
    return std::includes(begin(), end(), other.begin(), other.end());
}

IdSet IdSet::avoiding(const IdSet& unwanted) const {
    IdSet rest = *this - unwanted;
    return rest.empty() ? *this : rest;
}

void IdSet::insert(int id) {
    const auto place = std::lower_bound(ids_.begin(), ids_.end(), id);
    if (place == ids_.end() || *place != id) {
        ids_.insert(place, id);
    }
}

IdSet operator|(const IdSet& left, const IdSet& right) {
    IdSet out;
    std::set_union(left.begin(), left.end(), right.begin(), right.end(),
                   std::back_inserter(out.ids_));
    return out;
}

IdSet operator&(const IdSet& left, const IdSet& right) {
    IdSet out;
    std::set_intersection(left.begin(), left.end(), right.begin(), right.end(),
                          std::back_inserter(out.ids_));
    return out;
}

IdSet operator-(const IdSet& left, const IdSet& right) {
    IdSet out;
    std::set_difference(left.begin(), left.end(), right.begin(), right.end(),
                        std::back_inserter(out.ids_));
    return out;
}

std::string name_ids(std::string_view noun, const IdSet& ids) {
    if (ids.empty()) {
        return fmt::format("no {}", noun);
    }
    return fmt::format("{}{} {}", noun, ids.size() == 1 ? "" : "s", ids.to_string());
}

} // namespace prealloc
