using global::CNTK;
using global::CNTK.Interop;

namespace Microsoft.MSR.CNTK.Extensibility.Managed;

public class CNTKException(string message, string callstack = "") : Exception(message)
{
    public string NativeCallStack => callstack;
}

public class CNTKRuntimeException(string message, string callstack = "") : CNTKException(message, callstack);

public class CNTKLogicErrorException(string message, string callstack = "") : CNTKException(message, callstack);

public class CNTKInvalidArgumentException(string message, string callstack = "") : CNTKException(message, callstack);

public class CNTKBadAllocException(string message) : CNTKException(message);

/// <summary>The model behind both evaluators of CNTK's EvalWrapper.</summary>
internal sealed class ConfiguredModel<T> : IDisposable
{
    private string config = "";
    private Function? model;
    private DeviceDescriptor device = DeviceDescriptor.CPUDevice;

    public List<Variable> Outputs { get; private set; } = [];

    /// <summary>Those that the outputs need, in the order in which CNTK saved them: programs feed them by position.</summary>
    public List<Variable> Inputs { get; private set; } = [];

    private Function Model => model ?? throw new CNTKRuntimeException("there is no network yet: call CreateNetwork()");

    public static string NameOf(Variable variable) => variable.Name.Length > 0 ? variable.Name : variable.Uid;

    public void Configure(string text) => config += text + "\n";

    public void Load(string description)
    {
        Configure(description);
        var loaded = Translated(() => Native.Call<CNTKDictionary>("Function.FromConfig", ("config", config), ("isDouble", typeof(T) == typeof(double))));
        model?.Dispose();
        model = loaded.Get<Function>("model");
        device = loaded.Get<int>("gpu") is >= 0 and int gpu ? DeviceDescriptor.GPUDevice(gpu) : DeviceDescriptor.CPUDevice;
        Choose(loaded.Get<List<string>>("outputs"));
    }

    public void Choose(IEnumerable<string> outputs)
    {
        Outputs = [.. outputs.Select(Find)];
        Inputs = [.. Function.Combine(Outputs).Arguments.OrderBy(input => input.Uid.ToLowerInvariant(), StringComparer.Ordinal)];
    }

    public Variable Find(string name) => Translated(() => Model.Get<Variable>("FindVariable", ("name", name)));

    /// <summary>`inputs` gives a sequence for each.</summary>
    public List<T[]> Run(Func<Dictionary<Variable, Value>> inputs, List<Variable> outputs) => Translated(() =>
    {
        var results = outputs.Distinct().ToDictionary(output => output, Value? (_) => null);
        Model.Evaluate(inputs(), results, device);
        return outputs.ConvertAll(output => results[output]!.Data.AsSequence(1).Values).ConvertAll(
            values => values as T[] ?? [.. values.Cast<object>().Select(number => (T)Convert.ChangeType(number, typeof(T)))]);
    });

    public void Dispose() => model?.Dispose();

    private static TResult Translated<TResult>(Func<TResult> work)
    {
        try
        {
            return work();
        }
        catch (Exception error) when (error is global::CNTK.CNTKException or ArgumentException)
        {
            throw new CNTKRuntimeException(error.Message);
        }
    }
}
