using CNTK.Interop;

namespace CNTK;

/// <summary>
/// One operation, or as a composite, all that it is computed from. Calls of one function take turns, so give each thread
/// a <see cref="Clone(ParameterCloningMethod)"/>.
/// </summary>
public sealed class Function : IDisposable, IPacked
{
    private readonly ObjectHandle handle;

    internal Function(ObjectHandle handle) => this.handle = handle;

    public string Name => Get<string>("Name");
    public string Uid => Get<string>("Uid");
    public string OpName => Get<string>("OpName");
    public bool IsComposite => Get<bool>("IsComposite");
    public bool IsPrimitive => !IsComposite;
    public bool IsBlock => Get<bool>("IsBlock");
    public Function RootFunction => Get<Function>("RootFunction");

    public IList<Variable> Outputs => Get<List<Variable>>("Outputs");

    /// <exception cref="InvalidOperationException">There are several.</exception>
    public Variable Output => Outputs is { Count: 1 } outputs
        ? outputs[0]
        : throw new InvalidOperationException($"the function has {Outputs.Count} outputs: {string.Join(", ", Outputs)}; choose one of Outputs");

    /// <summary>The arguments and the weights.</summary>
    public IList<Variable> Inputs => Get<List<Variable>>("Inputs");

    public IList<Variable> Arguments => Get<List<Variable>>("Arguments");

    /// <summary>Reads a CNTK, ONNX, native or plan file. It is compiled for the device that it is evaluated on.</summary>
    public static Function Load(string filepath, DeviceDescriptor computeDevice, ModelFormat format = ModelFormat.CNTKv2) =>
        Load(filepath, computeDevice, []);

    /// <param name="plugins">The paths of shared libraries with operations that the model uses. They serve all later models too.</param>
    public static Function Load(string filepath, DeviceDescriptor computeDevice, IReadOnlyCollection<string> plugins) =>
        Load(("path", filepath), () => new FileInfo(filepath).Length, plugins);

    public static Function Load(byte[] modelBuffer, DeviceDescriptor computeDevice, ModelFormat format = ModelFormat.CNTKv2) =>
        Load(modelBuffer, []);

#if NET
    public static Function Load(ReadOnlySpan<byte> modelBuffer, DeviceDescriptor computeDevice, IReadOnlyCollection<string> plugins) =>
        Load(modelBuffer.ToArray(), plugins);
#endif

    public static Function AsComposite(Function rootFunction, string name = "") => CNTKLib.AsComposite(rootFunction, name);

    public static Function Combine(IList<Variable> operands, string name = "") => CNTKLib.Combine(operands, name);

    public static Function Alias(Variable operand, string name = "") => CNTKLib.Alias(operand, name);

    public static implicit operator Variable(Function f) => f.Output;

    public IList<Parameter> Parameters() => Get<List<Parameter>>("Parameters");

    public ConstantVector Constants() => Get<ConstantVector>("Constants");

    public VariableVector Placeholders() => Get<VariableVector>("Placeholders");

    public Function BlockRoot() => Get<Function>("BlockRoot");

    public CNTKDictionary Attributes() => Get<CNTKDictionary>("Attributes");

    public void SetName(string name) => Get<object?>("SetName", ("name", name));

    public string AsString(bool doNotInferOutputs = true) => Get<string>("AsString");

    /// <summary>The clone has inputs, outputs, working memory and recurrent state of its own.</summary>
    public Function Clone(ParameterCloningMethod parameterCloneMethod = ParameterCloningMethod.Share) => Get<Function>("Clone", ("method", parameterCloneMethod));

    public Function Clone(ParameterCloningMethod parameterCloneMethod, IDictionary<Variable, Variable> replacements) =>
        Get<Function>("Clone", ("method", parameterCloneMethod), ("replacements", PairsOf(replacements)));

    /// <summary>Blocks cost nothing here, so they stay.</summary>
    public Function CloneFlattened(ParameterCloningMethod parameterCloneMethod = ParameterCloningMethod.Share) => Clone(parameterCloneMethod);

    /// <summary>Changes this function, and returns it.</summary>
    public Function ReplacePlaceholders(IDictionary<Variable, Variable> placeholderReplacements)
    {
        Get<object?>("ReplacePlaceholders", ("replacements", PairsOf(placeholderReplacements)));
        return this;
    }

    public Function ReplacePlaceholder(Variable placeholderReplacement) =>
        ReplacePlaceholders(new Dictionary<Variable, Variable> { [Placeholders().Single()] = placeholderReplacement });

    public IList<Function> FindAllWithName(string name, bool nestedSearchInsideBlockFunction = false) =>
        Get<List<Function>>("FindAllWithName", ("name", name), ("entersBlocks", nestedSearchInsideBlockFunction));

    /// <summary>Null if no operation has the name.</summary>
    /// <exception cref="InvalidOperationException">Several have.</exception>
    public Function? FindByName(string name, bool nestedSearchInsideBlockFunction = false)
    {
        IList<Function> found = FindAllWithName(name, nestedSearchInsideBlockFunction);
        return found.Count <= 1 ? found.FirstOrDefault() : throw new InvalidOperationException($"{found.Count} operations are called '{name}'");
    }

    /// <summary>Computes each key of <paramref name="outputs"/>, which may be any variable of the model.</summary>
    /// <param name="outputs">A null entry is given a new value, and any other is overwritten.</param>
#nullable disable annotations // Callers' dictionaries may or may not allow null.
    public void Evaluate(IDictionary<Variable, Value> inputs, IDictionary<Variable, Value> outputs, DeviceDescriptor computeDevice)
    {
        var reply = Get<CNTKDictionary>("Forward", ("arguments", Value.Feeds(inputs)), ("outputs", Value.KeysOf(outputs)), ("device", computeDevice));
        Value.Store(reply.Get<List<object>>("values"), outputs, computeDevice);
    }

    /// <summary>Output values always persist.</summary>
    public void Evaluate(IDictionary<Variable, Value> inputs, IDictionary<Variable, Value> outputs, bool createPersistentOutputValues, DeviceDescriptor computeDevice) =>
        Evaluate(inputs, outputs, computeDevice);
#nullable restore annotations

    public void Save(string filepath, ModelFormat format = ModelFormat.CNTKv2) => Get<object?>("Save", ("path", filepath), ("format", format));

    public byte[] Save() => (byte[])Get<NDArrayView>("SavedBytes").AsSequence(1).Values;

    /// <summary>Gives its parameters and constants the values in a file of the same model.</summary>
    public void Restore(string filepath) => Get<object?>("Restore", ("path", filepath));

    /// <summary>Frees its working memory and threads at once.</summary>
    public void Dispose() => handle.Dispose();

    object IPacked.Pack() => handle.IsClosed ? throw new ObjectDisposedException(nameof(Function)) : handle;

    internal T Get<T>(string name, params (string, object?)[] arguments) => Native.Call<T>("Function." + name, [("self", this), .. arguments]);

    private static object PairsOf(IDictionary<Variable, Variable> replacements) => replacements.Select(pair => new[] { pair.Key, pair.Value });

    private static Function Load(byte[] bytes, IEnumerable<string> plugins) =>
        Load(("bytes", new NDArrayView(new[] { bytes.Length }, bytes, null, DeviceDescriptor.CPUDevice, true)), () => bytes.Length, plugins);

    private static Function Load((string, object?) source, Func<long> size, IEnumerable<string> plugins)
    {
        foreach (string plugin in plugins) Native.Do("AddPlugin", ("path", plugin));
        var loaded = Native.Call<Function>("Function.Load", source);
        loaded.handle.Weigh(size());
        return loaded;
    }
}
