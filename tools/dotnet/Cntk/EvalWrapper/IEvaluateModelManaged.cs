using System.Reflection;
using global::CNTK;

namespace Microsoft.MSR.CNTK.Extensibility.Managed;

public enum NodeGroup { Input, Output, Specified }

/// <summary>Dense data by name. Its calls are pieces of one sequence.</summary>
public class IEvaluateModelManaged<ElemType> : IDisposable
{
    private readonly ConfiguredModel<ElemType> model = new();
    private bool hasBegun;

    public void Init(string config) => model.Configure(config);

    public void CreateNetwork(string networkDescription, List<string>? outputNodeNames = null)
    {
        model.Load(networkDescription);
        if (outputNodeNames?.Count > 0) model.Choose(outputNodeNames);
        hasBegun = false;
    }

    public void CreateNetwork(string networkDescription, int deviceId, List<string>? outputNodeNames = null) =>
        CreateNetwork($"deviceId={deviceId}\n{networkDescription}", outputNodeNames);

    public Dictionary<string, int> GetNodeDimensions(NodeGroup nodeGroup) =>
        (nodeGroup == NodeGroup.Input ? model.Inputs : nodeGroup == NodeGroup.Output ? model.Outputs : []).ToDictionary(ConfiguredModel<ElemType>.NameOf, node => node.Shape.TotalSize);

    /// <summary>The next call begins a sequence.</summary>
    public void ResetState() => hasBegun = false;

    /// <summary>Fills each list of <paramref name="outputs"/>.</summary>
    public void Evaluate(Dictionary<string, List<ElemType>> inputs, Dictionary<string, List<ElemType>> outputs)
    {
        List<ElemType[]> results = model.Run(
            () => inputs.ToDictionary(pair => model.Find(pair.Key), pair => Value.CreateSequence(model.Find(pair.Key).Shape, pair.Value, !hasBegun, DeviceDescriptor.CPUDevice)),
            [.. outputs.Keys.Select(model.Find)]);
        hasBegun |= inputs.Count > 0;
        foreach (var (list, result) in outputs.Values.Zip(results, (list, result) => (list, result)))
        {
            list.Clear();
            list.AddRange(result);
        }
    }

    public List<ElemType> Evaluate(Dictionary<string, List<ElemType>> inputs, string outputKey)
    {
        var outputs = new Dictionary<string, List<ElemType>> { [outputKey] = [] };
        Evaluate(inputs, outputs);
        return outputs[outputKey];
    }

    public List<ElemType> Evaluate(string outputKey) => Evaluate([], outputKey);

    /// <param name="image">A System.Drawing.Bitmap, which .NET Standard can't name. It is fed as planes of blue, green and red.</param>
    public List<ElemType> EvaluateRgbImage(object image, string outputKey)
    {
        int Size(string name) => (int)image.GetType().GetProperty(name)!.GetValue(image)!;
        MethodInfo pixelAt = image.GetType().GetMethod("GetPixel") ?? throw new CNTKInvalidArgumentException("the image must be a Bitmap");
        int width = Size("Width");
        int[] pixels = [.. Enumerable.Range(0, width * Size("Height")).Select(i => ((System.Drawing.Color)pixelAt.Invoke(image, [i % width, i / width])!).ToArgb())];
        List<ElemType> planes = [.. new[] { 0, 8, 16 }.SelectMany(shift => pixels.Select(pixel => (ElemType)Convert.ChangeType((pixel >> shift) & 255, typeof(ElemType))))];
        if (model.Inputs.Count != 1 || model.Inputs[0].Shape.TotalSize != planes.Count) throw new CNTKInvalidArgumentException("the model must have one input, of the image's size");
        return Evaluate(new() { [model.Inputs[0].Uid] = planes }, outputKey);
    }

    public void Dispose()
    {
        model.Dispose();
        GC.SuppressFinalize(this);
    }
}

public sealed class IEvaluateModelManagedF : IEvaluateModelManaged<float>;

public sealed class IEvaluateModelManagedD : IEvaluateModelManaged<double>;
