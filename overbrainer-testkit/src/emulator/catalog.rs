//! What is for rent. Prices are fixtures, in cents per hour.

pub(super) struct Gpu {
    pub id: &'static str,
    pub name: &'static str,
    pub vram: u32,
    /// `None` where that cloud does not have the type; 0 where it is unpriced.
    pub secure: Option<u64>,
    pub community: Option<u64>,
    pub vcpus: u32,
    pub ram: u32,
}

impl Gpu {
    pub fn find(id: &str) -> Option<&'static Self> {
        GPUS.iter().find(|gpu| gpu.id == id)
    }

    pub fn cents(&self, community: bool) -> Option<u64> {
        if community { self.community } else { self.secure }
    }

    pub fn is_nvidia(&self) -> bool {
        self.id.starts_with("NVIDIA")
    }
}

pub(super) const MAX_GPUS: u32 = 8;

#[rustfmt::skip]
pub(super) const GPUS: &[Gpu] = &[
    Gpu { id: "AMD Instinct MI300X OAM", name: "MI300X", vram: 192, secure: Some(249), community: None, vcpus: 24, ram: 283 },
    Gpu { id: "NVIDIA A100 80GB PCIe", name: "A100 PCIe", vram: 80, secure: Some(179), community: Some(119), vcpus: 8, ram: 117 },
    Gpu { id: "NVIDIA A100-SXM4-80GB", name: "A100 SXM", vram: 80, secure: Some(179), community: Some(139), vcpus: 16, ram: 125 },
    Gpu { id: "NVIDIA A40", name: "A40", vram: 48, secure: Some(59), community: Some(35), vcpus: 9, ram: 50 },
    Gpu { id: "NVIDIA B200", name: "B200", vram: 180, secure: Some(799), community: None, vcpus: 28, ram: 283 },
    Gpu { id: "NVIDIA GeForce RTX 3090", name: "RTX 3090", vram: 24, secure: None, community: Some(22), vcpus: 8, ram: 30 },
    Gpu { id: "NVIDIA GeForce RTX 4090", name: "RTX 4090", vram: 24, secure: Some(89), community: Some(34), vcpus: 8, ram: 41 },
    Gpu { id: "NVIDIA GeForce RTX 5090", name: "RTX 5090", vram: 32, secure: None, community: Some(69), vcpus: 12, ram: 60 },
    Gpu { id: "NVIDIA H100 80GB HBM3", name: "H100 SXM", vram: 80, secure: Some(439), community: Some(269), vcpus: 20, ram: 125 },
    Gpu { id: "NVIDIA H100 NVL", name: "H100 NVL", vram: 94, secure: Some(319), community: Some(259), vcpus: 16, ram: 94 },
    Gpu { id: "NVIDIA H100 PCIe", name: "H100 PCIe", vram: 80, secure: Some(289), community: Some(199), vcpus: 16, ram: 188 },
    Gpu { id: "NVIDIA H200", name: "H200 SXM", vram: 141, secure: Some(529), community: Some(359), vcpus: 24, ram: 276 },
    Gpu { id: "NVIDIA L4", name: "L4", vram: 24, secure: Some(49), community: None, vcpus: 12, ram: 50 },
    Gpu { id: "NVIDIA L40", name: "L40", vram: 48, secure: Some(99), community: Some(69), vcpus: 8, ram: 94 },
    Gpu { id: "NVIDIA L40S", name: "L40S", vram: 48, secure: Some(109), community: Some(79), vcpus: 16, ram: 94 },
    Gpu { id: "NVIDIA RTX A2000", name: "RTX A2000", vram: 6, secure: Some(0), community: Some(0), vcpus: 4, ram: 16 },
    Gpu { id: "NVIDIA RTX A4000", name: "RTX A4000", vram: 16, secure: Some(25), community: Some(17), vcpus: 6, ram: 24 },
    Gpu { id: "NVIDIA RTX A6000", name: "RTX A6000", vram: 48, secure: Some(69), community: Some(33), vcpus: 9, ram: 50 },
    Gpu { id: "NVIDIA RTX PRO 6000 Blackwell Server Edition", name: "RTX PRO 6000", vram: 96, secure: Some(269), community: Some(169), vcpus: 16, ram: 188 },
];

/// Whether clusters are sold with `count` GPUs of the type `id` on each pod.
pub(super) fn sold_as_cluster(id: &str, count: u64) -> bool {
    let types = ["NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA B200"];
    types.contains(&id) && count == 8
}

pub(super) struct Cpu {
    pub id: &'static str,
    pub name: &'static str,
    pub ram_per_vcpu: u32,
    pub micros_per_vcpu: u64,
}

impl Cpu {
    pub fn find(id: &str) -> Option<&'static Self> {
        CPUS.iter().find(|cpu| cpu.id == id)
    }
}

pub(super) const MAX_VCPUS: u32 = 32;

#[rustfmt::skip]
pub(super) const CPUS: &[Cpu] = &[
    Cpu { id: "cpu3c", name: "Compute-Optimized", ram_per_vcpu: 2, micros_per_vcpu: 30_000 },
    Cpu { id: "cpu3g", name: "General Purpose", ram_per_vcpu: 4, micros_per_vcpu: 40_000 },
    Cpu { id: "cpu3m", name: "Memory-Optimized", ram_per_vcpu: 8, micros_per_vcpu: 55_000 },
    Cpu { id: "cpu5c", name: "Compute-Optimized", ram_per_vcpu: 2, micros_per_vcpu: 35_000 },
    Cpu { id: "cpu5g", name: "General Purpose", ram_per_vcpu: 4, micros_per_vcpu: 46_000 },
    Cpu { id: "cpu5m", name: "Memory-Optimized", ram_per_vcpu: 8, micros_per_vcpu: 65_000 },
];

pub(super) struct DataCenter {
    pub id: &'static str,
    pub region: &'static str,
    pub global_network: bool,
}

/// Every data center has every type.
pub(super) const DATA_CENTERS: &[DataCenter] = &[
    DataCenter { id: "EU-RO-1", region: "EUROPE", global_network: true },
    DataCenter { id: "EU-SE-1", region: "EUROPE", global_network: true },
    DataCenter { id: "US-KS-2", region: "NORTH_AMERICA", global_network: true },
    DataCenter { id: "CA-MTL-1", region: "NORTH_AMERICA", global_network: false },
    DataCenter { id: "AP-JP-1", region: "ASIA", global_network: false },
];

/// Every NVIDIA type has hosts with each of these.
pub(super) const CUDA_VERSIONS: &[&str] = &["12.4", "12.8", "13.0"];

pub(super) fn parse_cuda(version: &str) -> Option<(u32, u32)> {
    let (major, minor) = version.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// The oldest host version that meets a floor and a list, where an empty list allows any.
pub(super) fn pick_cuda(min: Option<&str>, allowed: &[String]) -> Option<&'static str> {
    CUDA_VERSIONS.iter().copied().find(|version| {
        parse_cuda(version) >= min.and_then(parse_cuda)
            && (allowed.is_empty() || allowed.iter().any(|allowed| allowed == version))
    })
}
