package io.mxinfer;

/** How the KV cache is kept. */
public enum KvType {
  /** In 16-bit floats. */
  F16(Native.MX_KV_F16),
  /** In 32-bit floats. */
  F32(Native.MX_KV_F32),
  /** In bytes, with a scale for each key and value. */
  Q8(Native.MX_KV_Q8);

  final int value;

  KvType(int value) {
    this.value = value;
  }
}
