package io.mxinfer;

/** A failure that the library reported. The object that it came from stays usable. */
public final class MxException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The kind of failure. */
  private final Code code;

  /** The kinds of failure, in the order of mx_code. */
  public enum Code {
    /** An argument has a value that cannot be right. */
    INVALID_ARGUMENT,
    /** A file, folder, tokenizer or device is missing. */
    NOT_FOUND,
    /** A file cannot be read or written, or has changed while in use. */
    IO,
    /** A file is damaged, or disagrees with another. */
    BAD_FILE,
    /** The input is valid, but not something that mx runs. */
    UNSUPPORTED,
    /** The memory limit or the machine's memory would be passed. */
    OUT_OF_MEMORY,
    /** The session has no room for more tokens. */
    CONTEXT_FULL,
    /** The call was cancelled, its thread interrupted, or its session closed. */
    CANCELLED,
    /** The call ran past the session's timeout. */
    TIMED_OUT,
    /** Another thread is using the session, or it has a step outstanding. */
    BUSY,
    /** The model produced NaN or infinity for this session. */
    NUMERIC,
    /** A device failed. */
    DEVICE,
    /** A fault in mx itself. */
    INTERNAL
  }

  MxException(Code code, String message) {
    super(message);
    this.code = code;
  }

  /** Returns the kind of failure. */
  public Code code() {
    return code;
  }

  /** Called by the native layer for each mx_error. */
  static void raise(int code, byte[] message) {
    throw new MxException(
        Code.values()[code - Native.MX_ERROR_INVALID_ARGUMENT], Utf8.decode(message));
  }
}
