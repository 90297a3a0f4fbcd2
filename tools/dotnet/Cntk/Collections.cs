// The collections of CNTK's package, which were C++'s. Here they are .NET's own, and any other will do as an argument.
using System.Collections;

namespace CNTK;

public abstract class CNTKVector<T>(IEnumerable items) : List<T>(items.Cast<T>()), IDisposable
{
    public void Dispose() => GC.SuppressFinalize(this);
}

public abstract class CNTKMap<TKey, TValue> : Dictionary<TKey, TValue>, IDisposable where TKey : notnull
{
    public bool empty() => Count == 0;

    public void Dispose() => GC.SuppressFinalize(this);
}

public sealed record PairSizeTDouble(uint first, double second);

public sealed class AxisVector(IEnumerable c) : CNTKVector<Axis>(c) { public AxisVector() : this(0) { } public AxisVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class BoolVector(IEnumerable c) : CNTKVector<bool>(c) { public BoolVector() : this(0) { } public BoolVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class ConstantVector(IEnumerable c) : CNTKVector<Constant>(c) { public ConstantVector() : this(0) { } public ConstantVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class DeviceDescriptorVector(IEnumerable c) : CNTKVector<DeviceDescriptor>(c) { public DeviceDescriptorVector() : this(0) { } public DeviceDescriptorVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class DictionaryVector(IEnumerable c) : CNTKVector<CNTKDictionary>(c) { public DictionaryVector() : this(0) { } public DictionaryVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class DoubleVector(IEnumerable c) : CNTKVector<double>(c) { public DoubleVector() : this(0) { } public DoubleVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class DoubleVectorVector(IEnumerable c) : CNTKVector<DoubleVector>(c) { public DoubleVectorVector() : this(0) { } public DoubleVectorVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class FloatVector(IEnumerable c) : CNTKVector<float>(c) { public FloatVector() : this(0) { } public FloatVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class FloatVectorVector(IEnumerable c) : CNTKVector<FloatVector>(c) { public FloatVectorVector() : this(0) { } public FloatVectorVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class FunctionPtrVector(IEnumerable c) : CNTKVector<Function>(c) { public FunctionPtrVector() : this(0) { } public FunctionPtrVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class HTKFeatureConfigurationVector(IEnumerable c) : CNTKVector<HTKFeatureConfiguration>(c) { public HTKFeatureConfigurationVector() : this(0) { } public HTKFeatureConfigurationVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class IntVector(IEnumerable c) : CNTKVector<int>(c) { public IntVector() : this(0) { } public IntVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class LearnerVector(IEnumerable c) : CNTKVector<Learner>(c) { public LearnerVector() : this(0) { } public LearnerVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class NDArrayViewPtrVector(IEnumerable c) : CNTKVector<NDArrayView>(c) { public NDArrayViewPtrVector() : this(0) { } public NDArrayViewPtrVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class ParameterVector(IEnumerable c) : CNTKVector<Parameter>(c) { public ParameterVector() : this(0) { } public ParameterVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class SizeTVector(IEnumerable c) : CNTKVector<uint>(c) { public SizeTVector() : this(0) { } public SizeTVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class SizeTVectorVector(IEnumerable c) : CNTKVector<SizeTVector>(c) { public SizeTVectorVector() : this(0) { } public SizeTVectorVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class StreamConfigurationVector(IEnumerable c) : CNTKVector<StreamConfiguration>(c) { public StreamConfigurationVector() : this(0) { } public StreamConfigurationVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class StringVector(IEnumerable c) : CNTKVector<string>(c) { public StringVector() : this(0) { } public StringVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class VariableVector(IEnumerable c) : CNTKVector<Variable>(c) { public VariableVector() : this(0) { } public VariableVector(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }
public sealed class VectorPairSizeTDouble(IEnumerable c) : CNTKVector<PairSizeTDouble>(c) { public VectorPairSizeTDouble() : this(0) { } public VectorPairSizeTDouble(int capacity) : this(Array.Empty<object>()) => Capacity = capacity; }

public sealed class UnorderedMapVariableValuePtr : CNTKMap<Variable, Value>;
public sealed class UnorderedMapVariableVariable : CNTKMap<Variable, Variable>;
public sealed class UnorderedMapVariableMinibatchData : CNTKMap<Variable, MinibatchData>;
public sealed class UnorderedMapStreamInformationMinibatchData : CNTKMap<StreamInformation, MinibatchData>;
public sealed class UnorderedMapParameterNDArrayViewPtr : CNTKMap<Parameter, NDArrayView>;
