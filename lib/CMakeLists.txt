add_library(mx_headers INTERFACE)
target_include_directories(mx_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)

mx_add_layer(base
  SOURCES block_pool.cc error.cc failure.cc file.cc folder.cc host.cc json.cc json_parser.cc
          library.cc memory.cc operation_timer.cc processor.cc system.cc thread.cc thread_team.cc
          zip_folder.cc
  LINKS Threads::Threads ${CMAKE_DL_LIBS} deps::highway deps::json deps::mdspan deps::minizip)

set(generated ${PROJECT_BINARY_DIR}/generated)
mx_generate_messages(messages ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/proto experts session)
add_custom_target(mx_messages DEPENDS ${messages})
mx_add_layer(proto
  SOURCES frames.cc stored.cc wire.cc ${messages}
  USES base LINKS deps::protobuf)
add_dependencies(mx_proto mx_messages)
target_include_directories(mx_proto SYSTEM PUBLIC ${generated})

mx_add_layer(text
  SOURCES added_tokens.cc bpe.cc character_classes.cc character_map.cc chat_templates.cc
          gguf_vocabulary.cc gguf_vocabulary_writer.cc json_tokenizer.cc regex.cc
          sentencepiece_model.cc sentencepiece_tokenizer.cc stop_strings.cc text_pipeline.cc
          text_stream.cc tokenizer.cc unigram.cc utf8.cc word_rules.cc
  USES proto LINKS deps::sentencepiece deps::pcre2 deps::utf8proc)

mx_add_layer(chat
  SOURCES budget.cc builtins.cc call_format.cc chat.cc json_reader.cc mistral_writer.cc operators.cc
          prompt_encoder.cc reply_parser.cc request.cc strings.cc template.cc template_lexer.cc
          template_parser.cc template_writer.cc value.cc value_text.cc
  USES text)

mx_add_layer(schema
  SOURCES analysis.cc compiler.cc constraint.cc keywords.cc matcher.cc number_range.cc
          string_format.cc string_matcher.cc token_index.cc
  USES text)

mx_add_layer(checkpoint
  SOURCES blocks.cc checkpoint.cc conversions.cc gguf_reader.cc gguf_writer.cc locate.cc
          packed_integers.cc pickle.cc quantized_tensors.cc rounding.cc safetensors.cc tensor.cc
          tensor_group.cc torch_archive.cc
  USES base)

mx_add_layer(backends
  SOURCES conformance.cc own_plugins.cc plugin_device.cc plugin_registry.cc random_matrix.cc
          self_check.cc
          cpu/attention.cc cpu/cpu_backend.cc cpu/cpu_experts.cc cpu/disk_experts.cc
          cpu/expert_cache.cc cpu/expert_reader.cc cpu/instruction_set.cc
          cpu/linear.cc cpu/multiply.cc cpu/pack.cc cpu/router.cc cpu/row_math.cc
          cpu/thread_groups.cc cpu/weights.cc
  USES checkpoint LINKS mx_headers)

# Highway compiles these once for each instruction set, by having them include themselves.
set(kernels attention.cc multiply.cc pack.cc row_math.cc)
list(TRANSFORM kernels PREPEND backends/cpu/)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# What these leave scalar is slower as the scatters and inserts that GCC would make of it.
set_source_files_properties(backends/cpu/multiply.cc backends/cpu/row_math.cc PROPERTIES
  COMPILE_OPTIONS -fno-tree-vectorize)

mx_add_layer(moe
  SOURCES capacity.cc dispatcher.cc expert_directory.cc expert_runner.cc layer_load.cc
          layer_search.cc moe_block.cc placement.cc planner.cc profile.cc rank_exchange.cc
          rank_group.cc statistics.cc stopover.cc
  USES backends proto)

mx_add_layer(model
  SOURCES adapter.cc binder.cc config.cc dialects.cc distance_bias.cc experts_config.cc families.cc
          forward_pass.cc gguf_config.cc gguf_tensors.cc layer_binding.cc llama_config.cc
          lora_alphas.cc lora_file.cc model_binding.cc precision.cc recipes.cc rope_config.cc
          sources.cc spec.cc t5_config.cc trunk.cc
  USES moe text)

mx_add_layer(runtime
  SOURCES answer.cc blueprint.cc chat_turn.cc completion_queue.cc device_list.cc fingerprint.cc
          hardware.cc kv_store.cc model.cc prefix_cache.cc quantizer.cc rank_options.cc ranks.cc
          rendezvous.cc sampler.cc scheduler.cc sequence.cc session.cc snapshot.cc
  USES chat model schema)

mx_add_layer(api OBJECTS
  SOURCES conversions.cc devices.cc edge.cc expert_map.cc model.cc profile.cc session.cc
  USES runtime)
set_source_files_properties(api/edge.cc PROPERTIES
  COMPILE_DEFINITIONS MX_VERSION_STRING="${PROJECT_VERSION}")

# Little time is spent in these layers' own code, and the packaged library must stay under 8 MB.
foreach(layer IN ITEMS api chat model proto)
  target_compile_options(mx_${layer} PRIVATE $<$<CONFIG:Release>:-Os>)
endforeach()
foreach(layer IN ITEMS base moe runtime schema text)
  target_compile_options(mx_${layer} PRIVATE $<$<CONFIG:Release>:-O2>)
endforeach()

include(api/Library.cmake)
include(backends/OwnPlugins.cmake)
