#pragma once

#include "plugins/curl_library.hpp"

namespace ferry::core::curl {

std::unique_ptr<HttpClient> new_client();

}  // namespace ferry::core::curl
