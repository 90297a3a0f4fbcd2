using System.Runtime.InteropServices;
using CNTK.Interop;
using static CNTK.Interop.NativeEval;

namespace CNTK.Streaming;

/// <summary>The KV cache of one sequence, on its decoder's device.</summary>
public sealed class State : IDisposable
{
    internal State(StateHandle handle) => Handle = handle;

    internal StateHandle Handle { get; }

    /// <summary>The number of tokens so far.</summary>
    public long Length => cntk_state_length(Handle);

    /// <summary>The two share their memory until one goes on.</summary>
    public State Copy()
    {
        Check(cntk_state_copy(Handle, out StateHandle copy));
        return new(copy);
    }

    /// <summary>Forgets all but the first tokens.</summary>
    public void Truncate(long length) => Check(cntk_state_truncate(Handle, length));

    public byte[] Save()
    {
        Check(cntk_state_save(Handle, out nint bytes, out nuint size));
        var saved = new byte[checked((int)size)];
        Marshal.Copy(bytes, saved, 0, saved.Length);
        GC.KeepAlive(this);
        return saved;
    }

    public void Dispose() => Handle.Dispose();
}
