package io.mxinfer;

/** What an embedding is made of. */
public enum Pooling {
  /** The mean of the encoder's output. */
  MEAN(Native.MX_POOLING_MEAN),
  /** The output for every token, one after another. */
  NONE(Native.MX_POOLING_NONE);

  final int value;

  Pooling(int value) {
    this.value = value;
  }
}
