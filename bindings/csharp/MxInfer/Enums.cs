namespace MxInfer;

/// <summary>The kinds of failure.</summary>
public enum ErrorCode
{
    /// <summary>An argument has a value that cannot be right.</summary>
    InvalidArgument = Native.MX_ERROR_INVALID_ARGUMENT,
    /// <summary>A file, folder, tokenizer or device is missing.</summary>
    NotFound = Native.MX_ERROR_NOT_FOUND,
    /// <summary>A file cannot be read or written, or has changed while in use.</summary>
    IO = Native.MX_ERROR_IO,
    /// <summary>A file is damaged, or disagrees with another.</summary>
    BadFile = Native.MX_ERROR_BAD_FILE,
    /// <summary>The input is valid, but not something that mx runs.</summary>
    Unsupported = Native.MX_ERROR_UNSUPPORTED,
    /// <summary>The memory limit or the machine's memory would be passed.</summary>
    OutOfMemory = Native.MX_ERROR_OUT_OF_MEMORY,
    /// <summary>The session has no room for more tokens.</summary>
    ContextFull = Native.MX_ERROR_CONTEXT_FULL,
    /// <summary>The call ran past the session's timeout.</summary>
    TimedOut = Native.MX_ERROR_TIMED_OUT,
    /// <summary>Another thread is using the session, or it has a step outstanding.</summary>
    Busy = Native.MX_ERROR_BUSY,
    /// <summary>The model produced NaN or infinity for this session.</summary>
    Numeric = Native.MX_ERROR_NUMERIC,
    /// <summary>A device failed.</summary>
    Device = Native.MX_ERROR_DEVICE,
    /// <summary>A fault in mx itself.</summary>
    Internal = Native.MX_ERROR_INTERNAL,
}

/// <summary>How weights are kept in memory.</summary>
public enum Weights
{
    /// <summary>As in the checkpoint.</summary>
    Stored = Native.MX_WEIGHTS_STORED,
    /// <summary>Rounded while loading to 8.3 bits.</summary>
    Q8 = Native.MX_WEIGHTS_Q8,
    /// <summary>Rounded while loading to at most 4.5 bits on average.</summary>
    Q4 = Native.MX_WEIGHTS_Q4,
}

/// <summary>How the KV cache is kept.</summary>
public enum KvType
{
    /// <summary>In 16-bit floats.</summary>
    F16 = Native.MX_KV_F16,
    /// <summary>In 32-bit floats.</summary>
    F32 = Native.MX_KV_F32,
    /// <summary>In bytes, with a scale for each key and value.</summary>
    Q8 = Native.MX_KV_Q8,
}

/// <summary>How an expert map or a profile is written.</summary>
public enum Format
{
    /// <summary>As a Protocol Buffers message.</summary>
    Binary = Native.MX_FORMAT_BINARY,
    /// <summary>As that message's JSON form.</summary>
    Json = Native.MX_FORMAT_JSON,
}

/// <summary>What an embedding is made of.</summary>
public enum Pooling
{
    /// <summary>The mean of the encoder's output.</summary>
    Mean = Native.MX_POOLING_MEAN,
    /// <summary>The output for every token, one after another.</summary>
    None = Native.MX_POOLING_NONE,
}

/// <summary>Why an answer ended.</summary>
public enum Finish
{
    /// <summary>It goes on.</summary>
    None = Native.MX_FINISH_NONE,
    /// <summary>A stop token was chosen.</summary>
    StopToken = Native.MX_FINISH_STOP_TOKEN,
    /// <summary>The text reached a stop string, which is left out.</summary>
    StopString = Native.MX_FINISH_STOP_STRING,
    /// <summary>The answer has as many tokens as it may.</summary>
    MaxTokens = Native.MX_FINISH_MAX_TOKENS,
    /// <summary>The session has as many tokens as it can.</summary>
    ContextFull = Native.MX_FINISH_CONTEXT_FULL,
    /// <summary>A reply has ended, and calls tools.</summary>
    ToolCalls = Native.MX_FINISH_TOOL_CALLS,
    /// <summary>The schema allows nothing more.</summary>
    JsonComplete = Native.MX_FINISH_JSON_COMPLETE,
}

/// <summary>How text is turned into tokens.</summary>
[Flags]
public enum TextOptions
{
    /// <summary>The names of control tokens stay text, as what a user typed should.</summary>
    None = 0,
    /// <summary>Turns names such as "[INST]" into control tokens.</summary>
    ParseControl = Native.MX_TEXT_PARSE_CONTROL,
    /// <summary>Puts BOS in front, unless the text starts with it.</summary>
    AddBos = Native.MX_TEXT_ADD_BOS,
    /// <summary>Adds no BOS, even at the start of a session.</summary>
    NoBos = Native.MX_TEXT_NO_BOS,
}
