using CNTK.Interop;
#if NET
using Floats = System.ReadOnlySpan<float>;
#else
using Floats = float[];
#endif

namespace CNTK.Training;

/// <summary>
/// An input, a parameter, or a value with all that it is computed from. Shapes are row-major here, unlike an
/// <see cref="NDShape"/>. A network and its trainers serve one thread at a time. Disposing a node leaves those made from it whole.
/// </summary>
public sealed class Node : IDisposable, IPacked
{
    private Function? function;

    private Node(Variable variable) => (Variable, Name, Uid) = (variable, variable.Name.Length > 0 ? variable.Name : variable.Uid, variable.Uid);

    /// <summary>The same, for the classes of the namespace CNTK.</summary>
    public Variable Variable { get; }

    /// <summary>The uid, if it has none.</summary>
    public string Name { get; }
    public string Uid { get; }

    /// <summary>Of one sample; -1 where it may vary.</summary>
    public int[] Shape => [.. Variable.Shape.ToRowMajor().Select(size => (int)Math.Max(size, -1))];

    /// <summary>Any operation or layer of the manual, or of a plug-in.</summary>
    /// <param name="settings">Each value is a text, a number, a flag or several numbers.</param>
    public static Node Make(string operation, IReadOnlyCollection<Node> operands, params (string Name, object Value)[] settings) =>
        new(Native.Call<Variable>("Node.Create", ("operation", operation), ("operands", operands), ("settings", Packed(settings))));

    public static Node Input(string name, int[] shape, params (string Name, object Value)[] more) => Make("input", [], [("name", name), ("shape", shape), .. more]);

    public static Node Parameter(int[] shape, params (string Name, object Value)[] more) => Make("parameter", [], [("shape", shape), .. more]);

    public static Node Constant(double value) => Make("constant", [], ("value", value));

    /// <summary>A node of a model file of any format, by name or uid; without one, the model's one output.</summary>
    public static Node Load(string path, string? node = null) => new(Native.Call<Variable>("Node.Load", ("path", path), ("node", node)));

    /// <summary>Writes a model with these outputs, in the native format unless ONNX is asked for.</summary>
    public static void Save(IReadOnlyCollection<Node> outputs, string path, ModelFormat format = ModelFormat.CNTKv2) =>
        CNTKLib.Combine(outputs.Select(output => output.Variable)).Save(path, format);

    public static Node operator +(Node a, Node b) => Make("plus", [a, b]);

    public static Node operator -(Node a, Node b) => Make("minus", [a, b]);

    public static Node operator *(Node a, Node b) => Make("multiply", [a, b]);

    public static Node operator /(Node a, Node b) => Make("divide", [a, b]);

    /// <summary>An operation or layer that has just this operand.</summary>
    public Node Then(string operation, params (string Name, object Value)[] settings) => Make(operation, [this], settings);

    public Node Dense(int outputs, params (string Name, object Value)[] more) => Then("dense", [("outputs", outputs), .. more]);

    /// <summary>The states along this sequence.</summary>
    /// <param name="step">Makes a state from the one before it, which begins as zeros.</param>
    public Node Recurrence(int[] state, Func<Node, Node> step)
    {
        using Node placeholder = Then("placeholder", ("shape", state));
        Node next = step(placeholder.Then("past_value"));
        Native.Do("Node.CloseLoop", ("state", placeholder), ("next", next));
        return next;
    }

    public void Save(string path, ModelFormat format = ModelFormat.CNTKv2) => Save([this], path, format);

    /// <summary>Among all that it is computed from, by name or uid.</summary>
    public Node Find(string name) => new(Function.Get<Variable>("FindVariable", ("name", name)));

    public IList<Node> Inputs() => LeavesOf("Arguments");

    public IList<Node> Parameters() => LeavesOf("Parameters");

    /// <summary>Computes it as in scoring, with the parameters as they are now; on the CPU unless told otherwise.</summary>
    public Value Evaluate(Minibatch? minibatch = null, DeviceDescriptor? device = null)
    {
        if (Variable.IsParameter || Variable.IsConstant) return Native.Call<Value>("Variable.Value", ("self", this));
        var outputs = new Dictionary<Variable, Value?> { [Variable] = null };
        Function.Evaluate((minibatch ?? new()).For(Function.Arguments), outputs, device ?? DeviceDescriptor.CPUDevice);
        return outputs[Variable]!;
    }

    /// <summary>Copies all the values of a parameter or a constant.</summary>
    public void Assign(Floats values)
    {
        if (values.Length != Variable.Shape.TotalSize) throw new ArgumentException($"'{Name}' has {Variable.Shape.TotalSize} values, not {values.Length}");
        Native.Do("Variable.SetValue", ("self", this), ("value", new NDArrayView(Variable.Shape, values.ToArray(), DeviceDescriptor.CPUDevice)));
    }

    public void Dispose()
    {
        function?.Dispose();
        Variable.Handle.Dispose();
    }

    object IPacked.Pack() => Variable;

    /// <summary>Each setting is a text or a list of numbers.</summary>
    internal static object Packed(IEnumerable<(string Name, object Value)> settings) => settings.Select(setting => (setting.Name, setting.Value switch
    {
        string text => (object?)text,
        System.Collections.IEnumerable several => several.Cast<object>().Select(Convert.ToDouble),
        _ => new[] { Convert.ToDouble(setting.Value) },
    }));

    private Function Function => function ??= Variable.ToFunction();

    private List<Node> LeavesOf(string kind) => Function.Get<List<Variable>>(kind, ("isRowMajor", true)).ConvertAll(leaf => new Node(leaf));
}
