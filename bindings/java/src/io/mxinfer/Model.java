package io.mxinfer;

import java.nio.file.Path;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Weights that any number of threads and sessions share. */
public final class Model implements AutoCloseable {
  final Handle handle;
  final StepQueue queue;
  private final ModelInfo info;

  private Model(ModelOptions options, BiConsumer<mx_model_options, long[]> load) {
    handle =
        new Handle(
            "Model",
            out -> options.withStruct(struct -> load.accept(struct, out)),
            Native::mx_model_free);
    queue = handle.get(StepQueue::new);
    try (var struct = new mx_model_info()) {
      handle.run(self -> Native.mx_model_get_info(self, struct));
      info = ModelInfo.of(struct);
    }
  }

  /** Loads a folder, a GGUF file, or an "org/name" that has already been downloaded. */
  public static Model load(String path) {
    return load(path, ModelOptions.DEFAULT);
  }

  /** Loads a model with these options. Interrupting the thread cancels the load. */
  public static Model load(String path, ModelOptions options) {
    return new Model(options, (struct, out) -> Native.mx_model_load(path, struct, out));
  }

  /** Loads a folder or a GGUF file. */
  public static Model load(Path path) {
    return load(path, ModelOptions.DEFAULT);
  }

  /** Loads a folder or a GGUF file with these options. */
  public static Model load(Path path, ModelOptions options) {
    return load(path.toString(), options);
  }

  /** Loads a GGUF file or uncompressed ZIP from part of an open file, which stays the caller's. */
  public static Model load(int descriptor, long offset, long length, ModelOptions options) {
    return new Model(
        options,
        (struct, out) -> Native.mx_model_load_descriptor(descriptor, offset, length, struct, out));
  }

  /** Describes a model without loading it. config.json by itself is enough. */
  public static ModelInfo inspect(String path, ModelOptions options) {
    try (var info = new mx_model_info()) {
      options.withStruct(struct -> Native.mx_model_inspect(path, struct, info));
      return ModelInfo.of(info);
    }
  }

  /** Returns the model's shape, and the memory that it needs. */
  public ModelInfo info() {
    return info;
  }

  /** Returns how many sessions are open, and the KV memory in use. */
  public Usage usage() {
    try (var usage = new mx_model_usage()) {
      handle.run(self -> Native.mx_model_get_usage(self, usage));
      return new Usage(usage.getSessions(), usage.getKv_bytes(), usage.getPrefix_cache_bytes());
    }
  }

  /** Starts an empty sequence. It stays usable after the model is closed. */
  public Session newSession() {
    return newSession(Sampling.DEFAULT);
  }

  /** Starts an empty sequence with these settings. */
  public Session newSession(Sampling sampling) {
    return newSession(sampling, null);
  }

  /** Starts an empty sequence that reuses prefixes only from sessions of the same tenant. */
  public Session newSession(Sampling sampling, String tenant) {
    return Session.create(this, sampling, false, tenant);
  }

  /** Starts an empty sequence that keeps each token's experts, for {@link Session#trace}. */
  public Session newTracedSession(Sampling sampling) {
    return Session.create(this, sampling, true, null);
  }

  /** Streams the answer to a prompt, in a session that ends with the answer or the stream. */
  public Stream<Token> stream(String prompt, Sampling sampling) {
    Session session = newSession(sampling);
    try {
      session.append(prompt);
    } catch (RuntimeException failure) {
      session.close();
      throw failure;
    }
    return session.stream(session::close).onClose(session::close);
  }

  /** Returns the whole text of the answer to a prompt. */
  public String generate(String prompt, Sampling sampling) {
    try (Stream<Token> tokens = stream(prompt, sampling)) {
      return tokens.map(Token::text).collect(Collectors.joining());
    }
  }

  /** Returns the model's own tokenizer, for the caller to close. */
  public Tokenizer tokenizer() {
    return handle.get(self -> new Tokenizer(out -> Native.mx_model_get_tokenizer(self, out)));
  }

  /** Returns the model's devices, with the experts that each holds now. */
  public List<Device> devices() {
    return handle.get(Device::listOf);
  }

  /** Returns a new map that names where every expert is now. */
  public ExpertMap getExpertMap() {
    return handle.get(self -> new ExpertMap(out -> Native.mx_get_expert_map(self, out)));
  }

  /** Moves experts while other threads go on generating. If it fails, the old map stands. */
  public void setExpertMap(ExpertMap map) {
    try (var given = map.handle.lease()) {
      handle.run(self -> Native.mx_set_expert_map(self, given.address));
    }
  }

  /** Returns the routing counts so far. */
  public Profile profile() {
    return takeProfile(0);
  }

  /** Returns the routing counts so far, and starts counting again at the same instant. */
  public Profile profileAndReset() {
    return takeProfile(1);
  }

  /** Starts the routing counts again. */
  public void resetStatistics() {
    handle.run(Native::mx_model_reset_statistics);
  }

  /** Serves this rank's experts until every rank has made this call. */
  public void waitForRanks() {
    handle.run(Native::mx_model_wait_for_ranks);
  }

  /** Frees the model once its sessions have been closed too. */
  @Override
  public void close() {
    handle.close();
    queue.handle.close();
  }

  private Profile takeProfile(int reset) {
    return handle.get(self -> new Profile(out -> Native.mx_model_get_profile(self, reset, out)));
  }
}
