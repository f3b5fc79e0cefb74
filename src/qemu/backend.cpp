#include "qemu/backend.hpp"

#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/unreadable.hpp"

#include <algorithm>
#include <bit>
#include <cctype>
#include <map>

namespace qemu {
namespace {

using prealloc::Policy;

Backend::Type type_named(const std::string& name) {
    static const std::map<std::string, Backend::Type> types{
        {"memory-backend-ram", Backend::Type::ram},
        {"memory-backend-file", Backend::Type::file},
        {"memory-backend-memfd", Backend::Type::memfd},
        {"memory-backend-shm", Backend::Type::shm},
        {"memory-backend-epc", Backend::Type::epc}};
    const auto found = types.find(name);
    if (found == types.end()) {
        throw Unreadable("its type " + excerpt(name) + " is not known");
    }
    return found->second;
}

/// A property we do not know may change what the memory is, so it rules out a rewrite.
void check_keys(const Properties& object, Backend::Type type) {
    std::string known = " qom-type id size share prealloc prealloc-threads prealloc-context reserve"
                        " merge dump policy x-use-canonical-path-for-ramblock-id ";
    if (type == Backend::Type::file) {
        known += "mem-path align offset discard-data pmem readonly rom ";
    } else if (type == Backend::Type::memfd) {
        known += "hugetlb hugetlbsize seal ";
    }
    for (const Property& item : object.items()) {
        if (!belongs_to(item, "host-nodes") && (prealloc::contains(item.key, " ") ||
                                                !prealloc::contains(known, " " + item.key + " "))) {
            throw Unreadable("its property '" + excerpt(item.key) + "' is not known");
        }
    }
    for (const char* flag : {"merge", "dump", "discard-data", "seal"}) {
        static_cast<void>(object.boolean(flag));
    }
}

bool is_identifier(const std::string& id) {
    const auto is_odd = [](unsigned char c) {
        return std::isalnum(c) == 0 && c != '-' && c != '.' && c != '_';
    };
    return !id.empty() && std::isalpha(static_cast<unsigned char>(id[0])) != 0 &&
           std::none_of(id.begin(), id.end(), is_odd);
}

prealloc::MemoryPolicy read_policy(const Properties& object) {
    const std::string name = object.string("policy").value_or("default");
    const IdSet nodes = object.id_list("host-nodes");
    for (const Policy mode : {Policy::none, Policy::preferred, Policy::bind, Policy::interleave}) {
        if (name != prealloc::policy_name(mode)) {
            continue;
        }
        if (nodes.empty() != (mode == Policy::none)) {
            throw Unreadable("host-nodes and policy must be given together");
        }
        if (!nodes.empty() && nodes.ids().back() >= host_node_limit) {
            throw Unreadable("host-nodes names a node above 127");
        }
        return {mode, nodes};
    }
    throw Unreadable("policy=" + excerpt(name) + " is not a policy");
}

std::string read_oddity(const Properties& object) {
    const auto align = object.size("align").value_or(0);
    if (align != 0 && !std::has_single_bit(align)) {
        throw Unreadable("its alignment is not a power of two");
    }
    if (object.boolean("pmem").value_or(false)) {
        return "pmem=on";
    }
    if (object.boolean("readonly").value_or(false)) {
        return "readonly=on";
    }
    if (object.string("rom") == "on") {
        return "rom=on";
    }
    return object.size("offset").value_or(0) != 0 ? "an offset" : "";
}

Backend read_fields(const Properties& object, Backend::Type type) {
    check_keys(object, type);
    Backend backend;
    backend.type = type;
    backend.id = object.string("id").value_or("");
    backend.size = object.size("size").value_or(0);
    backend.mem_path = object.string("mem-path").value_or("");
    backend.hugetlb = object.boolean("hugetlb").value_or(false);
    backend.hugetlb_size = object.size("hugetlbsize").value_or(0);
    backend.alignment = object.size("align").value_or(0);
    backend.share =
        object.boolean("share").value_or(type != Backend::Type::ram && type != Backend::Type::file);
    backend.reserve = object.boolean("reserve").value_or(true);
    backend.prealloc = object.boolean("prealloc");
    backend.policy = read_policy(object);
    const auto threads = object.number("prealloc-threads");
    backend.has_prealloc_threads = threads.has_value();
    backend.has_prealloc_context = object.string("prealloc-context").has_value();
    backend.has_block_naming = object.boolean(block_naming_key).has_value();
    backend.special_property = read_oddity(object);

    if (!is_identifier(backend.id)) {
        throw Unreadable("its id is missing or malformed");
    }
    if (backend.size == 0 || backend.size > backend_size_limit) {
        throw Unreadable("its size is missing, zero or above the limit of " +
                         prealloc::format_size(backend_size_limit));
    }
    if (type == Backend::Type::file && backend.mem_path.empty()) {
        throw Unreadable("it has no mem-path");
    }
    if (threads && (*threads == 0 || *threads > UINT32_MAX)) {
        throw Unreadable("prealloc-threads is out of range");
    }
    if (object.has("hugetlbsize") && backend.hugetlb_size == 0) {
        throw Unreadable("hugetlbsize is zero");
    }
    return backend;
}

} // namespace

std::optional<Backend> read_backend(const Properties& object) {
    const std::string type = object.string("qom-type").value_or("");
    if (!type.starts_with("memory-backend-")) {
        return std::nullopt;
    }
    try {
        return read_fields(object, type_named(type));
    } catch (const Unreadable& error) {
        const Property* id = object.find("id");
        throw Unreadable((id != nullptr ? "backend " + excerpt(id->value) : "a backend") + ": " +
                         error.what());
    }
}

} // namespace qemu
