// The functions and structures of cntk/eval.h that this library uses.
using System.Runtime.InteropServices;

namespace CNTK.Interop;

internal enum ElementType { Default, Float32, Float64, Float16, BFloat16, Int64, Int32, Int8, UInt8, Bool, Int16, UInt16, UInt32, UInt64 }

internal enum Layout { Tensor, Batch, Sequence }

internal unsafe struct NetworkOptions
{
    public nuint StructSize;
    public nint* Plugins;
    public nuint PluginCount;
}

internal unsafe struct ModelOptions
{
    public const int StreamingIfPossible = 2;

    public nuint StructSize;
    public nint Device;
    public nint* Outputs;
    public nuint OutputCount;
    public ElementType Precision;
    public int Streaming;
}

internal struct SessionOptions
{
    public nuint StructSize;
    public int Threads;
    public int Profile;
}

internal unsafe struct NetworkNode
{
    public nint Name, Uid, Operation;
    public nuint* Inputs;
    public nuint InputCount;
    public int InBlock;
}

internal unsafe struct Port
{
    public nint Name, Uid;
    public long* Shape;
    public nuint Rank;
    public ElementType Type;
    public Layout Layout;
    public int Sparse;
}

internal unsafe struct Tensor
{
    public nuint StructSize;
    public void* Values;
    public long* Shape;
    public nuint Rank;
    public ElementType Type;
    public long* SequenceStarts;
    public nuint SequenceCount;
    public long* RowStarts;
    public long* Columns;
}

internal abstract class Handle() : SafeHandle(0, ownsHandle: true)
{
    public override bool IsInvalid => handle == 0;

    protected abstract void Free();

    protected override bool ReleaseHandle()
    {
        Free();
        return true;
    }
}

internal sealed class NetworkHandle : Handle
{
    private long bytes;

    /// <summary>Tells the collector how much memory waits on this handle.</summary>
    public void Weigh(long size) => GC.AddMemoryPressure(bytes = size);

    protected override void Free()
    {
        NativeEval.cntk_network_free(handle);
        if (bytes > 0) GC.RemoveMemoryPressure(bytes);
    }
}

internal sealed class ModelHandle : Handle
{
    protected override void Free() => NativeEval.cntk_model_free(handle);
}

internal sealed class SessionHandle : Handle
{
    protected override void Free() => NativeEval.cntk_session_free(handle);
}

internal static unsafe partial class NativeEval
{
    private const string Library = "cntkeval";
    public static readonly nuint NoNode = nuint.MaxValue;

    public static string Text(nint text) => Marshal.PtrToStringUTF8(text) ?? "";

    public static void Check(Status status)
    {
        if (status != Status.Ok) throw new CNTKException(status, Text(cntk_last_error()));
    }

    [LibraryImport(Library)] private static partial nint cntk_last_error();
    [LibraryImport(Library)] public static partial nint cntk_version();
    [LibraryImport(Library)] public static partial int cntk_gpu_count();

    [LibraryImport(Library, StringMarshalling = StringMarshalling.Utf8)]
    public static partial Status cntk_network_load(string path, NetworkOptions* options, out NetworkHandle network);
    [LibraryImport(Library)]
    public static partial Status cntk_network_load_memory(ReadOnlySpan<byte> bytes, nuint size, NetworkOptions* options, out NetworkHandle network);
    [LibraryImport(Library)] public static partial void cntk_network_free(nint network);
    [LibraryImport(Library)] public static partial NetworkNode* cntk_network_node(NetworkHandle network, nuint node);
    [LibraryImport(Library)] public static partial Status cntk_network_describe_node(NetworkHandle network, nuint node, out Port* port);
    [LibraryImport(Library)] public static partial nuint cntk_network_root(NetworkHandle network, nuint index);

    [LibraryImport(Library)] public static partial Status cntk_model_create(NetworkHandle network, ModelOptions* options, out ModelHandle model);
    [LibraryImport(Library)] public static partial void cntk_model_free(nint model);
    [LibraryImport(Library)] public static partial Port* cntk_model_input(ModelHandle model, nuint index);
    [LibraryImport(Library)] public static partial Port* cntk_model_output(ModelHandle model, nuint index);

    [LibraryImport(Library)] public static partial Status cntk_session_create(ModelHandle model, SessionOptions* options, out SessionHandle session);
    [LibraryImport(Library)] public static partial void cntk_session_free(nint session);
    [LibraryImport(Library)] public static partial Status cntk_session_set_input(SessionHandle session, nuint index, Tensor* data);
    [LibraryImport(Library)] public static partial Status cntk_session_run(SessionHandle session);
    [LibraryImport(Library)] public static partial Status cntk_session_run_with_resets(SessionHandle session, ReadOnlySpan<byte> resets, nuint count);
    [LibraryImport(Library)] public static partial Status cntk_session_get_output(SessionHandle session, nuint index, Tensor* data);
}
