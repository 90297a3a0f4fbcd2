using System.Runtime.InteropServices;

namespace CNTK.Interop;

/// <summary>Keeps arrays, texts and handles where native code can read them, until it is disposed.</summary>
internal sealed unsafe class Pins : IDisposable
{
    private readonly List<GCHandle> handles = [];
    private readonly List<SafeHandle> borrowed = [];

    public void* Of(Array? array)
    {
        if (array == null) return null;
        handles.Add(GCHandle.Alloc(array, GCHandleType.Pinned));
        return (void*)handles[handles.Count - 1].AddrOfPinnedObject();
    }

    public nint Of(string? text) => text == null ? 0 : (nint)Of(NativeTrain.Utf8(text));

    public nint Of(SafeHandle? handle)
    {
        if (handle == null) return 0;
        bool isHeld = false;
        handle.DangerousAddRef(ref isHeld);
        borrowed.Add(handle);
        return handle.DangerousGetHandle();
    }

    public void Dispose()
    {
        foreach (SafeHandle handle in borrowed) handle.DangerousRelease();
        borrowed.Clear();
        foreach (GCHandle handle in handles) handle.Free();
        handles.Clear();
    }
}
