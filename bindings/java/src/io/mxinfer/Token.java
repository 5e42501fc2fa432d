package io.mxinfer;

/**
 * One generated token.
 *
 * @param id its number in the vocabulary
 * @param logprob its log-probability under the model itself, before any sampling stage
 * @param text whole characters; empty while a character or a possible stop string is unfinished
 * @param finish why the answer ends with it, if it does
 * @param reasoning in a chat reply, what the model thinks before it answers; text is the rest
 */
public record Token(int id, float logprob, String text, Finish finish, String reasoning) {
  private static final Finish[] FINISHES = Finish.values();

  /** Why an answer ended, in the order of mx_finish. */
  public enum Finish {
    /** It goes on. */
    NONE,
    /** A stop token was chosen. */
    STOP_TOKEN,
    /** The text reached a stop string, which is left out. */
    STOP_STRING,
    /** The answer has as many tokens as it may. */
    MAX_TOKENS,
    /** The session has as many tokens as it can. */
    CONTEXT_FULL,
    /** A reply has ended, and calls tools. */
    TOOL_CALLS,
    /** The schema allows nothing more. */
    JSON_COMPLETE
  }

  /** Returns whether the answer ends with this token. */
  public boolean isLast() {
    return finish != Finish.NONE;
  }

  static Token of(mx_token struct) {
    Finish finish = FINISHES[(int) struct.getFinish()];
    return new Token(
        struct.getId(), struct.getLogprob(), struct.whole_text(), finish, struct.whole_reasoning());
  }
}
