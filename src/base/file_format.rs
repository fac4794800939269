//! The frame of a stored file: its magic, a version, a postcard value and a checksum. Flight
//! recordings and the simulator's traces share it. It is no public API.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// One kind of file.
pub struct Format {
    /// It ends in a NUL, which keeps version control from taking the file for text.
    pub magic: &'static [u8; 6],
    /// The one that is written and read.
    pub version: u16,
}

/// Why bytes cannot be opened.
pub enum FormatError {
    /// They do not start with the magic.
    WrongMagic,
    /// They have this version.
    Version(u16),
    /// They end too early.
    Truncated,
    /// They differ from what was written.
    Damaged(&'static str),
}

impl Format {
    /// The file that holds `value`.
    pub fn encode(&self, value: &impl Serialize) -> Vec<u8> {
        let header = [&self.magic[..], &self.version.to_le_bytes()].concat();
        with_checksum(postcard::to_extend(value, header).expect("a Vec takes any bytes"))
    }

    /// The value in a file.
    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, FormatError> {
        let rest = match bytes.strip_prefix(self.magic) {
            Some(rest) => rest,
            None if self.magic.starts_with(bytes) => return Err(FormatError::Truncated),
            None => return Err(FormatError::WrongMagic),
        };
        let (&version, rest) = rest.split_first_chunk().ok_or(FormatError::Truncated)?;
        if version != self.version.to_le_bytes() {
            return Err(FormatError::Version(u16::from_le_bytes(version)));
        }
        let (value, checksum) = postcard::take_from_bytes(rest).map_err(|error| match error {
            postcard::Error::DeserializeUnexpectedEnd => FormatError::Truncated,
            _ => FormatError::Damaged("a value in it is not of its type"),
        })?;
        let expected = crc32fast::hash(&bytes[..bytes.len() - checksum.len()]).to_le_bytes();
        match checksum.strip_prefix(&expected) {
            Some([]) => Ok(value),
            Some(_) => Err(FormatError::Damaged("there are bytes after its end")),
            None if checksum.len() < expected.len() => Err(FormatError::Truncated),
            None => Err(FormatError::Damaged("its checksum is wrong")),
        }
    }
}

/// Adds the CRC-32 of the bytes.
pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}
