using CNTK.Interop;

namespace CNTK;

/// <summary>An input, a weight or a computed value of a model. A function and its clones have equal variables.</summary>
public sealed class Variable : IEquatable<Variable>, IDisposable
{
    internal Variable(Network network, int node) => (Network, Node) = (network, node);

    internal Network Network { get; }
    internal int Node { get; }
    internal Layout Layout => Network.Describe(Node).Layout;

    public string Name => Network.Nodes[Node].Name;
    public string Uid => Network.Nodes[Node].Uid;

    /// <summary>Of one sample.</summary>
    public NDShape Shape => Network.Describe(Node).Sample;
    public DataType DataType => Utils.DataTypeOf(Network.Describe(Node).Type);
    public bool IsSparse => Network.Describe(Node).IsSparse;

    public IList<Axis> DynamicAxes => Layout switch
    {
        Layout.Sequence => [Axis.DefaultDynamicAxis(), Axis.DefaultBatchAxis()],
        Layout.Batch => [Axis.DefaultBatchAxis()],
        _ => [],
    };

    public VariableKind Kind => Network.Nodes[Node].Operation switch
    {
        "Input" => VariableKind.Input,
        "Parameter" => VariableKind.Parameter,
        "Constant" => VariableKind.Constant,
        _ => VariableKind.Output,
    };

    public bool IsInput => Kind == VariableKind.Input;
    public bool IsOutput => Kind == VariableKind.Output;
    public bool IsParameter => Kind == VariableKind.Parameter;
    public bool IsConstant => Kind == VariableKind.Constant;
    public bool IsPlaceholder => false;

    /// <summary>The operation that computes it; null if none does.</summary>
    public Function? Owner => IsOutput ? new(Network, [Node], Name, isComposite: false) : null;

    public static implicit operator Function(Variable v) => new(v.Network, [v.Node], v.Name, isComposite: true);

    /// <summary>Does nothing: a variable holds no more than its model.</summary>
    public void Dispose() { }

    public bool Equals(Variable? other) => other != null && Network == other.Network && Node == other.Node;

    public override bool Equals(object? obj) => Equals(obj as Variable);

    public override int GetHashCode() => HashCode.Combine(Network, Node);

    public override string ToString() => $"'{(Name.Length > 0 ? Name : Uid)}'";

    public string AsString() => $"{Kind}({this}, {Shape})";
}
