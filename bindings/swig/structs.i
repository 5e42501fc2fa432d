// The structs of mx.h. A field that is a plain value or a name is set as it is; the rest are
// hidden behind the methods here.

%define MX_STRUCT(type)
%extend type {
  %feature("nothread");
  type() { return new Owning<type>; }
  ~type() { delete &Owner($self); }
}
%enddef

// One that the library fills.
%define MX_RESULT(type)
MX_STRUCT(type)
%extend type { %immutable; }
%enddef

MX_STRUCT(mx_rank_options)
MX_STRUCT(mx_model_options)
MX_STRUCT(mx_quantize_options)
MX_STRUCT(mx_sampling)
MX_STRUCT(mx_session_options)
MX_STRUCT(mx_plan_options)
MX_RESULT(mx_model_info)
MX_RESULT(mx_model_usage)
MX_RESULT(mx_session_info)
MX_RESULT(mx_token)
MX_RESULT(mx_completion)
MX_RESULT(mx_device_info)
MX_RESULT(mx_profile_info)
MX_RESULT(mx_layer_statistics)
MX_RESULT(mx_device_statistics)
MX_RESULT(mx_plan_report)

%typemap(memberin) const char* "$1 = Owner(arg1).Copy($input);"

%ignore struct_size;
%ignore user_data;  // a completion's session says as much
%ignore mx_string;
%ignore mx_session_options::sampling;  // mx_session_set_sampling does the same

%ignore progress;
%ignore progress_user_data;
MX_PROGRESS(mx_model_options)
MX_PROGRESS(mx_quantize_options)

%ignore mx_model_options::ranks;
%extend mx_model_options {
  void set_ranks(mx_rank_options* ranks) { $self->ranks = Owner($self).Copy(&Owner(ranks), 1); }
}

%ignore mx_sampling::bias_tokens;
%ignore mx_sampling::bias_values;
%ignore mx_sampling::bias_count;
%ignore mx_sampling::stop_tokens;
%ignore mx_sampling::stop_token_count;
%ignore mx_sampling::stop_strings;
%ignore mx_sampling::stop_string_count;
%extend mx_sampling {
  // In C, 0 asks for the default. The languages leave a setting out for that, and 0 means 0.
  void choose_temperature(float temperature) {
    $self->temperature = temperature;
    $self->greedy = temperature == 0;
  }
  void choose_top_k(int32_t top_k) { $self->top_k = top_k == 0 ? -1 : top_k; }
  void choose_min_p(float min_p) { $self->min_p = min_p == 0 ? -1 : min_p; }
  void choose_seed(int64_t seed) {
    $self->seed = seed;
    $self->seeded = 1;
  }

  void set_bias(const int32_t* tokens, const float* values, int64_t count) {
    $self->bias_tokens = Owner($self).Copy(tokens, count);
    $self->bias_values = Owner($self).Copy(values, count);
    $self->bias_count = count;
  }
  void set_stop_tokens(const int32_t* tokens, int64_t count) {
    $self->stop_tokens = Owner($self).Copy(tokens, count);
    $self->stop_token_count = count;
  }
  // `text` holds the strings end to end.
  void set_stop_strings(const char* text, const int32_t* lengths, int64_t count) {
    std::vector<mx_string> strings;
    for (int64_t i = 0; i < count; text += lengths[i++]) {
      strings.push_back({Owner($self).Copy(text, lengths[i]), lengths[i]});
    }
    $self->stop_strings = Owner($self).Copy(strings.data(), count);
    $self->stop_string_count = count;
  }
}

%ignore mx_plan_options::speeds;
%ignore mx_plan_options::transfer_costs;
%ignore mx_plan_options::device_count;
%extend mx_plan_options {
  // Either array may be null. Returns false if their lengths disagree.
  bool set_device_values(const double* speeds, int64_t speed_count, const double* costs,
                         int64_t cost_count) {
    $self->speeds = Owner($self).Copy(speeds, speed_count);
    $self->transfer_costs = Owner($self).Copy(costs, cost_count);
    $self->device_count = speeds != nullptr ? speed_count : cost_count;
    return speeds == nullptr || costs == nullptr || speed_count == cost_count;
  }
}

%ignore mx_token::text;
%ignore mx_token::text_length;
%ignore mx_token::reasoning;
%ignore mx_token::reasoning_length;
%extend mx_token {
  mx_string whole_reasoning() { return {$self->reasoning, $self->reasoning_length}; }
  mx_string whole_text() { return {$self->text, $self->text_length}; }
}

%ignore mx_completion::error;
%extend mx_completion {
  mx_error* throw_if_failed() { return std::exchange($self->error, nullptr); }
}
