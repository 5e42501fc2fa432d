package io.mxinfer;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.Locale;

/** Unpacks the jar's native libraries into a private temporary folder, and loads them. */
final class NativeLibrary {
  private static final String RESOURCES =
      ("native/" + System.getProperty("os.name") + "-" + System.getProperty("os.arch") + "/")
          .toLowerCase(Locale.ROOT);

  private static Path folder;
  private static boolean pluginsUnpacked;

  private NativeLibrary() {}

  static synchronized void load() {
    if (folder == null) {
      Path created = createFolder();
      unpack(created, "libraries.txt");
      System.load(created.resolve("libmx_jni.so").toString());
      folder = created;
    }
  }

  /** The plugins are large, so they are unpacked only before a call that may need one. */
  static synchronized void unpackPlugins() {
    if (!pluginsUnpacked) {
      load();
      unpack(folder, "plugins.txt");
      pluginsUnpacked = true;
    }
  }

  private static Path createFolder() {
    try {
      Path created = Files.createTempDirectory("mxinfer").toAbsolutePath();
      created.toFile().deleteOnExit();
      return created;
    } catch (IOException cause) {
      throw failure(cause);
    }
  }

  private static void unpack(Path target, String index) {
    try (InputStream names = open(index)) {
      for (String name : Utf8.decode(names.readAllBytes()).lines().toList()) {
        Path file = target.resolve(name);
        Files.createDirectories(file.getParent()).toFile().deleteOnExit();
        file.toFile().deleteOnExit();
        try (InputStream contents = open(name)) {
          Files.copy(contents, file, StandardCopyOption.REPLACE_EXISTING);
        }
      }
    } catch (IOException cause) {
      throw failure(cause);
    }
  }

  private static InputStream open(String name) throws IOException {
    InputStream resource = NativeLibrary.class.getResourceAsStream(RESOURCES + name);
    if (resource == null) {
      throw new NoSuchFileException(RESOURCES + name, null, "this jar is for another platform");
    }
    return resource;
  }

  private static UnsatisfiedLinkError failure(IOException cause) {
    var error = new UnsatisfiedLinkError("cannot unpack mx's native libraries: " + cause);
    error.initCause(cause);
    return error;
  }
}
