mx_add_layer(schema
  SOURCES analysis.cc compiler.cc constraint.cc keywords.cc matcher.cc number_range.cc
          string_format.cc string_matcher.cc token_index.cc
  USES text)
