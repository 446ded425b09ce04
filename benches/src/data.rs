//! Seeded data to move.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;

const GB: f64 = 1e9;

/// A set of files. The sizes are those at scale 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// One incompressible file of 1 GB.
    Random,
    /// Ten hard links to one incompressible file of 1 GB. No tool here notices that they are one.
    Huge,
    /// One file of 1 GB: normally distributed values, truncated to bf16.
    Weights,
    /// 5,000 files like source code, about 42 MB together.
    Sources,
    /// 100,000 such files of about 1 kB.
    Small,
    /// 20 such files, at any scale.
    Project,
}

impl Data {
    /// Writes the files into a new folder. `scale` shrinks large files, and the number of small.
    pub fn write(self, folder: &Path, scale: f64) -> Result<()> {
        fs::create_dir_all(folder)?;
        let rng = &mut Rng::with_seed(self as u64);
        let (file, count) = (folder.join("0.bin"), |full| scaled(full, scale));
        match self {
            Self::Random => large(&file, count(GB), |block| rng.fill(block)),
            Self::Huge => {
                Self::Random.write(folder, scale)?;
                (1..10).try_for_each(|n| Ok(fs::hard_link(&file, folder.join(format!("{n}.bin")))?))
            }
            Self::Weights => large(&file, count(GB), |block| weights(rng, block)),
            Self::Sources => tree(folder, rng, count(5e3), 8400.0),
            Self::Small => tree(folder, rng, count(1e5), 1000.0),
            Self::Project => tree(folder, rng, 20, 8400.0),
        }
    }

    /// Roughly the room that a copy takes on disk, in bytes.
    pub fn footprint(self, scale: f64) -> u64 {
        let full = match self {
            Self::Random | Self::Weights => GB,
            Self::Huge => 10.0 * GB,
            Self::Small => 0.45 * GB,
            Self::Sources | Self::Project => 0.06 * GB,
        };
        scaled(full, scale) as u64
    }
}

/// A count at a scale; at least 1.
pub fn scaled(full: f64, scale: f64) -> usize {
    (full * scale).round().max(1.0) as usize
}

fn large(path: &Path, size: usize, mut fill: impl FnMut(&mut [u8])) -> Result<()> {
    let (mut file, mut block) = (File::create(path)?, vec![0; 1 << 20]);
    for at in (0..size).step_by(block.len()) {
        fill(&mut block);
        file.write_all(&block[..block.len().min(size - at)])?;
    }
    Ok(())
}

/// Box–Muller, with the spread that transformers are initialised with.
fn weights(rng: &mut Rng, block: &mut [u8]) {
    for pair in block.as_chunks_mut::<4>().0 {
        let radius = 0.02 * (-2.0 * (1.0 - rng.f32()).ln()).sqrt();
        let (sin, cos) = (std::f32::consts::TAU * rng.f32()).sin_cos();
        let ([.., a, b], [.., c, d]) = ((radius * sin).to_le_bytes(), (radius * cos).to_le_bytes());
        *pair = [a, b, c, d];
    }
}

/// Text files with exponentially distributed sizes, 25 to a folder.
fn tree(root: &Path, rng: &mut Rng, files: usize, mean_size: f64) -> Result<()> {
    let word = |_| (0..rng.usize(3..12)).map(|_| rng.lowercase()).collect();
    let words: Vec<String> = (0..2000).map(word).collect();
    for n in 0..files {
        let folder = root.join(format!("package{}/module{}", n / 500, n / 25 % 20));
        fs::create_dir_all(&folder)?;
        let size = (-mean_size * (1.0 - rng.f64()).ln()) as usize;
        fs::write(folder.join(format!("file{n}.py")), source(rng, &words, size))?;
    }
    Ok(())
}

/// Lines of a few shapes over the file's own names, which compress about as real code does.
fn source(rng: &mut Rng, words: &[String], size: usize) -> String {
    let names: Vec<_> = (0..8 + size / 100).map(|_| common(rng, words)).collect();
    let mut text = String::new();
    while text.len() < size {
        let [a, b, c] = [(); 3].map(|()| common(rng, &names));
        text += &match rng.u8(..6) {
            0 => format!("\n    def {a}(self, {b}, {c}=None):\n"),
            1 => format!("        if {a} is not None and len({b}) > {}:\n", rng.u8(..)),
            2 => format!("        for {a} in self.{b}.{c}():\n"),
            3 => format!("            return {a}({b}, {c})\n"),
            4 => format!("        # The {a} of each {b}, without its {c}.\n"),
            _ => format!("        self.{a} = {b}.{c}\n"),
        };
    }
    text.truncate(size);
    text
}

/// One of `items`, the earlier ones far more often.
fn common<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[(rng.f64().powi(3) * items.len() as f64) as usize]
}
