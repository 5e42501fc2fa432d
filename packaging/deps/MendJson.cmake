set(json nlohmann-json3/include/nlohmann)

# When memory runs out, a value must still be destroyed: without its work list, which only saves
# stack, and also if it was left half made.
replace_in_source(${json}/json.hpp [[
            if (t == value_t::array || t == value_t::object)
            {]] [[
            if (t >= value_t::object && t <= value_t::string && object == nullptr) return;
            if (t == value_t::array || t == value_t::object) try {]])
replace_in_source(${json}/json.hpp [[
                    // since it doesn't have any children
                }
            }]] [[
                }
            } catch (const std::bad_alloc&) {}]])
replace_in_source(${json}/json.hpp "  stack.pop_back();\n\n"
  "  stack.pop_back();\n if (current_item.m_value.object == nullptr) continue;\n")
foreach(type IN ITEMS object array string)
  replace_in_source(${json}/json.hpp
    "JSON_ASSERT(m_type != value_t::${type} || m_value.${type} != nullptr);" "// A half-made ${type} is null.")
endforeach()
# A constructor that delegates is undone by the destructor if it then throws.
replace_in_source(${json}/json.hpp "std::forward<CompatibleType>(val))))\n"
                                   "std::forward<CompatibleType>(val)))) : basic_json()\n")
replace_in_source(${json}/json.hpp "value_t manual_type = value_t::array)\n"
                                   "value_t manual_type = value_t::array) : basic_json()\n")
# Comparing with a string literal copies it.
replace_in_source(${json}/json.hpp "bool operator==(ScalarType rhs) const noexcept\n"
                                   "bool operator==(ScalarType rhs) const noexcept(false)\n")

# localeconv's result is shared with the host's threads, and every call of mx runs in the C locale.
replace_in_source(${json}/detail/input/lexer.hpp "const auto* loc = localeconv();"
                  "static const std::lconv unset{}, *loc = &unset;")
replace_in_source(${json}/detail/output/serializer.hpp "loc(std::localeconv())"
                  "loc([] { static const std::lconv unset{}; return &unset; }())")
