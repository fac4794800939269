//! Checks that lapin can parse a message's properties. lapin's parser allocates for each text and
//! would double the cost of a message, so this walks the bytes. Property tests check that the two
//! agree.

use lapin::types::{AMQPType, MAX_FIELD_NESTING};
use leveret_core::port::Flaw;

enum Property {
    Text(&'static str),
    Headers,
    Bytes(usize),
}

/// In the order of their flags, from the highest bit.
const PROPERTIES: [Property; 14] = [
    Property::Text("content type"),
    Property::Text("content encoding"),
    Property::Headers,
    Property::Bytes(1),
    Property::Bytes(1),
    Property::Text("correlation id"),
    Property::Text("reply-to address"),
    Property::Text("expiration"),
    Property::Text("message id"),
    Property::Bytes(8),
    Property::Text("type"),
    Property::Text("user id"),
    Property::Text("app id"),
    Property::Text("cluster id"),
];

/// `bytes` is a content header from its flags on.
pub(super) fn check(bytes: &[u8]) -> Result<(), Flaw> {
    let mut rest = Unread(bytes);
    let flags = u16::from_be_bytes(rest.array()?);
    for (index, property) in PROPERTIES.iter().enumerate() {
        match *property {
            _ if flags & (0x8000 >> index) == 0 => {}
            Property::Text(name) => rest.text(Flaw::PropertyNotUtf8(name))?,
            Property::Headers => rest.nested(AMQPType::FieldTable, 0)?,
            Property::Bytes(count) => _ = rest.take(count)?,
        }
    }
    if rest.0.is_empty() { Ok(()) } else { Err(Flaw::Malformed) }
}

struct Unread<'a>(&'a [u8]);

impl<'a> Unread<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], Flaw> {
        self.0.split_off(..count).ok_or(Flaw::Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        self.take(N)?.try_into().map_err(|_| Flaw::Malformed)
    }

    fn length(&mut self) -> Result<usize, Flaw> {
        Ok(u32::from_be_bytes(self.array()?) as usize)
    }

    fn text(&mut self, otherwise: Flaw) -> Result<(), Flaw> {
        let [length] = self.array()?;
        let text = self.take(length.into())?;
        if text.is_ascii() || str::from_utf8(text).is_ok() { Ok(()) } else { Err(otherwise) }
    }

    /// A table or an array, inside `depth` others.
    fn nested(&mut self, kind: AMQPType, depth: usize) -> Result<(), Flaw> {
        if depth >= MAX_FIELD_NESTING {
            return Err(Flaw::NestedTooDeep);
        }
        let length = self.length()?;
        let mut entries = Unread(self.take(length)?);
        while !entries.0.is_empty() {
            if kind == AMQPType::FieldTable {
                entries.text(Flaw::HeaderNameNotUtf8)?;
            }
            entries.value(depth + 1)?;
        }
        Ok(())
    }

    fn value(&mut self, depth: usize) -> Result<(), Flaw> {
        use AMQPType::*;

        let [code] = self.array()?;
        let count = match AMQPType::from_id(code.into()) {
            Some(kind @ (FieldTable | FieldArray)) => return self.nested(kind, depth),
            Some(LongString | ByteArray) => self.length()?,
            Some(Void) => 0,
            Some(Boolean | ShortShortInt | ShortShortUInt) => 1,
            Some(ShortInt | ShortUInt) => 2,
            Some(LongInt | LongUInt | Float) => 4,
            Some(DecimalValue) => 5,
            Some(LongLongInt | LongLongUInt | Double | Timestamp) => 8,
            Some(ShortString) | None => return Err(Flaw::UnknownFieldType(code)),
        };
        self.take(count).map(drop)
    }
}
