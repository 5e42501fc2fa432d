import io.mxinfer.Model;
import io.mxinfer.Sampling;

/** Streams a completion: java -cp mxinfer.jar Stream.java MODEL PROMPT. */
final class Stream {
  public static void main(String[] args) {
    try (Model model = Model.load(args[0])) {
      Sampling sampling = Sampling.builder().maxTokens(64).build();
      model.stream(args[1], sampling).forEach(token -> System.out.print(token.text()));
    }
  }
}
