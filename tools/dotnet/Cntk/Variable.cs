using CNTK.Interop;

namespace CNTK;

/// <summary>An input, a weight or a computed value. It keeps alive all that it is computed from.</summary>
public class Variable : IEquatable<Variable>, IDisposable, IPacked
{
    public Variable(Function function) : this(function.Output.Handle) { }

    internal Variable(ObjectHandle handle) => Handle = handle;

    internal ObjectHandle Handle { get; }

    public string Name => Get<string>("Name");
    public string Uid => Get<string>("Uid");

    /// <summary>Of one sample.</summary>
    public NDShape Shape => Get<NDShape>("Shape");
    public DataType DataType => Get<DataType>("DataType");
    public bool IsSparse => Get<bool>("IsSparse");
    public bool NeedsGradient => Get<bool>("NeedsGradient");
    public IList<Axis> DynamicAxes => Get<List<Axis>>("DynamicAxes");
    public int CurrentValueTimeStamp => Get<int>("TimeStamp");

    public VariableKind Kind => Get<VariableKind>("Kind");
    public bool IsInput => Kind == VariableKind.Input;
    public bool IsOutput => Kind == VariableKind.Output;
    public bool IsParameter => Kind == VariableKind.Parameter;
    public bool IsConstant => Kind == VariableKind.Constant;
    public bool IsPlaceholder => Kind == VariableKind.Placeholder;

    /// <summary>The operation that computes it; null if none does.</summary>
    public Function? Owner => Get<Function?>("Owner");

    /// <param name="dynamicAxes">By default, a sequence axis and the batch axis.</param>
    public static Variable InputVariable(NDShape shape, DataType dataType, string name = "", IList<Axis>? dynamicAxes = null, bool isSparse = false, bool needsGradient = false) =>
        CNTKLib.InputVariable(shape, isSparse, dataType, needsGradient, name, dynamicAxes ?? Axis.DefaultInputVariableDynamicAxes());

    public static Variable PlaceholderVariable(NDShape shape, IList<Axis> dynamicAxes) => CNTKLib.PlaceholderVariable(shape, dynamicAxes);

    public static implicit operator Function(Variable v) => v.ToFunction();

    public static Function operator +(Variable v1, Variable v2) => CNTKLib.Plus(v1, v2);

    /// <summary>The matrix product.</summary>
    public static Function operator *(Variable v1, Variable v2) => CNTKLib.Times(v1, v2);

    public Function ToFunction() => Get<Function>("ToFunction");

    public bool HasBatchAxis() => DynamicAxes.Count > 0;

    public bool HasSequenceAxis() => DynamicAxes.Count > 1;

    public bool IsInitialized() => true;

    /// <summary>Of a parameter or a constant. It follows that, and writing to it changes that.</summary>
    public NDArrayView GetValue() => IsParameter || IsConstant ? new(this) : throw new InvalidOperationException($"{this} has no value of its own");

    /// <summary>Does nothing: the collector frees what nothing refers to.</summary>
    public void Dispose() => GC.SuppressFinalize(this);

    public bool Equals(Variable? other) => Handle.Identity == other?.Handle.Identity;

    public override bool Equals(object? obj) => Equals(obj as Variable);

    public override int GetHashCode() => Handle.Identity.GetHashCode();

    public override string ToString() => $"'{(Name.Length > 0 ? Name : Uid)}'";

    public string AsString() => $"{Kind}({this}, {Shape})";

    object IPacked.Pack() => Handle;

    private protected static ObjectHandle Leaf(bool isParameter, string name, params (string, object?)[] description) =>
        Native.Call<ObjectHandle>("Variable.CreateLeaf", [("isParameter", isParameter), ("name", name), .. description]);

    private protected static ObjectHandle HandleOf(Variable variable, VariableKind kind) =>
        variable.Kind == kind ? variable.Handle : throw new ArgumentException($"{variable.AsString()} is not a {kind}");

    private T Get<T>(string name) => Native.Call<T>("Variable." + name, ("self", Handle));
}

/// <summary>Its value is copied from the arrays that it is given.</summary>
public sealed class Parameter : Variable
{
    public Parameter(NDShape shape, DataType dataType, CNTKDictionary initializer, DeviceDescriptor? device = null, string name = "")
        : base(Leaf(true, name, ("shape", shape), ("dataType", dataType), ("initializer", initializer))) { }

    public Parameter(NDShape shape, DataType dataType, double initValue, DeviceDescriptor? device = null, string name = "")
        : this(shape, dataType, CNTKLib.ConstantInitializer(initValue), device, name) { }

    public Parameter(NDShape shape, float initValue, DeviceDescriptor device, string name) : this(shape, DataType.Float, initValue, device, name) { }

    public Parameter(NDShape shape, double initValue, DeviceDescriptor device, string name) : this(shape, DataType.Double, initValue, device, name) { }

    public Parameter(NDArrayView value, string name = "") : base(Leaf(true, name, ("value", value))) { }

    public Parameter(Variable variable) : base(HandleOf(variable, VariableKind.Parameter)) { }

    internal Parameter(ObjectHandle handle) : base(handle) { }

    public NDArrayView Value() => GetValue();

    public void SetValue(NDArrayView value) => Native.Do("Variable.SetValue", ("self", this), ("value", value));

    /// <summary>Does nothing: what is written to its value takes effect at once.</summary>
    public void RecordValueUpdate() { }
}

/// <summary>Its value is copied from the arrays that it is given.</summary>
public sealed class Constant : Variable
{
    public Constant(NDShape shape, DataType dataType, double initValue, DeviceDescriptor? device = null, string name = "")
        : base(Leaf(false, name, ("shape", shape), ("dataType", dataType), ("initializer", CNTKLib.ConstantInitializer(initValue)))) { }

    public Constant(NDShape shape, float initValue, DeviceDescriptor device, string name = "") : this(shape, DataType.Float, initValue, device, name) { }

    public Constant(NDArrayView value, string name = "") : base(Leaf(false, name, ("value", value))) { }

    public Constant(Variable variable) : base(HandleOf(variable, VariableKind.Constant)) { }

    internal Constant(ObjectHandle handle) : base(handle) { }

    public static Constant Scalar(DataType dataType, double value, DeviceDescriptor? device = null) => new(new NDShape(), dataType, value, device);

    public static Constant Scalar<T>(T value, DeviceDescriptor device) => Scalar(Utils.DataTypeOf<T>(), Convert.ToDouble(value), device);

    public Constant CloneAs(DataType dataType)
    {
        var copy = new NDArrayView(dataType, Shape, DeviceDescriptor.CPUDevice);
        copy.CopyFrom(Value());
        return new(copy, Name);
    }

    public NDArrayView Value() => GetValue();

    public void SetValue(NDArrayView value) => Native.Do("Variable.SetValue", ("self", this), ("value", value));

    /// <summary>Does nothing: what is written to its value takes effect at once.</summary>
    public void RecordValueUpdate() { }
}
