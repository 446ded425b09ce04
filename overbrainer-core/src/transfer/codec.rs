//! The compression that a pod has the tools for.

use std::io::{self, BufRead, Read, Write};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Codec {
    #[default]
    None,
    Gzip,
    Zstd,
}

impl Codec {
    /// Its name in the agent's verbs.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }

    /// The codec for a large file. gzip is slower than the links that it would relieve.
    pub fn for_bulk(self, compressible: bool) -> Self {
        if self == Self::Zstd && compressible { self } else { Self::None }
    }

    /// Has `write` write to `to`, through the codec at its fastest.
    pub fn encode(
        self,
        mut to: impl Write,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::None => write(&mut to),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(to, flate2::Compression::fast());
                write(&mut encoder).and_then(|()| encoder.try_finish())
            }
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(to, 1)?;
                write(&mut encoder).and_then(|()| encoder.do_finish())
            }
        }
    }

    pub fn decode<'a>(self, from: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(from),
            Self::Gzip => Box::new(flate2::bufread::GzDecoder::new(from)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(from)?),
        })
    }
}

/// Whether data of which `sample` is a part is worth the time to compress.
pub fn is_compressible(sample: &[u8]) -> bool {
    zstd::bulk::compress(sample, 1).is_ok_and(|packed| packed.len() * 100 < sample.len() * 97)
}
