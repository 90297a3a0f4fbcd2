// The functions of cntk/call.h.
using System.Runtime.InteropServices;

namespace CNTK.Interop;

internal sealed class ObjectHandle() : SafeHandle(IntPtr.Zero, ownsHandle: true)
{
    private long bytes;

    public override bool IsInvalid => handle == IntPtr.Zero;

    /// <summary>The same for the same variable or function.</summary>
    public long Identity { get; set; }

    /// <summary>Tells the collector how much memory waits on this handle.</summary>
    public void Weigh(long size) => GC.AddMemoryPressure(bytes = Math.Max(size, 1));

    protected override bool ReleaseHandle()
    {
        NativeTrain.cntk_object_free(handle);
        if (bytes > 0) GC.RemoveMemoryPressure(bytes);
        return true;
    }
}

internal static unsafe class NativeTrain
{
    private const string Library = "cntktrain";

    public static string Text(nint text)
    {
        int length = 0;
        while (((byte*)text)[length] != 0) ++length;
        return System.Text.Encoding.UTF8.GetString((byte*)text, length);
    }

    public static byte[] Utf8(string text) => System.Text.Encoding.UTF8.GetBytes(text + '\0');

    public static void Check(Status status)
    {
        if (status != Status.Ok) throw new CNTKException(status, Text(cntk_train_last_error()));
    }

    [DllImport(Library)] private static extern nint cntk_train_last_error();
    [DllImport(Library)] public static extern Status cntk_call(byte[] name, Datum* arguments, out ObjectHandle result);
    [DllImport(Library)] public static extern Status cntk_object_create(Datum* datum, out ObjectHandle copy);
    [DllImport(Library)] public static extern Datum* cntk_object_datum(ObjectHandle handle);
    [DllImport(Library)] public static extern void cntk_object_free(nint handle);
}
