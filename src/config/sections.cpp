#include "config/sections.hpp"

#include "config/govern_options.hpp"
#include "config/service_options.hpp"
#include "config/toml_keys.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/option_table.hpp"
#include "qemu/properties.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

namespace config {
namespace {

/// The rest of a section's name, whose dots have made it a table in a table.
std::string dotted_name(std::string name, const toml::table& table) {
    for (const toml::table* inner = &table; !inner->empty();) {
        const Item first = in_file_order(*inner).front();
        inner = first.second->as_table();
        if (inner == nullptr) {
            break;
        }
        name += "." + first.first;
    }
    constexpr std::size_t longest = 253; // of a name in the DNS
    return name.substr(0, longest);
}

class SectionReader {
public:
    explicit SectionReader(Configuration& configuration) : out_(configuration) {}

    void read_top(const toml::table& top) {
        std::vector<Item> seen;
        each(top, [&](const std::string& key, const toml::node& node) {
            const std::string word = prealloc::lower_case(key);
            if (word == "qemu") {
                read_qemu(node);
            } else if (word == "guest") {
                read_guests(node);
            } else if (word == "service") {
                read_section(service_options(), node, out_.service);
            } else if (word == "govern") {
                read_section(govern_options(), node, out_.govern);
            } else {
                out_.defaults.push_back(
                    checked(guest_options(), {key, &node}, {"qemu", "guest", "service", "govern"}));
                compare(seen, {key, &node});
            }
        });
    }

private:
    template <typename Action>
    void each(const toml::node& node, const Action& action) {
        if (!node.is_table()) {
            throw UsageError("it must be a section, such as [service] or [guest.\"NAME\"]");
        }
        for (const Item& item : in_file_order(*node.as_table())) {
            if (out_.mistakes.size() == most_notes && !qemu::hints_at_qemu(item.first) &&
                item.first != "socket") {
                continue; // nothing else of a faulty file is used
            }
            try {
                action(item.first, *item.second);
            } catch (const UsageError& error) {
                out_.note_mistake(item.second->source().begin.line,
                                  qemu::excerpt(item.first) + ": " + error.what());
            }
        }
    }

    /// Adds a valid `item` to the `earlier` ones of its section.
    void compare(std::vector<Item>& earlier, const Item& item) {
        for (const Item& other : earlier) {
            if (contradict(other, item) && out_.warnings.size() < most_notes) {
                out_.warnings.push_back(
                    fmt::format("{}:{}: {} overrides {} on line {}; remove one of them", out_.path,
                                item.second->source().begin.line, item.first, other.first,
                                other.second->source().begin.line));
            }
        }
        earlier.push_back(item);
    }

    template <typename Target>
    void read_section(const Options<Target>& options, const toml::node& node, Assignments& into) {
        std::vector<Item> seen;
        each(node, [&](const std::string& key, const toml::node& value) {
            into.push_back(checked(options, {key, &value}));
            compare(seen, {key, &value});
        });
    }

    void read_qemu(const toml::node& node) {
        const auto add = [&](const std::string& link, const toml::node& path) {
            if (!scalar_text(path).starts_with('/')) {
                throw UsageError("give the real QEMU's full path");
            }
            if (!link.empty() && !qemu::hints_at_qemu(link)) {
                throw UsageError("a link's name has qemu or kvm in it, as qemu-system-ARCH does");
            }
            out_.qemu[link] = scalar_text(path);
        };
        if (node.is_table()) {
            each(node, add);
        } else {
            add("", node);
        }
    }

    void read_guests(const toml::node& node) {
        each(node, [&](const std::string& pattern, const toml::node& section) {
            GuestSection guest{pattern, {}};
            std::vector<Item> seen;
            each(section, [&](const std::string& key, const toml::node& value) {
                if (value.is_table()) {
                    throw UsageError(
                        fmt::format("a name with a dot needs quotes: [guest.\"{}.{}\"]",
                                    qemu::excerpt(pattern), dotted_name(key, *value.as_table())));
                }
                guest.assignments.push_back(checked(guest_options(), {key, &value}));
                compare(seen, {key, &value});
            });
            out_.guests.push_back(std::move(guest));
        });
    }

    Configuration& out_;
};

} // namespace

void read_sections(const toml::table& top, Configuration& configuration) {
    SectionReader(configuration).read_top(top);
}

} // namespace config
