package io.mxinfer;

/**
 * One message of a conversation.
 *
 * @param json an object in the OpenAI shape
 */
public record Message(String json) {
  /** Returns instructions for the model. */
  public static Message system(String content) {
    return of("system", content, "");
  }

  /** Returns what a user said. */
  public static Message user(String content) {
    return of("user", content, "");
  }

  /** Returns what the assistant said. */
  public static Message assistant(String content) {
    return of("assistant", content, "");
  }

  /** Returns the result of a tool call. */
  public static Message tool(String callId, String content) {
    return of("tool", content, ",\"tool_call_id\":" + quote(callId));
  }

  private static Message of(String role, String content, String more) {
    return new Message("{\"role\":" + quote(role) + ",\"content\":" + quote(content) + more + "}");
  }

  // The JDK has no JSON writer.
  private static String quote(String text) {
    var quoted = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
      if (c < ' ' || c == '"' || c == '\\') {
        quoted.append(String.format("\\u%04x", (int) c));
      } else {
        quoted.append(c);
      }
    }
    return quoted.append('"').toString();
  }
}
