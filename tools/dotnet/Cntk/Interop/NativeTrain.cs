// The functions and structures of cntk/train.h.
using System.Runtime.InteropServices;

namespace CNTK.Interop;

internal unsafe struct Setting
{
    public nint Name, Text;
    public double* Numbers;
    public nuint Count;

    public static Setting* Of(IEnumerable<(string Name, object Value)> settings, Pins pins) =>
        (Setting*)pins.Of(settings.Select(setting => Of(setting.Name, setting.Value, pins)).ToArray());

    private static Setting Of(string name, object value, Pins pins)
    {
        if (value is string text) return new() { Name = pins.Of(name), Text = pins.Of(text) };
        double[] numbers = value is System.Collections.IEnumerable several
            ? [.. several.Cast<object>().Select(Convert.ToDouble)]
            : [Convert.ToDouble(value)];
        return new() { Name = pins.Of(name), Numbers = (double*)pins.Of(numbers), Count = (nuint)numbers.Length };
    }
}

internal unsafe struct ReaderOptions
{
    public nuint StructSize;
    public Setting* Settings;
    public nuint SettingCount;
    public long Sweeps;
}

internal unsafe struct TrainerOptions
{
    public nuint StructSize;
    public nint Loss, Metric;
    public nint* Parameters;
    public nuint ParameterCount;
    public nint Learner;
    public Setting* Settings;
    public nuint SettingCount;
    public nint Device;
}

internal unsafe struct Means()
{
    public nuint StructSize = (nuint)sizeof(Means);
    public long Samples;
    public double Loss, Metric;
}

internal sealed class VariableHandle : Handle
{
    public static VariableHandle Own(nint variable) => new() { handle = variable };

    protected override void Free() => NativeTrain.cntk_variable_free(handle);
}

internal sealed class MinibatchHandle : Handle
{
    protected override void Free() => NativeTrain.cntk_minibatch_free(handle);
}

internal sealed class ReaderHandle : Handle
{
    protected override void Free() => NativeTrain.cntk_reader_free(handle);
}

internal sealed class TrainerHandle : Handle
{
    protected override void Free() => NativeTrain.cntk_trainer_free(handle);
}

internal static unsafe partial class NativeTrain
{
    private const string Library = "cntktrain";
    private const StringMarshalling Utf8 = StringMarshalling.Utf8;

    public enum Leaves { Inputs, Parameters }

    public static void Check(Status status)
    {
        if (status != Status.Ok) throw new CNTKException(status, NativeEval.Text(cntk_train_last_error()));
    }

    [LibraryImport(Library)] private static partial nint cntk_train_last_error();
    [LibraryImport(Library)] public static partial Status cntk_train_set_threads(int threads);
    [LibraryImport(Library)] public static partial void cntk_train_set_seed(ulong seed);
    [LibraryImport(Library, StringMarshalling = Utf8)] public static partial Status cntk_train_add_plugin(string path);

    [LibraryImport(Library, StringMarshalling = Utf8)]
    public static partial Status cntk_variable_create(string operation, nint* operands, nuint operandCount, Setting* settings, nuint settingCount, out VariableHandle variable);
    [LibraryImport(Library)] public static partial Status cntk_variable_close_loop(VariableHandle placeholder, VariableHandle value);
    [LibraryImport(Library, StringMarshalling = Utf8)] public static partial Status cntk_variable_load(string path, string? node, out VariableHandle variable);
    [LibraryImport(Library, StringMarshalling = Utf8)] public static partial Status cntk_variable_save(nint* outputs, nuint count, string path, ModelFormat format);
    [LibraryImport(Library)] public static partial void cntk_variable_free(nint variable);
    [LibraryImport(Library)] public static partial Port* cntk_variable_port(VariableHandle variable);
    [LibraryImport(Library, StringMarshalling = Utf8)] public static partial Status cntk_variable_find(VariableHandle from, string name, out VariableHandle found);
    [LibraryImport(Library)] public static partial Status cntk_variable_leaves(VariableHandle from, Leaves kind, Span<nint> found, nuint room, out nuint count);
    [LibraryImport(Library, StringMarshalling = Utf8)]
    public static partial Status cntk_variable_evaluate(VariableHandle variable, MinibatchHandle minibatch, string device, Tensor* value);
    [LibraryImport(Library)] public static partial Status cntk_variable_assign(VariableHandle variable, Tensor* value);

    [LibraryImport(Library)] public static partial Status cntk_minibatch_create(out MinibatchHandle minibatch);
    [LibraryImport(Library, StringMarshalling = Utf8)] public static partial Status cntk_minibatch_set(MinibatchHandle minibatch, string name, Tensor* data);
    [LibraryImport(Library)] public static partial void cntk_minibatch_free(nint minibatch);

    [LibraryImport(Library)] public static partial Status cntk_reader_open(ReaderOptions* options, out ReaderHandle reader);
    [LibraryImport(Library)] public static partial Status cntk_reader_next(ReaderHandle reader, long samples, out MinibatchHandle minibatch);
    [LibraryImport(Library)] public static partial void cntk_reader_free(nint reader);

    [LibraryImport(Library)] public static partial Status cntk_trainer_create(TrainerOptions* options, out TrainerHandle trainer);
    [LibraryImport(Library)] public static partial void cntk_trainer_free(nint trainer);
    [LibraryImport(Library)] public static partial Status cntk_trainer_train(TrainerHandle trainer, MinibatchHandle minibatch);
    [LibraryImport(Library)] public static partial Status cntk_trainer_progress(TrainerHandle trainer, Means* progress);
    [LibraryImport(Library)] public static partial Status cntk_trainer_test(TrainerHandle trainer, MinibatchHandle minibatch, Means* progress);
    [LibraryImport(Library)] public static partial Status cntk_trainer_set_rate(TrainerHandle trainer, double rate);
    [LibraryImport(Library, StringMarshalling = Utf8)] public static partial Status cntk_trainer_save_checkpoint(TrainerHandle trainer, string path, nint reader);
    [LibraryImport(Library, StringMarshalling = Utf8)] public static partial Status cntk_trainer_restore_checkpoint(TrainerHandle trainer, string path, nint reader);
}
