package io.mxinfer;

/** How text is turned into tokens. */
public enum TextOption {
  /** Turns names such as "[INST]" into control tokens. Leave it out for what a user typed. */
  PARSE_CONTROL(Native.MX_TEXT_PARSE_CONTROL),
  /** Puts BOS in front, unless the text starts with it. */
  ADD_BOS(Native.MX_TEXT_ADD_BOS),
  /** Adds no BOS, even at the start of a session. */
  NO_BOS(Native.MX_TEXT_NO_BOS);

  private final int flag;

  TextOption(int flag) {
    this.flag = flag;
  }

  static int flags(TextOption... options) {
    int flags = 0;
    for (TextOption option : options) {
      flags |= option.flag;
    }
    return flags;
  }
}
