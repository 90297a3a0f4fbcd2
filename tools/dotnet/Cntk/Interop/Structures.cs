// The structures of cntk/eval.h and cntk/call.h.
namespace CNTK.Interop;

internal enum ElementType { Default, Float32, Float64, Float16, BFloat16, Int64, Int32, Int8, UInt8, Bool, Int16, UInt16, UInt32, UInt64 }

internal enum Layout { Tensor, Batch, Sequence }

internal unsafe struct Tensor
{
    public nuint StructSize;
    public void* Values;
    public long* Shape;
    public nuint Rank;
    public ElementType Type;
    public long* SequenceStarts;
    public nuint SequenceCount;
    public long* RowStarts;
    public long* Columns;
}

internal unsafe struct ModelOptions
{
    public nuint StructSize;
    public nint Device;
    public nint* Outputs;
    public nuint OutputCount;
    public ElementType Precision;
    public int Streaming;
}

internal struct SessionOptions
{
    public nuint StructSize;
    public int Threads;
    public int Profile;
}

internal unsafe struct Port
{
    public nint Name;
    public nint Uid;
    public long* Shape;
    public nuint Rank;
    public ElementType Type;
    public Layout Layout;
}

internal enum DatumKind { None, Bool, Int, Size, Float, Double, Text, Shape, Axis, Vector, Dictionary, Tensor, Object }

internal unsafe struct Datum
{
    public DatumKind Kind;
    public nint Key;
    public long Integer;
    public double Real;
    public nint Pointer;
    public Datum* Items;
    public nuint Count;
}
