package io.mxinfer;

import java.util.function.Consumer;

/** A vocabulary. Safe to share between threads. */
public final class Tokenizer implements AutoCloseable {
  private final Handle handle;

  Tokenizer(Consumer<long[]> create) {
    handle = new Handle("Tokenizer", create, Native::mx_tokenizer_free);
  }

  /** Loads a tokenizer.json, a SentencePiece model, or the tokenizer of a model's folder. */
  public static Tokenizer load(String path) {
    return new Tokenizer(out -> Native.mx_tokenizer_load(path, out));
  }

  /** Returns the ids of the text, with no BOS unless that is asked for. */
  public int[] encode(String text, TextOption... options) {
    byte[] data = Utf8.encode(text);
    int flags = TextOption.flags(options);
    byte[] ids =
        handle.bytes(
            (self, out) -> Native.mx_tokenizer_encode(self, data, data.length, flags, out));
    return Calls.ints(Calls.wrap(ids));
  }

  /** Returns the ids that {@link Session#setChat(String)} would put in a session. */
  public int[] encodeChat(String request) {
    byte[] data = Utf8.encode(request);
    byte[] ids =
        handle.bytes((self, out) -> Native.mx_tokenizer_encode_chat(self, data, data.length, out));
    return Calls.ints(Calls.wrap(ids));
  }

  /** Returns the text of the ids. Control tokens have none. */
  public String decode(int... ids) {
    return Utf8.decode(
        handle.bytes((self, out) -> Native.mx_tokenizer_decode(self, ids, ids.length, out)));
  }

  @Override
  public void close() {
    handle.close();
  }
}
