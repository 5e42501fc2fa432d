package io.mxinfer;

import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/** Text as the library takes and gives it. */
final class Utf8 {
  private Utf8() {}

  static byte[] encode(String text) {
    try {
      ByteBuffer bytes = StandardCharsets.UTF_8.newEncoder().encode(CharBuffer.wrap(text));
      return Arrays.copyOf(bytes.array(), bytes.limit());
    } catch (CharacterCodingException cause) {
      throw new IllegalArgumentException("the text has an unpaired surrogate", cause);
    }
  }

  /** For a name or a path, which may be null. */
  static byte[] terminated(String name) {
    if (name != null && name.indexOf(0) >= 0) {
      throw new IllegalArgumentException("a name or path cannot hold NUL");
    }
    return name == null ? null : encode(name + '\0');
  }

  static String decode(byte[] bytes) {
    return new String(bytes, StandardCharsets.UTF_8);
  }
}
