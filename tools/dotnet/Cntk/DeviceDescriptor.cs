using CNTK.Interop;

namespace CNTK;

public sealed record DeviceDescriptor : IDisposable, IPacked
{
    private static DeviceDescriptor? chosen;

    private DeviceDescriptor(DeviceKind type, int id) => (Type, Id) = (type, id);

    public DeviceKind Type { get; }
    public int Id { get; }

    /// <summary>As the C interface spells it.</summary>
    internal string Name => Type == DeviceKind.CPU ? "cpu" : $"gpu:{Id}";

    public static DeviceDescriptor CPUDevice { get; } = new(DeviceKind.CPU, 0);

    /// <exception cref="ArgumentOutOfRangeException">There is no such GPU.</exception>
    public static DeviceDescriptor GPUDevice(int deviceId)
    {
        int count = Native.Call<int>("Device.CountGpus");
        return deviceId >= 0 && deviceId < count
            ? new(DeviceKind.GPU, deviceId)
            : throw new ArgumentOutOfRangeException(nameof(deviceId), $"there is no GPU {deviceId}; {count} can be used");
    }

    /// <summary>The GPUs, and then the CPU.</summary>
    public static IList<DeviceDescriptor> AllDevices() =>
        [.. Enumerable.Range(0, Native.Call<int>("Device.CountGpus")).Select(id => new DeviceDescriptor(DeviceKind.GPU, id)), CPUDevice];

    /// <summary>The first of all, unless another has been set.</summary>
    public static DeviceDescriptor UseDefaultDevice() => chosen ?? AllDevices()[0];

    /// <summary>Devices can't be locked, so asking for that fails.</summary>
    public static bool TrySetDefaultDevice(DeviceDescriptor newDefaultDevice, bool acquireDeviceLock = false)
    {
        if (!acquireDeviceLock) chosen = newDefaultDevice;
        return !acquireDeviceLock;
    }

    public bool IsLocked() => false;

    public void Dispose() { }

    object IPacked.Pack() => Name;

    public string AsString() => Type == DeviceKind.CPU ? "CPU" : $"GPU[{Id}]";

    public override string ToString() => AsString();
}
