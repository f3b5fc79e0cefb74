#pragma once

#include "prealloc/system/id_set.hpp"

#include <cstdint>
#include <variant>

namespace qemu {

using prealloc::IdSet;

/// One `key=value`, from any grammar. Nested keys and list items are dotted: `host-nodes.0`.
struct Property {
    /// `text` converts to whatever is asked for; JSON's types do not.
    enum class Type { text, string, number, boolean, other };

    std::string key;
    std::string value;
    Type type = Type::text;
    std::string spelling = {}; ///< as written, so that a rewrite can leave it alone
};

/// The properties of one option or section. A value that QEMU would refuse throws `Unreadable`.
class Properties {
public:
    Properties() = default;
    /// With `lists_repeat`, a list is a repeated key, and an item may be a range.
    explicit Properties(std::vector<Property> items, bool lists_repeat = false)
        : items_(std::move(items)), lists_repeat_(lists_repeat) {}

    [[nodiscard]] const std::vector<Property>& items() const { return items_; }
    /// The last of that name, which is the one that counts.
    [[nodiscard]] const Property* find(std::string_view key) const;
    [[nodiscard]] bool has(std::string_view key) const { return find(key) != nullptr; }

    [[nodiscard]] std::optional<std::string> string(std::string_view key) const;
    [[nodiscard]] std::optional<bool> boolean(std::string_view key) const;
    [[nodiscard]] std::optional<std::uint64_t> number(std::string_view key) const;
    [[nodiscard]] std::optional<std::uint64_t> size(std::string_view key) const;
    [[nodiscard]] IdSet id_list(std::string_view key) const;

private:
    std::vector<Property> items_;
    bool lists_repeat_ = false;
};

/// True for `key` itself and for its items, `key.N`.
[[nodiscard]] bool belongs_to(const Property& property, std::string_view key);

/// Sets a property, or removes it if the value is `std::monostate`.
struct Edit {
    using Value = std::variant<std::monostate, std::string, bool, std::uint64_t, IdSet>;

    std::string key;
    Value value = {};
};
using Edits = std::vector<Edit>;

/// An edit's value as text: nothing for a removal, one item for a scalar, one per id for a list.
[[nodiscard]] std::vector<std::string> value_texts(const Edit& edit);

/// The start of `text`, safe to put in a one-line message.
[[nodiscard]] std::string excerpt(std::string_view text);

} // namespace qemu
