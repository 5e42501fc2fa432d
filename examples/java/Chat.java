import io.mxinfer.Message;
import io.mxinfer.Model;
import io.mxinfer.Sampling;
import io.mxinfer.Session;
import java.util.ArrayList;
import java.util.List;

/** Holds a conversation: java -cp mxinfer.jar Chat.java MODEL MESSAGE... */
final class Chat {
  public static void main(String[] args) {
    try (Model model = Model.load(args[0]);
        Session session = model.newSession(Sampling.builder().maxTokens(64).build())) {
      List<Message> messages = new ArrayList<>();
      for (String question : List.of(args).subList(1, args.length)) {
        messages.add(Message.user(question));
        session.setChat(messages);
        session.stream().forEach(token -> System.out.print(token.text()));
        System.out.println();
        messages.add(session.reply());
      }
    }
  }
}
