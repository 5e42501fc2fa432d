// See ../test_languages.py.
using System.Runtime.InteropServices;
using System.Text;
using MxInfer;

using var model = Model.Load(args[0], new ModelOptions { Kv = KvType.F32 });
using Tokenizer tokenizer = model.GetTokenizer();
var sampling = new Sampling
{
    Temperature = 0.8f,
    TopK = 200,
    TopP = 0.95f,
    MinP = 0.001f,
    RepetitionPenalty = 1.1f,
    PresencePenalty = 0.3f,
    FrequencyPenalty = 0.2f,
    Seed = 1234567890123,
    IgnoreEos = true,
    MaxTokens = 40,
    Bias = new Dictionary<int, float> { [7] = 2.5f },
    StopStrings = ["\0😀"],
};

foreach (string prompt in args[2..].Select(hex => Encoding.UTF8.GetString(Convert.FromHexString(hex))))
{
    int[] ids = tokenizer.Encode(prompt);
    Show("text", Encoding.UTF8.GetBytes(tokenizer.Decode(ids)));
    using Session session = model.CreateSession(sampling);
    session.Append(prompt);
    if (model.Info.EncoderLayers > 0)
    {
        Show("embedding", session.Embed());
        session.EndSource(3);
    }
    await foreach (Token token in session.StreamAsync())
    {
        Show("id", [token.Id]);
        Show("logprob", [token.Logprob]);
        Show("piece", Encoding.UTF8.GetBytes(token.Text));
    }
    Show("logits", session.GetLogits());
    Show("scores", session.Score(ids));
    Show("ids", ids);
}
using ExpertMap map = model.GetExpertMap();
map.Write(args[1]);

static void Show<T>(string label, T[] values) where T : struct =>
    Console.WriteLine($"{label} {Convert.ToHexStringLower(MemoryMarshal.AsBytes(values.AsSpan()))}");
