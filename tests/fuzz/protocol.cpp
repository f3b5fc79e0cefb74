// The input is a request or a reply of the service's socket, or layouts.json.
#include "service/protocol.hpp"

#include "fuzz.hpp"

namespace {

template <typename Decode>
void check_message(std::string_view input, const Decode& decode) {
    std::string line;
    try {
        line = service::encode(decode(input));
    } catch (const prealloc::Error&) {
        return;
    }
    require(line.find('\n') == std::string::npos, "a message is one line");
    require(service::encode(decode(line)) == line, "what was read can be sent and read again");
}

} // namespace

void fuzz(std::string_view input) {
    check_message(input, service::decode_request);
    check_message(input, service::decode_reply);
    check_message(input, service::decode_layouts);

    const std::string name(input.substr(0, 64));
    service::Request request;
    request.order.guest = name;
    require(
        service::decode_request(service::encode(request)).order.guest == name &&
            service::decode_layouts(service::encode(service::Layouts{{name, {}}})).contains(name),
        "any bytes arrive as the name that they were");
}
