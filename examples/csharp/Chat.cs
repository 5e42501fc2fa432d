// Holds a conversation: Chat MODEL MESSAGE...
using System.Text.Json.Nodes;
using MxInfer;

using var model = Model.Load(args[0]);
using Session session = model.CreateSession(new Sampling { MaxTokens = 64 });
JsonArray messages = [];
foreach (string question in args[1..])
{
    messages.Add(new JsonObject { ["role"] = "user", ["content"] = question });
    session.SetChat(messages);
    await foreach (Token token in session.StreamAsync())
    {
        Console.Write(token.Text);
    }
    Console.WriteLine();
    messages.Add(session.GetReply());
}
