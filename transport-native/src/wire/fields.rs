//! Numbers, strings and tables.

use leveret_core::message::{Table, Value};
use leveret_core::port::Flaw;

/// How deep tables and arrays may nest, the outermost table included.
const MAX_NESTING: usize = 64;

/// The rest of a frame's payload.
pub(super) struct Unread<'a>(pub(super) &'a [u8]);

impl<'a> Unread<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], Flaw> {
        self.0.split_off(..count).ok_or(Flaw::Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        self.take(N)?.try_into().map_err(|_| Flaw::Malformed)
    }

    pub(super) fn u8(&mut self) -> Result<u8, Flaw> {
        self.array().map(u8::from_be_bytes)
    }

    pub(super) fn u16(&mut self) -> Result<u16, Flaw> {
        self.array().map(u16::from_be_bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32, Flaw> {
        self.array().map(u32::from_be_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64, Flaw> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes after a length of one byte.
    pub(super) fn short(&mut self) -> Result<&'a [u8], Flaw> {
        let length = self.u8()?;
        self.take(length.into())
    }

    /// An exchange and a routing key.
    pub(super) fn address(&mut self) -> Result<(&'a [u8], &'a [u8]), Flaw> {
        Ok((self.short()?, self.short()?))
    }

    /// Bytes after a length of four bytes.
    pub(super) fn long(&mut self) -> Result<&'a [u8], Flaw> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    /// A table inside `depth` other tables and arrays.
    pub(super) fn table(&mut self, depth: usize) -> Result<Table, Flaw> {
        let (mut entries, mut table) = (self.nested(depth)?, Table::new());
        while !entries.0.is_empty() {
            let name = str::from_utf8(entries.short()?).map_err(|_| Flaw::HeaderNameNotUtf8)?;
            table.insert(name.into(), entries.value(depth + 1)?);
        }
        Ok(table)
    }

    fn nested(&mut self, depth: usize) -> Result<Self, Flaw> {
        if depth < MAX_NESTING { self.long().map(Unread) } else { Err(Flaw::NestedTooDeep) }
    }

    /// The letters are RabbitMQ's, which differ from the specification's for `s` and `l`.
    fn value(&mut self, depth: usize) -> Result<Value, Flaw> {
        Ok(match self.u8()? {
            b't' => Value::Bool(self.u8()? != 0),
            b'b' => Value::I8(self.u8()?.cast_signed()),
            b'B' => Value::U8(self.u8()?),
            b's' | b'U' => Value::I16(self.u16()?.cast_signed()),
            b'u' => Value::U16(self.u16()?),
            b'I' => Value::I32(self.u32()?.cast_signed()),
            b'i' => Value::U32(self.u32()?),
            b'l' | b'L' => Value::I64(self.u64()?.cast_signed()),
            b'f' => Value::F32(f32::from_bits(self.u32()?)),
            b'd' => Value::F64(f64::from_bits(self.u64()?)),
            b'D' => Value::Decimal { scale: self.u8()?, digits: self.u32()? },
            b'S' => String::from_utf8(self.long()?.into())
                .map_or_else(|raw| Value::RawText(raw.into_bytes()), Value::Text),
            b'x' => Value::Bytes(self.long()?.into()),
            b'T' => Value::Timestamp(self.u64()?),
            b'A' => {
                let (mut unread, mut items) = (self.nested(depth)?, Vec::new());
                while !unread.0.is_empty() {
                    items.push(unread.value(depth + 1)?);
                }
                Value::Array(items)
            }
            b'F' => Value::Table(self.table(depth)?),
            b'V' => Value::Void,
            unknown => return Err(Flaw::UnknownFieldType(unknown)),
        })
    }
}

/// Appends to a frame's payload. The caller has checked that what it gives can be sent.
pub(super) struct Fields<'a>(pub(super) &'a mut Vec<u8>);

impl Fields<'_> {
    pub(super) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(super) fn u8(&mut self, number: u8) -> &mut Self {
        self.bytes(&[number])
    }

    pub(super) fn u16(&mut self, number: u16) -> &mut Self {
        self.bytes(&number.to_be_bytes())
    }

    pub(super) fn u32(&mut self, number: u32) -> &mut Self {
        self.bytes(&number.to_be_bytes())
    }

    pub(super) fn u64(&mut self, number: u64) -> &mut Self {
        self.bytes(&number.to_be_bytes())
    }

    /// Flags that share a byte, from its lowest bit.
    pub(super) fn flags<const N: usize>(&mut self, flags: [bool; N]) -> &mut Self {
        self.u8(flags.into_iter().rfold(0, |bits, flag| bits << 1 | u8::from(flag)))
    }

    pub(super) fn short(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let length = u8::try_from(text.as_ref().len()).unwrap_or(u8::MAX);
        self.u8(length).bytes(&text.as_ref()[..length.into()])
    }

    pub(super) fn long(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.sized(|fields| fields.bytes(text.as_ref()))
    }

    /// What `write` appends, after its length.
    pub(super) fn sized(&mut self, write: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.u32(0).0.len();
        let length = u32::try_from(write(self).0.len() - start).unwrap_or(u32::MAX);
        self.0[start - 4..start].copy_from_slice(&length.to_be_bytes());
        self
    }

    pub(super) fn table(&mut self, table: &Table) -> &mut Self {
        self.sized(|fields| table.iter().fold(fields, |to, (name, it)| to.short(name).value(it)))
    }

    fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Bool(flag) => self.u8(b't').flags([*flag]),
            Value::I8(n) => self.u8(b'b').u8(n.cast_unsigned()),
            Value::U8(n) => self.u8(b'B').u8(*n),
            Value::I16(n) => self.u8(b's').u16(n.cast_unsigned()),
            Value::U16(n) => self.u8(b'u').u16(*n),
            Value::I32(n) => self.u8(b'I').u32(n.cast_unsigned()),
            Value::U32(n) => self.u8(b'i').u32(*n),
            Value::I64(n) => self.u8(b'l').u64(n.cast_unsigned()),
            Value::F32(n) => self.u8(b'f').u32(n.to_bits()),
            Value::F64(n) => self.u8(b'd').u64(n.to_bits()),
            Value::Decimal { scale, digits } => self.u8(b'D').u8(*scale).u32(*digits),
            Value::Text(text) => self.u8(b'S').long(text),
            Value::RawText(bytes) => self.u8(b'S').long(bytes),
            Value::Bytes(bytes) => self.u8(b'x').long(bytes),
            Value::Timestamp(seconds) => self.u8(b'T').u64(*seconds),
            Value::Array(items) => self.u8(b'A').sized(|to| items.iter().fold(to, Self::value)),
            Value::Table(table) => self.u8(b'F').table(table),
            // Only `Void` is left, since this crate pins the version of the one that has `Value`.
            _ => self.u8(b'V'),
        }
    }
}
