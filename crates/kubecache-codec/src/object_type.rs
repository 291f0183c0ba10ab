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

/// Decodes the objects of one `apiVersion` and `kind`.
///
/// Every decoded object is given this `apiVersion` and `kind`, because the server leaves them out of list
/// items.
///
/// Request protobuf only if [`reads_protobuf`](Self::reads_protobuf) is true, and [`check`](Self::check) each
/// object as it arrives. Custom resources, for example, must be requested as JSON.
#[derive(Clone)]
pub struct ObjectType {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) message: Option<&'static Message>,
}

impl ObjectType {
    /// Creates the type for complete objects of this kind.
    pub fn new(api_version: &str, kind: &str) -> Self {
        let message = schema::kind(api_version, kind);
        Self { api_version: api_version.into(), kind: kind.into(), message }
    }

    /// Creates the type for objects that arrive as `PartialObjectMetadata`. In that form every kind can be
    /// read as protobuf, including custom resources.
    pub fn metadata_only(api_version: &str, kind: &str) -> Self {
        let message = schema::kind("meta.k8s.io/v1", "PartialObjectMetadata");
        Self { api_version: api_version.into(), kind: kind.into(), message }
    }

    /// Whether objects of this type can be decoded from protobuf. If not, request them as JSON.
    pub fn reads_protobuf(&self) -> bool {
        self.message.is_some()
    }

    /// Checks that decoding this object will lose no field. Call it when the object arrives, while the
    /// request can still be repeated as JSON.
    ///
    /// # Errors
    /// [`WireError::UnknownField`] if the protobuf table does not describe every field, or another error if
    /// the protobuf is damaged. JSON always passes.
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
            // To find the field's path, convert the object to one line of JSON and decode it again. Only a
            // JSON error reports a position, and its column then identifies the field.
            let text = self.as_json_line(raw);
            let again = self.read(RawObject::new(Encoding::Json, &text), PhantomData::<T>).err();
            let path = again.map(|again| json::path_at(&text, again.column())).unwrap_or_default();
            mismatch(path, &error)
        })
    }

    /// Returns the values at `path`, leaving out nulls. The rest of the object is not decoded.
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
