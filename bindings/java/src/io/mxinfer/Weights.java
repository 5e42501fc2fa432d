package io.mxinfer;

/** How weights are kept in memory. */
public enum Weights {
  /** As in the checkpoint. */
  STORED(Native.MX_WEIGHTS_STORED),
  /** Rounded while loading to 8.3 bits. */
  Q8(Native.MX_WEIGHTS_Q8),
  /** Rounded while loading to at most 4.5 bits on average. */
  Q4(Native.MX_WEIGHTS_Q4);

  final int value;

  Weights(int value) {
    this.value = value;
  }
}
