import static java.nio.charset.StandardCharsets.UTF_8;

import io.mxinfer.KvType;
import io.mxinfer.Model;
import io.mxinfer.ModelOptions;
import io.mxinfer.Pooling;
import io.mxinfer.Sampling;
import io.mxinfer.Session;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.Map;

/** See ../test_languages.py. */
final class Vectors {
  private static final HexFormat HEX = HexFormat.of();
  private static final Sampling SAMPLING =
      Sampling.builder()
          .temperature(0.8f)
          .topK(200)
          .topP(0.95f)
          .minP(0.001f)
          .repetitionPenalty(1.1f)
          .presencePenalty(0.3f)
          .frequencyPenalty(0.2f)
          .seed(1234567890123L)
          .ignoreEos(true)
          .maxTokens(40)
          .bias(Map.of(7, 2.5f))
          .stopStrings("\0😀")
          .build();

  public static void main(String[] args) {
    try (Model model = Model.load(args[0], ModelOptions.builder().kv(KvType.F32).build())) {
      Arrays.stream(args, 2, args.length)
          .forEach(hex -> answer(model, new String(HEX.parseHex(hex), UTF_8)));
      model.getExpertMap().write(args[1]);
    }
  }

  private static void answer(Model model, String prompt) {
    int[] ids = model.tokenizer().encode(prompt);
    show("text", model.tokenizer().decode(ids));
    try (Session session = model.newSession(SAMPLING)) {
      session.append(prompt);
      if (model.info().encoderLayers() > 0) {
        show("embedding", session.embed(Pooling.MEAN));
        session.endSource(3);
      }
      session.stream()
          .forEach(
              token -> {
                show("id", token.id());
                show("logprob", token.logprob());
                show("piece", token.text());
              });
      show("logits", session.logits());
      show("scores", session.score(ids));
    }
    show("ids", ids);
  }

  private static void show(String label, String text) {
    System.out.println(label + " " + HEX.formatHex(text.getBytes(UTF_8)));
  }

  private static void show(String label, int... values) {
    var line = new StringBuilder(label + " ");
    Arrays.stream(values).map(Integer::reverseBytes).forEach(v -> line.append(HEX.toHexDigits(v)));
    System.out.println(line);
  }

  private static void show(String label, int value) {
    show(label, new int[] {value});
  }

  private static void show(String label, float... values) {
    int[] bits = new int[values.length];
    Arrays.setAll(bits, i -> Float.floatToRawIntBits(values[i]));
    show(label, bits);
  }
}
