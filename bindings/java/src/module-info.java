/** Mixture-of-Experts inference. Start from {@link io.mxinfer.Model}. */
module io.mxinfer {
  exports io.mxinfer;
}
