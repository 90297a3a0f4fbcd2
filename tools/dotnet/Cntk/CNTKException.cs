namespace CNTK;

/// <summary>Why a call of the native library has failed.</summary>
public enum Status
{
    Ok,
    /// <summary>The file, the data or the call is wrong.</summary>
    Invalid,
    /// <summary>It is valid, but this release can't run it.</summary>
    Unsupported,
    /// <summary>A device, or its software, is missing or has failed.</summary>
    Device,
    OutOfMemory,
    Internal,
    Cancelled,
}

/// <summary>A failure of the native library. Programs written for CNTK catch it as an ApplicationException.</summary>
public sealed class CNTKException : ApplicationException
{
    internal CNTKException(Status status, string message) : base(message) => Status = status;

    public Status Status { get; }
}
