using global::CNTK;

namespace Microsoft.MSR.CNTK.Extensibility.Managed;

public enum DataType { Float32, Float64 }

public enum StorageType { Unknown, Dense, Sparse }

/// <summary>One sequence. If it is sparse, sample i has the values from ColIndices[i] to ColIndices[i + 1].</summary>
public sealed class ValueBuffer<ElemType>
{
    public ValueBuffer() { }

    public ValueBuffer(int bufferSize) => (Buffer, Size) = (new ElemType[bufferSize], bufferSize);

    public ValueBuffer(int bufferSize, int colIndicesSize) =>
        (Buffer, Indices, ColIndices, Size) = (new ElemType[bufferSize], new int[bufferSize], new int[colIndicesSize], colIndicesSize);

    /// <summary>How many values are in use; if it is sparse, how many of ColIndices.</summary>
    public int Size { get; set; }
    public ElemType[] Buffer { get; set; } = [];
    public int[]? Indices { get; set; }
    public int[]? ColIndices { get; set; }

    internal Value For(NDShape sample, bool begins)
    {
        if (ColIndices == null || Indices == null) return Value.CreateSequence(sample, Buffer.Take(Size), begins, DeviceDescriptor.CPUDevice);
        int count = ColIndices[Size - 1];
        return Value.CreateSequence(sample, Size - 1, [.. ColIndices.Take(Size)], [.. Indices.Take(count)], Buffer.Take(count).ToArray(), begins, DeviceDescriptor.CPUDevice);
    }
}

public sealed class VariableLayout
{
    public string Name { get; set; } = "";
    public DataType DataType { get; set; }
    public StorageType StorageType { get; set; }
    /// <summary>In a sample.</summary>
    public int NumElements { get; set; }
}

public sealed class VariableSchema : List<VariableLayout>
{
    /// <param name="maxLengths">Of each one's sequences; by default 1.</param>
    public ValueBuffer<ElemType>[] CreateBuffers<ElemType>(params int[] maxLengths)
    {
        if (maxLengths.Length != 0 && maxLengths.Length != Count) throw new CNTKRuntimeException("CreateBuffers() needs one length for each variable");
        ValueBuffer<ElemType> For(VariableLayout layout, int length) =>
            layout.StorageType == StorageType.Sparse ? new(layout.NumElements * length, length + 1) : new(layout.NumElements * length);
        return [.. this.Select((layout, i) => For(layout, maxLengths.Length == 0 ? 1 : maxLengths[i]))];
    }
}

/// <summary>Dense or sparse data, in the order of the schemas. A call is a new sequence unless resetRNN is false.</summary>
public class ModelEvaluationExtended<ElemType> : IDisposable
{
    private readonly ConfiguredModel<ElemType> model = new();

    public void CreateNetwork(string networkDescription) => model.Load(networkDescription);

    /// <summary>Chooses the outputs, and with them the inputs.</summary>
    public void StartForwardEvaluation(List<string> outputs) => model.Choose(outputs);

    public VariableSchema GetInputSchema() => SchemaOf(model.Inputs);

    public VariableSchema GetOutputSchema() => SchemaOf(model.Outputs);

    public void ForwardPass(ValueBuffer<ElemType>[] inputs, ValueBuffer<ElemType>[] outputs, bool resetRNN = true)
    {
        if (inputs.Length != model.Inputs.Count || outputs.Length != model.Outputs.Count)
            throw new CNTKRuntimeException($"the model has {model.Inputs.Count} inputs and {model.Outputs.Count} outputs");
        List<ElemType[]> results = model.Run(
            () => Enumerable.Range(0, inputs.Length).ToDictionary(i => model.Inputs[i], i => inputs[i].For(model.Inputs[i].Shape, resetRNN)), model.Outputs);
        for (int i = 0; i < outputs.Length; ++i)
        {
            if (outputs[i].Buffer.Length < results[i].Length)
                throw new CNTKRuntimeException($"the buffer for {model.Outputs[i]} has room for {outputs[i].Buffer.Length} values, but needs {results[i].Length}");
            results[i].CopyTo(outputs[i].Buffer, 0);
            outputs[i].Size = results[i].Length;
        }
    }

    public void Dispose()
    {
        model.Dispose();
        GC.SuppressFinalize(this);
    }

    private static VariableSchema SchemaOf(List<Variable> variables) =>
    [
        .. variables.Select(variable => new VariableLayout
        {
            Name = ConfiguredModel<ElemType>.NameOf(variable),
            DataType = typeof(ElemType) == typeof(double) ? DataType.Float64 : DataType.Float32,
            StorageType = variable.IsSparse ? StorageType.Sparse : StorageType.Dense,
            NumElements = variable.Shape.TotalSize,
        }),
    ];
}

public sealed class ModelEvaluationExtendedF : ModelEvaluationExtended<float>;

public sealed class ModelEvaluationExtendedD : ModelEvaluationExtended<double>;
