use std::marker::PhantomData;

use serde::de::{DeserializeOwned, DeserializeSeed};
use serde_json::Value;

use crate::{
    Encoding, FieldPath, Mismatch, RawObject, WireError,
    decode::WithType,
    json,
    path::Select,
    protobuf::{
        self,
        schema::{self, Message},
    },
};

/// An `apiVersion` and `kind`, and the knowledge of how to decode them.
///
/// Every decoded object carries this type's `apiVersion` and `kind`, which list items lack on the wire.
#[derive(Clone)]
pub struct ObjectType {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) message: Option<&'static Message>,
}

impl ObjectType {
    /// The type of whole objects.
    pub fn new(api_version: &str, kind: &str) -> Self {
        let message = schema::kind(api_version, kind);
        Self { api_version: api_version.into(), kind: kind.into(), message }
    }

    /// The type of objects that arrive as `PartialObjectMetadata`, which any kind can as protobuf.
    pub fn metadata_only(api_version: &str, kind: &str) -> Self {
        let message = schema::kind("meta.k8s.io/v1", "PartialObjectMetadata");
        Self { api_version: api_version.into(), kind: kind.into(), message }
    }

    /// Whether the protobuf table knows this type.
    pub fn reads_protobuf(&self) -> bool {
        self.message.is_some()
    }

    /// Makes sure that decoding will lose nothing. Call it as an object arrives: later is too late to ask
    /// for JSON instead.
    ///
    /// # Errors
    /// [`WireError::UnknownField`] if the table cannot account for every field, or another if the protobuf
    /// is damaged. JSON always passes.
    pub fn check(&self, raw: RawObject<'_>) -> Result<(), WireError> {
        match raw.encoding {
            Encoding::Protobuf => protobuf::check::check(self.message()?.id, raw.bytes),
            _ => Ok(()),
        }
    }

    /// Decodes into any serde type. Fields that `T` does not name are skipped, not decoded.
    ///
    /// # Errors
    /// If the object does not fit `T`, is damaged, or nests deeper than 128 levels where `T` reads it.
    pub fn decode<T: DeserializeOwned>(&self, raw: RawObject<'_>) -> Result<T, Mismatch> {
        self.read(raw, PhantomData::<T>).map_err(|error| {
            // Only JSON errors tell where they are, so fail once more on the object as one line of JSON.
            let text = self.as_json_line(raw);
            let again = self.read(RawObject::new(Encoding::Json, &text), PhantomData::<T>).err();
            let path = again.map(|again| json::path_at(&text, again.column())).unwrap_or_default();
            mismatch(path, &error)
        })
    }

    /// The values at `path`, leaving out nulls, with nothing else decoded.
    ///
    /// # Errors
    /// If the object is damaged.
    pub fn select(&self, raw: RawObject<'_>, path: &FieldPath) -> Result<Vec<Value>, Mismatch> {
        let mut found = Vec::new();
        self.read(raw, Select::new(path, &mut found)).map_err(|error| mismatch(path.to_string(), &error))?;
        Ok(found)
    }

    fn read<'de, S: DeserializeSeed<'de>>(
        &self,
        raw: RawObject<'de>,
        seed: S,
    ) -> serde_json::Result<S::Value> {
        if raw.encoding == Encoding::Protobuf {
            let root = protobuf::de::Node::Message(self.message()?, raw.bytes);
            return seed.deserialize(WithType::new(root, &self.api_version, &self.kind));
        }
        let mut json = serde_json::Deserializer::from_slice(raw.bytes);
        seed.deserialize(WithType::new(&mut json, &self.api_version, &self.kind))
    }

    fn as_json_line(&self, raw: RawObject<'_>) -> Vec<u8> {
        self.read(raw, PhantomData::<Value>).map(|value| value.to_string().into_bytes()).unwrap_or_default()
    }

    pub(crate) fn message(&self) -> Result<&'static Message, WireError> {
        self.message.ok_or(WireError::Malformed("protobuf was sent for a kind that has none"))
    }
}

impl std::fmt::Debug for ObjectType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ObjectType({} {})", self.api_version, self.kind)
    }
}

fn mismatch(path: String, error: &serde_json::Error) -> Mismatch {
    let text = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    Mismatch { path, detail: text.strip_suffix(&position).unwrap_or(&text).into() }
}
