mx_add_layer(chat
  SOURCES builtins.cc call_format.cc chat.cc json_text.cc mistral_writer.cc operators.cc
          prompt_encoder.cc reply_parser.cc request.cc strings.cc template.cc template_writer.cc
          template_lexer.cc template_parser.cc value.cc
  USES text)
