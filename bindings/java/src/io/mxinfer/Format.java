package io.mxinfer;

/** How an expert map or a profile is written. */
public enum Format {
  /** As a Protocol Buffers message. */
  BINARY(Native.MX_FORMAT_BINARY),
  /** As that message's JSON form. */
  JSON(Native.MX_FORMAT_JSON);

  final int value;

  Format(int value) {
    this.value = value;
  }
}
