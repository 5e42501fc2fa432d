/**
 * Mixture-of-Experts inference.
 *
 * <pre>{@code
 * try (Model model = Model.load("ibm-granite/granite-3.1-1b-a400m-instruct")) {
 *   Sampling sampling = Sampling.builder().maxTokens(32).build();
 *   model.stream("The capital of France is", sampling).forEach(t -> System.out.print(t.text()));
 * }
 * }</pre>
 *
 * <p>Every failure of the library is an {@link io.mxinfer.MxException}. An object may be closed at
 * any time, from any thread and more than once; using it afterwards throws {@link
 * java.lang.IllegalStateException}. One that is never closed is freed after it is collected.
 */
package io.mxinfer;
