using System.Text.Json.Nodes;

namespace MxInfer;

/// <summary>A vocabulary. Safe to share between threads.</summary>
public sealed class Tokenizer : IDisposable
{
    private readonly NativeHandle _handle;

    internal Tokenizer(nint address) =>
        _handle = new(nameof(Tokenizer), address, Native.mx_tokenizer_free);

    /// <summary>Loads a tokenizer.json, a SentencePiece model, or a model folder's tokenizer.</summary>
    public static Tokenizer Load(string path)
    {
        Native.mx_tokenizer_load(path, out nint tokenizer);
        return new Tokenizer(tokenizer);
    }

    /// <summary>Gives the ids of the text, with no BOS unless that is asked for.</summary>
    public int[] Encode(string text, TextOptions options = TextOptions.None)
    {
        using var self = _handle.Take();
        byte[] data = Utf8.Encode(text);
        Native.mx_tokenizer_encode(self, data, data.Length, (int)options, out nint ids);
        return Values.Take<int>(ids);
    }

    /// <summary>Gives the ids that <see cref="Session.SetChat"/> would put in a session.</summary>
    public int[] EncodeChat(JsonNode conversation)
    {
        using var self = _handle.Take();
        byte[] data = Utf8.Encode(conversation);
        Native.mx_tokenizer_encode_chat(self, data, data.Length, out nint ids);
        return Values.Take<int>(ids);
    }

    /// <summary>Gives the text of the ids. Control tokens have none.</summary>
    public string Decode(params ReadOnlySpan<int> ids)
    {
        using var self = _handle.Take();
        Native.mx_tokenizer_decode(self, ids, ids.Length, out nint text);
        return Values.TakeText(text);
    }

    /// <inheritdoc/>
    public void Dispose() => _handle.Dispose();
}
