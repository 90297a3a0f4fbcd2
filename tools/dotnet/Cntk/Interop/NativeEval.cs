// The functions of cntk/eval.h that streaming needs.
using System.Runtime.InteropServices;

namespace CNTK.Interop;

internal abstract class EvalHandle(Action<nint> free) : SafeHandle(IntPtr.Zero, ownsHandle: true)
{
    public override bool IsInvalid => handle == IntPtr.Zero;

    protected override bool ReleaseHandle()
    {
        free(handle);
        return true;
    }
}

internal sealed class ModelHandle() : EvalHandle(NativeEval.cntk_model_free);

internal sealed class SessionHandle() : EvalHandle(NativeEval.cntk_session_free);

internal sealed class StateHandle() : EvalHandle(NativeEval.cntk_state_free);

internal static unsafe class NativeEval
{
    private const string Library = "cntkeval";

    public static void Check(Status status)
    {
        if (status != Status.Ok) throw new CNTKException(status, NativeTrain.Text(cntk_last_error()));
    }

    [DllImport(Library)] private static extern nint cntk_last_error();
    [DllImport(Library)] public static extern Status cntk_model_load(byte[] path, ModelOptions* options, out ModelHandle model);
    [DllImport(Library)] public static extern void cntk_model_free(nint model);
    [DllImport(Library)] public static extern Port* cntk_model_input(ModelHandle model, nuint index);
    [DllImport(Library)] public static extern Port* cntk_model_output(ModelHandle model, nuint index);
    [DllImport(Library)] public static extern ElementType cntk_model_precision(ModelHandle model);
    [DllImport(Library)] public static extern Status cntk_model_find_input(ModelHandle model, byte[] name, out nuint index);
    [DllImport(Library)] public static extern Status cntk_session_create(ModelHandle model, SessionOptions* options, out SessionHandle session);
    [DllImport(Library)] public static extern void cntk_session_free(nint session);
    [DllImport(Library)] public static extern Status cntk_session_set_input(SessionHandle session, nuint index, Tensor* data);
    [DllImport(Library)] public static extern Status cntk_session_unset_input(SessionHandle session, nuint index);
    [DllImport(Library)] public static extern Status cntk_session_continue(SessionHandle session, nint[] states, nuint count);
    [DllImport(Library)] public static extern Status cntk_session_get_output(SessionHandle session, nuint index, Tensor* data);
    [DllImport(Library)] public static extern Status cntk_state_create(ModelHandle model, out StateHandle state);
    [DllImport(Library)] public static extern Status cntk_state_copy(StateHandle state, out StateHandle copy);
    [DllImport(Library)] public static extern void cntk_state_free(nint state);
    [DllImport(Library)] public static extern long cntk_state_length(StateHandle state);
    [DllImport(Library)] public static extern Status cntk_state_truncate(StateHandle state, long length);
    [DllImport(Library)] public static extern Status cntk_state_save(StateHandle state, out nint bytes, out nuint size);
    [DllImport(Library)] public static extern Status cntk_state_restore(StateHandle state, byte[] bytes, nuint size);
}
